"""`skip_mask`, on attention with a sliding window."""

import itertools
import re

import pytest

from harness import load_task
from search.moves.skip_mask import SKIP_MASK
from tests.calling import DEVICES, moved, results
from tests.gallery.case import edited
from tests.specialized import SLIDING

MASK = "(offs_q[:, None] >= cols[None, :]) & (offs_q[:, None] - cols[None, :] < 150)"
MASKING = f"qk = tl.where({MASK}, qk, -1e30)"
SPELLINGS = {
    "plain": SLIDING,
    "added": edited(SLIDING, MASKING, f"qk += tl.where({MASK}, 0.0, -1e30)"),
    "around the product": edited(
        SLIDING, *("        qk = tl.dot(q, k) * sm_scale\n", "", ", qk, -1e30", ", tl.dot(q, k) * sm_scale, -1e30")
    ),
    "under a flag": edited(
        SLIDING,
        MASKING,
        "qk = tl.where(offs_q[:, None] >= cols[None, :], qk, -1e30)\n        if HEAD_DIM > 0:\n"
        "            near = cols[None, :] + 149 >= offs_q[:, None]\n            qk = tl.where(near, qk, -1e30)",
    ),
}
CALL = """
def probe():
    return run(*(torch.randn(1, 333, 1, 16) for _ in range(3)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_the_result_is_the_same_in_any_spelling(device):
    wanted, *found = results([SLIDING, *(moved(at, "skip_mask") for at in SPELLINGS.values())], CALL, device)
    assert [name for name, got in zip(SPELLINGS, found, strict=True) if not got.allclose(wanted, atol=1e-5)] == []


def test_the_branch_is_taken_just_where_the_mask_cuts_the_tile():
    (test,) = re.findall(r"if (.*):\n +masked = tl.where", moved(SLIDING, "skip_mask"))
    for pid_q, start in itertools.product(range(50), range(200)):
        rows, cols = range(4 * pid_q, 4 * pid_q + 4), range(start, start + 8)
        is_cut = not all(0 <= row - col < 150 for row in rows for col in cols)
        assert eval(test, {"pid_q": pid_q, "start": start, "BLOCK_Q": 4, "BLOCK_KV": 8}) == is_cut


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (load_task("gqa_prefill").seed, "cuts its first tiles"),
        (moved(SLIDING, "skip_mask"), "cuts its first tiles"),
        (edited(SLIDING, "< 150)", "< 150) & (cols[None, :] % 2 < 1)"), "more than bounds"),
        (edited(SLIDING, "[:, None] - cols", "[:, None] * 2 - cols"), "more than bounds"),
        (edited(SLIDING, ", qk, -1e30", ", qk.to(tl.float16), sm_scale"), "change its tile's type"),
    ],
    ids=["causal", "twice", "dilated", "steep", "widened"],
)
def test_it_says_why_not(source, reason):
    assert reason in SKIP_MASK.why_not(source)
