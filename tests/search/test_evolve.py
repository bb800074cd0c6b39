import math
from random import Random

import pytest

from harness import Status
from search import khash
from search.evolve import SAMPLERS, Proposal
from search.moves import MOVES, allowed
from search.record.trial import Trial
from search.source.sites import knob_values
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
