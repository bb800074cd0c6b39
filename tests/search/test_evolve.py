import math
from dataclasses import replace
from functools import partial
from random import Random

import pytest

from harness import Status, load_task
from harness.values.verdict import Launch
from search import khash
from search.evolve import SAMPLERS, Proposal
from search.evolve.focus import Focus
from search.evolve.population import Member
from search.evolve.surrogate import Surrogate
from search.moves import MOVES, allowed
from search.moves.knob import set_knobs, setting
from search.record.trial import Trial
from search.sites.sites import knob_values, sites, with_knobs
from search.spaces.space import WHOLE
from tests.gallery.case import TASKS
from tests.support import SEED

SHAPE = (8, 8)
PIPELINE = next(move for move in MOVES if move.name == "pipeline")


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


def test_evolution_finds_the_floor_and_records_lineage():
    runs = [search("evolve", seed, 200) for seed in range(3)]
    for trials in runs:
        assert min(trial.cost for trial in trials) == 1
        for trial in trials[1:]:
            assert trial.generation == 1 + max(trials[parent].generation for parent in trial.parents)
    assert any(trial.move == "crossover" and len(trial.parents) == 2 for trials in runs for trial in trials)


@pytest.mark.parametrize(("slower", "least", "most"), [(1.08, 0.2, 0.5), (2.5, 0, 0)])
def test_a_leader_that_has_stalled_shares_its_trials_with_a_near_rival(slower, least, most):
    sampler, rival = SAMPLERS["evolve"](Random(0), allowed(structural=False)), SEED.replace("BLOCK", "TILE")
    proposal, is_rivals = Proposal(SEED, SHAPE, "seed"), []
    for number in range(100):
        # It comes once the leader's relatives fill the population.
        proposal = Proposal(rival, SHAPE, "seed") if number == 12 else proposal
        is_rivals.append("TILE" in proposal.source)
        latency, knobs = slower if is_rivals[-1] else 1, knob_values(proposal.source)
        trial = Trial(number, **vars(proposal), khash="", status=Status.OK, latency_us=latency, knobs=knobs)
        sampler.observe(replace(trial, leader=not number))
        proposal = sampler.propose(SHAPE)
    assert not any(is_rivals[13:18])
    assert least <= sum(is_rivals[30:]) / 70 <= most


def tiled(tile, latency=10):
    source = with_knobs(SEED, {"BLOCK": tile})
    made = vars(Proposal(source, SHAPE, "tile"))
    return Trial(0, **made, khash=str(tile), status=Status.OK, latency_us=latency, knobs=knob_values(source))


def foreseen(observed, glimpsed=()):
    forecast, random = Surrogate(), Random(0)
    for tile, latency in glimpsed:
        forecast.glimpse(tiled(tile, latency), ())
    for tile, latency in observed:
        forecast.observe(tiled(tile), (), latency)
    parent = Member(tiled(1024), ())
    return [with_knobs(parent.trial.source, forecast.child(parent, random, lambda site: 1, WHOLE)) for _ in range(10)]


def test_the_forecast_heads_away_from_failures_and_does_not_repeat_itself():
    children = foreseen([(256, math.inf), (512, 30), (1024, 10), (2048, 9)])
    assert len(set(children)) == 10
    assert all(knob_values(child)["BLOCK"] >= 1024 for child in children)


def test_a_challenger_steers_the_forecast_until_it_fails_its_gate():
    others, failed = [(1024, 10), (2048, 12)], (512, math.inf)
    assert foreseen(others, [(512, 5)]) == foreseen([(512, 5), *others]) != foreseen(others)
    assert foreseen([*others, failed], [(512, 5)]) == foreseen([*others, failed])


def judged(number, proposal, us, leader=False):
    knobs = knob_values(proposal.source)
    return Trial(number, **vars(proposal), khash="", status=Status.OK, latency_us=us, leader=leader, knobs=knobs)


def turned(parent, **changes):
    action = setting("forecast", parent.source, changes)
    return Proposal.of(set_knobs(parent.source, action), SHAPE, "forecast", [parent], action)


def offered_after(*trials):
    sampler = SAMPLERS["evolve"](Random(0), [PIPELINE])
    for trial in trials:
        sampler.observe(trial)
    return list(iter(partial(sampler.promising, SHAPE), None))


@pytest.mark.parametrize("latency", [80, 99])
def test_a_rewrite_that_paid_goes_to_the_next_leader_and_one_that_did_not_stays(latency):
    first, action = judged(0, Proposal(SEED, SHAPE, "seed"), 100, True), PIPELINE.actions(SEED)[-1]
    tried = judged(1, Proposal.of(PIPELINE.take(SEED, action), SHAPE, "pipeline", [first], action), latency, True)
    sibling = judged(2, turned(first, BLOCK=4096), 50, True)
    both = Proposal.of(PIPELINE.take(sibling.source, action), SHAPE, "pipeline", [sibling], action)
    assert offered_after(first, tried) == []
    assert offered_after(first, tried, sibling) == [both] * (latency == 80)


def test_knobs_that_paid_go_to_the_fastest_of_their_line_unless_it_has_tuned_them_otherwise():
    first = judged(0, Proposal(SEED, SHAPE, "seed"), 100, True)
    warps, tile = judged(1, turned(first, num_warps=16), 90), judged(2, turned(first, BLOCK=2048), 85)
    fastest = judged(3, turned(first, BLOCK=4096), 70)

    def behind(latency):
        draft = judged(4, Proposal(SEED.replace("BLOCK", "TILE"), SHAPE, "draft", generation=1), latency, True)
        return offered_after(first, warps, tile, fastest, draft)

    assert (behind(50), behind(20)) == ([turned(fastest, num_warps=16)], [])


def test_no_trial_goes_to_a_knob_that_cannot_matter():
    def shares(source, name, **constants):
        focus = Focus(source, [Launch(sites(source)[0].kernel, source.count("\n") - 1, constants, 1.0)])
        return [focus.of_site(site) for site in sites(source) if site.name == name]

    assert shares(SEED, "num_stages", num_stages=3) == [0]
    assert shares(str(load_task("matmul").seed), "num_stages") == [1]
    topk = str(load_task("topk").seed)
    assert [shares(topk, "num_warps", num_warps=warps) for warps in (16, 4)] == [[1, 0], [0, 1]]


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


@pytest.mark.parametrize("seed", range(3))
def test_a_tile_that_is_part_of_the_format_is_soon_left_alone_and_no_other_is(seed):
    sampler, trials = SAMPLERS["evolve"](Random(seed), allowed(structural=False)), []
    proposal = Proposal(load_task("video_sparse_attention").seed.replace("DIM=dim", "DIM=32"), SHAPE, "seed")
    for number in range(60):
        knobs = knob_values(proposal.source)
        status = Status.OK if knobs["SPARSE_BLOCK"] == 64 else Status.WRONG
        latency = 2 + abs(math.log2(knobs["DIM"] / 256)) if status is Status.OK else None
        trials.append(Trial(number, **vars(proposal), khash="", status=status, latency_us=latency, knobs=knobs))
        sampler.observe(trials[-1])
        proposal = sampler.propose(SHAPE)
    assert sum(trial.status is Status.WRONG for trial in trials) <= 6
    assert min(trial.latency_us or math.inf for trial in trials) == 2
