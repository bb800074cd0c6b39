import math
from dataclasses import replace
from random import Random

import pytest

from harness import Status
from search import khash
from search.evolve import SAMPLERS, Proposal
from search.evolve.forecast import Forecast
from search.evolve.population import Member
from search.moves import MOVES, allowed
from search.record.trial import Trial
from search.source.sites import knob_values, with_knobs
from search.spaces.space import WHOLE
from tests.gallery.exhibit import TASKS
from tests.support import SEED

SHAPE = (8, 8)


def cost(source):
    """A bowl with its floor at one setting of three knobs."""
    values = knob_values(source)
    tile, warps = values.get("BLOCK") or 1, values.get("num_warps") or 4
    return 1 + abs(math.log2(tile / 8192)) + abs(math.log2(warps / 16)) + (values.get("store1_hint") != ".cs")


def search(name, seed, count):
    sampler, trials, best = SAMPLERS[name](Random(seed), allowed(structural=False)), [], math.inf
    proposal = Proposal(SEED, SHAPE, "seed")
    for number in range(count):
        latency = cost(proposal.source)
        trial = Trial(number, **vars(proposal), khash="", status=Status.OK, latency_us=latency, leader=latency < best)
        trial = replace(trial, knobs=knob_values(proposal.source))
        best = min(best, latency)
        trials.append(trial)
        sampler.observe(trial)
        proposal = sampler.propose(SHAPE)
    return trials


@pytest.mark.parametrize("seed", range(3))
def test_evolution_finds_the_floor_and_records_lineage(seed):
    trials = search("evolve", seed, 200)
    assert min(trial.cost for trial in trials) == 1
    for trial in trials[1:]:
        assert trial.generation == 1 + max(trials[parent].generation for parent in trial.parents)
    assert any(trial.move == "crossover" and len(trial.parents) == 2 for trial in trials)


def test_the_forecast_heads_away_from_failures_and_does_not_repeat_itself():
    forecast, random = Forecast(), Random(0)

    def trial(tile):
        source = with_knobs(SEED, {"BLOCK": tile})
        made = vars(Proposal(source, SHAPE, "tile"))
        return Trial(0, **made, khash="", status=Status.OK, latency_us=10, knobs=knob_values(source))

    for tile, latency in ((256, math.inf), (512, 30), (1024, 10), (2048, 9)):
        forecast.observe(trial(tile), (), latency)
    children = [forecast.child(Member(trial(1024), ()), random, lambda site: 1, WHOLE) for _ in range(10)]
    assert len(set(children)) == 10
    assert all(knob_values(child)["BLOCK"] >= 1024 for child in children)


@pytest.mark.parametrize(("latency", "least", "most"), [(80, 15, 20), (100, 0, 5)])
def test_a_rewrite_that_paid_goes_to_the_next_leader_and_one_that_did_not_gives_way(latency, least, most):
    pipeline = next(move for move in MOVES if move.name == "pipeline")
    relative, repeats = with_knobs(SEED, {"BLOCK": 4096}), 0

    def judged(number, proposal, us, leader):
        return Trial(number, **vars(proposal), khash="", status=Status.OK, latency_us=us, leader=leader)

    def next_rewrite(sampler, parent):
        return sampler._draw("pipeline", Member(parent, ()), SHAPE)

    for seed in range(20):
        sampler = SAMPLERS["evolve"](Random(seed), [pipeline])
        sampler.observe(first := judged(0, Proposal(SEED, SHAPE, "seed"), 100, True))
        sampler.observe(tried := judged(1, next_rewrite(sampler, first), latency, False))
        sampler.observe(leader := judged(2, Proposal.of(relative, SHAPE, "tile", [first]), 50, True))
        again = pipeline.variants(relative).index(next_rewrite(sampler, leader).source)
        repeats += again == pipeline.variants(SEED).index(tried.source)
    assert least <= repeats <= most


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_seed_repeats_its_proposals(name):
    first, again, other = ([trial.source for trial in search(name, seed, 15)] for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("move", MOVES, ids=lambda move: move.name)
def test_a_move_changes_the_program_or_says_why_not(move):
    for source in (SEED, (TASKS / "total/kernel.py").read_text(), "x = 1\n"):
        variants = move.variants(source)
        assert bool(variants) != bool(move.why_not(source))
        assert khash(source) not in map(khash, variants)


def test_an_autotuner_is_pinned_to_each_of_its_configs():
    (pin,) = (move for move in MOVES if move.name == "pin_config")
    variants = pin.variants((TASKS / "total/kernel.py").read_text())
    assert [knob_values(variant)["BLOCK"] for variant in variants] == [2048, 8192]
