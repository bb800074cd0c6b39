"""An autotuner's prune, hooks and wrong configs."""

import asyncio
import re

import pytest

from harness import Harness, Status, load_task
from search.evolve.openings import Openings, pinned_seeds
from search.export.fallback import trusted_seed, without_wrong_configs
from search.moves.pin_config import chooses_by_call
from search.record.trial import Trial
from tests.calling import HEAD, MOVE, results
from tests.gallery.case import edited
from tests.support import RELU

KERNEL = """@triton.autotune(
    configs=[
        triton.Config({"TILE": 32}),  # for short inputs
        triton.Config({"TILE": 64}),
        triton.Config({"TILE": 128}),
    ],
    key=["n"],
)
@triton.jit
def clamp(x, y, n, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(y + at, tl.maximum(tl.load(x + at, at < n), 0.0), at < n)


"""
LAUNCH = '    clamp[lambda meta: (triton.cdiv(len(x), max(meta["TILE"], 64)),)](x, y, len(x))\n'
# The tile of 32 leaves half of a long output unwritten.
SEED = f"{HEAD}{KERNEL}def run(x):\n    y = torch.full_like(x, -1)\n{LAUNCH}    return y\n"
CONFIGS = {"clamp": [{"TILE": 32}, {"TILE": 64}, {"TILE": 128}]}
COMPUTED = re.sub(r"(?s)configs=\[.*?\],", 'configs=[triton.Config({"TILE": 32 << at}) for at in range(3)],', SEED)
CHOICES = """
def probe():
    def choices(tuner, n):
        tuner.nargs = {"n": n}
        return sorted({config.kwargs["TILE"] for config in tuner.prune_configs({})})

    return [choices(tuner, n) for tuner in globals().values() if hasattr(tuner, "configs") for n in (8, 999)]
"""


def pruned(rule):
    return edited(SEED, '["n"],', f'["n"],\n    prune_configs_by={{"early_config_prune": lambda c, a, **_: {rule}}},')


def trusted(seed, configs, wrong):
    async def ask():
        with Harness(load_task(RELU), "cpu") as harness:
            await harness.start()
            return await trusted_seed(harness, seed, configs, wrong)

    return asyncio.run(ask())


@pytest.mark.internals
def test_the_fallback_cannot_pick_a_wrong_config_however_the_list_is_made_or_pruned():
    seeds = [SEED, COMPUTED, pruned("c[:2]"), pruned("[c[0]]"), pruned('[c[2]] if a["n"] > 99 else c')]
    safe = [without_wrong_configs(seed, CONFIGS, pinned_seeds(seed, CONFIGS)[:1]) for seed in seeds]
    assert results(safe, CHOICES) == [[[64, 128]] * 2] * 2 + [[[64]] * 2] * 2 + [[[64, 128], [128]]]
    assert all("gave wrong results" in source for source in safe)
    assert "# for short inputs" in safe[0]


def test_with_nothing_wrong_or_no_doubt_the_harness_is_not_asked():
    wrong = pinned_seeds(SEED, CONFIGS)[:1]
    assert asyncio.run(trusted_seed(None, SEED, CONFIGS, [])) == SEED
    assert asyncio.run(trusted_seed(None, SEED, CONFIGS, wrong)) == without_wrong_configs(SEED, CONFIGS, wrong) != SEED


def test_a_config_stays_if_it_is_right_wherever_the_prune_allows_it():
    careful, careless = pruned('c if a["n"] <= 32 else c[1:]'), pruned("c[:2]")
    assert trusted(careful, CONFIGS, pinned_seeds(careful, CONFIGS)[:1]) == careful
    assert results([trusted(careless, CONFIGS, pinned_seeds(careless, CONFIGS)[:1])], CHOICES) == [[[64], [64]]]


def test_of_several_autotuners_only_the_one_at_fault_loses_a_config():
    second = LAUNCH.replace("clamp", "again").replace('max(meta["TILE"], 64)', 'meta["TILE"]').replace("x, y", "y, y")
    seed = edited(
        SEED, "def run", KERNEL.replace("clamp", "again") + "def run", "    return y", f"{second}    return y"
    )
    configs = CONFIGS | {"again": CONFIGS["clamp"]}
    wrong = pinned_seeds(seed, configs)[:1]
    exact, safe = results([trusted(seed, configs, wrong), without_wrong_configs(seed, configs, wrong)], CHOICES)
    assert (exact, safe) == ([[64, 128]] * 2 + [[32, 64, 128]] * 2, [[64, 128]] * 4)


def test_the_pinned_seeds_that_failed_are_remembered():
    openings = Openings()
    rows = [("seed", Status.WRONG, None), ("pin_config", Status.DUPLICATE, 0), ("pin_config", Status.CRASH, None)]
    rows += [("pin_config", Status.WRONG, None), ("pin_config", Status.OK, None), ("tile", Status.WRONG, None)]
    for number, (move, status, twin) in enumerate(rows):
        openings.observe(Trial(number, (), 0, move, (1,), str(number), "", status, duplicate_of=twin))
    assert openings.wrong_sources == {"1", "2", "3"}


def test_pinning_says_when_the_autotuner_chose_by_the_call():
    asserting = edited(SEED, "    at = ", "    tl.static_assert(TILE >= 64)\n    at = ")
    modelled = edited(SEED, '["n"],', '["n"], prune_configs_by={"perf_model": max, "top_k": 2},')
    assert list(map(chooses_by_call, (pruned("c[1:]"), asserting, modelled, SEED))) == [True, True, False, False]
    assert ["call by call" in MOVE["pin_config"].variants(seed)[0] for seed in (pruned("c"), SEED)] == [True, False]


@pytest.mark.parametrize("hook", ["pre_hook=print", "4, 3, 1, None, print"])
def test_a_config_keeps_its_hook(hook):
    assert hook in MOVE["pin_config"].variants(edited(SEED, ": 32})", f": 32}}, {hook})"))[0]
