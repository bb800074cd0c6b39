"""The first guesses at a product's tiles, warps and stages."""

import asyncio
import statistics
from pathlib import Path
from random import Random

import pytest

from harness import Harness, Status, load_task
from harness.values.verdict import Launch
from search.evolve import SAMPLERS, Proposal
from search.evolve.population import Member
from search.evolve.recombine import open_sites
from search.evolve.surrogate import Surrogate
from search.evolve.tilings import products_in
from search.ir.kernel import launched
from search.moves import allowed
from search.record.trial import Trial
from search.replay.play import trials_to_optimum
from search.replay.recorded import load_recorded
from search.sites.sites import knob_values
from search.spaces.space import Space
from tests.gallery.case import edited
from tests.support import ROOT

MATMUL = load_task("matmul").seed
HOPPER = Space(room=232_448 / 2)


def seed_trial(source, programs_per_sm=30.0, sizes=(), **constants):
    launches = tuple(
        Launch(at.name, 0, constants, 1.0, None, programs_per_sm, 1, dict(sizes)) for at in launched(source)
    )
    made = vars(Proposal(source, (1,), "seed"))
    knobs = knob_values(source)
    return Trial(0, **made, khash="", status=Status.OK, latency_us=9, knobs=knobs, launches=launches, leader=True)


def guesses(source, space=HOPPER, **facts):
    (products,) = products_in(trial := seed_trial(source, **facts), open_sites(source, space), space.room)
    return [trial.knobs | changes for changes in products.guesses()]


def offered(source, space=HOPPER):
    sampler = SAMPLERS["evolve"](Random(0), allowed(structural=False))
    sampler.steer(space)
    sampler.observe(seed_trial(source))
    return list(iter(lambda: sampler.promising((1,)), None))


def test_a_plain_product_is_near_its_best_after_a_few_trials():
    recorded = load_recorded(Path(ROOT, "benchmarks/recorded/matmul.parquet"))
    assert statistics.median(trials_to_optimum(recorded, SAMPLERS["evolve"], at, in_flight=7) for at in range(3)) <= 7


def test_the_forecast_first_gives_each_thread_a_fitting_share_of_a_tile():
    parent, surrogate = Member(seed_trial(load_task("rmsnorm").seed), ()), Surrogate()
    found = [parent.trial.knobs | surrogate.child(parent, Random(at), lambda site: 1, HOPPER) for at in range(10)]
    assert sum(8 <= at["BLOCK"] / (32 * (at["num_warps"] or 4)) <= 64 for at in found) >= 9


def test_guesses_fit_in_shared_memory_and_keep_the_card_busy():
    for found in guesses(MATMUL, Space(room=25_000)):
        assert (found["num_stages"] or 3) * found["BLOCK_K"] * (found["BLOCK_M"] + found["BLOCK_N"]) <= 25_000
    full, idle = (guesses(MATMUL, programs_per_sm=count)[0] for count in (30.0, 1.0))
    assert full["BLOCK_M"] * full["BLOCK_N"] > 64 * 64 >= idle["BLOCK_M"] * idle["BLOCK_N"]


def test_no_first_guess_is_mostly_masked():
    def widths(source, columns):
        return {at["BLOCK_N"] for at in guesses(source, sizes={"M": 1 << 20, "N": columns, "K": 512})[:3]}

    assert max(widths(MATMUL, 24)) <= 64 < max(widths(MATMUL, 4096))
    # A bound that cannot be worked out may be the real one.
    assert max(widths(edited(MATMUL, "(rows[:, None] < M) & (cols[None, :] < N)", "cols < tl.load(b_ptr)"), 24)) > 64


def test_a_build_gives_the_sizes_of_a_product_and_of_no_other_kernel():
    async def sizes(name):
        with Harness(task := load_task(name), "cpu") as harness:
            await harness.start()
            return (await harness.build(task.seed, harness.survey.timed_shapes[0])).launches[0].sizes

    assert [asyncio.run(sizes(at)) for at in ("matmul", "rmsnorm")] == [dict.fromkeys("MNK", 4096), {}]


def test_each_tile_stays_put_in_one_of_the_first_guesses():
    found, own = [knob_values(at.source) for at in offered(MATMUL)], knob_values(MATMUL)
    assert len(found) == 6
    assert all(any(at[tile] == own[tile] for at in found) for tile in ("BLOCK_M", "BLOCK_N", "BLOCK_K"))


def test_a_profile_bounds_the_guesses_and_a_kernel_without_a_product_gets_none():
    found = offered(MATMUL, Space({"num_warps": [4]}, room=HOPPER.room))
    assert found and all(knob_values(at.source)["num_warps"] in (None, 4) for at in found)
    assert offered(load_task("rmsnorm").seed) == []


@pytest.mark.parametrize("flag", [0, 1])
def test_a_product_under_a_constant_counts_only_where_it_runs(flag):
    line = next(at for at in MATMUL.splitlines() if "tl.dot(" in at)
    source = edited(MATMUL, line, f"{line}\n        if TWICE:\n            acc += tl.dot(a * 2, b)")
    source = edited(source, "BLOCK_K: tl.constexpr", "BLOCK_K: tl.constexpr, TWICE: tl.constexpr")
    assert (guesses(source, TWICE=flag)[0] == guesses(MATMUL)[0]) is not bool(flag)
