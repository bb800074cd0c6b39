"""`group_load`, on a product with a scale for each block of its weights."""

import asyncio
import re
import subprocess
import sys

import pytest

from harness import Status, load_task
from search.moves.group_load import GROUP_LOAD
from search.sites.sites import with_knobs
from tests.calling import DEVICES, moved
from tests.gallery.case import edited
from tests.mutants import judge
from tests.support import ROOT

TASK = load_task("fp8_block_gemm")
SEED = moved(TASK.seed, "pin_config")
LOAD = "tl.load(SB + (cols // QB) * num_kb + kb, mask=cols < N, other=0.0)"
SPELLINGS = {
    "plain": SEED,
    "wider than its group": with_knobs(SEED, {"TILE_N": 256}),
    "wrapped and advanced": edited(
        SEED,
        *("    total = tl.zeros", "    scales = SB + cols % N // QB * num_kb\n    total = tl.zeros"),
        *(LOAD, "tl.load(scales)\n        scales += 1"),
    ),
    "a matrix": edited(
        SEED,
        *(LOAD, "tl.load(SB + kb + num_kb * (cols[None, :] // QB), (N > cols)[None, :] & (kb < num_kb))"),
        *("sb[None, :]", "sb"),
    ),
    "padded": edited(
        SEED,
        "mask=cols < N, other=0.0)",
        "mask=cols < N - 3, other=-1.0)\n"
        "        sb = tl.where(cols < N - 3, sb, -sb * tl.load(SB + (cols // QB + 0) * num_kb + kb, cols < N))",
    ),
    "in 64 bits, with the group an argument": edited(
        SEED,
        *("cols = tl.program_id(1)", "cols = tl.program_id(1).to(tl.int64)", "cols // QB", "cols // group"),
        *("K, QB: tl.constexpr", "K, group, QB: tl.constexpr", "K, QB=", "K, QUANT_BLOCK, QB="),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_the_result_holds_in_any_spelling_whether_or_not_the_tile_divides_the_sizes(device):
    verdicts = asyncio.run(judge(TASK, [moved(source, "group_load") for source in SPELLINGS.values()], device))
    assert {name: at.reason for name, at in zip(SPELLINGS, verdicts, strict=True) if at.status is not Status.OK} == {}


@pytest.mark.slow
@pytest.mark.internals
def test_a_thread_loads_the_scale_once():
    script = f"""
from tests import specialized
specialized._stand_in("compiled")
from harness.hooks.internals import TAP
from harness.candidate.no_gpu import pretending
TAP.on_compiled = lambda launch: print(launch.ptx.count("ld.global.b32"))
given = specialized.inputs(specialized.CASES["fp8"], (64, 272, 512), "cpu")
for source in {[SEED, moved(SEED, "group_load")]!r}:
    with pretending("meta"):
        specialized.loaded(source)(*(at.to("meta") for at in given))
"""
    printed = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    # Of a tile of 64 by 64, a thread has 2 rows and 16 columns.
    assert printed.stdout.split() == ["18", "3"]


def test_a_size_that_only_bounds_the_mask_stays_an_argument():
    assert "M, N, K, QB: tl.constexpr" in moved(SEED, "group_load")


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        (("cols // QB", "(cols + 1) // QB"), "may not start at a multiple"),
        (("cols // QB", "(cols - TILE_N) // QB"), "may not start at a multiple"),
        (("cols = tl.program_id(1) * TILE_N", "cols = (tl.program_id(1) + M) * TILE_N"), "may not start"),
        (("cols // QB", "cols * cols // QB"), "may not start|something else"),
        (("cols // QB", "cols // (kb + 1)"), "cannot become a constant"),
        (("* num_kb + kb, mask=cols", "* num_kb + cols, mask=cols"), "differs within the group"),
        (("mask=cols < N, other=0.0", "mask=cols < N, other=cols"), "differs within the group"),
        (("mask=cols < N, other", "mask=cols % 2 == 0, other"), "more than a bound"),
        (("sb[None, :]", "sb[None, :] + tl.sum(cols // QB)"), "divided only to say where loads read"),
    ],
)
def test_it_says_why_not(edits, reason):
    assert re.search(reason, GROUP_LOAD.why_not(edited(SEED, *edits)))
