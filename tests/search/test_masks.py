"""`split_loop` and `skip_mask` read a mask in any spelling, and leave every lane as it was."""

import random

import pytest

from tests.calling import DEVICES, HEAD, MOVE, moved, results

KERNEL = """@triton.jit
def band(x_ptr, y_ptr, ends, n, reach, NEAR: tl.constexpr, OFF: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    end = tl.load(ends)
    for start in range(0, end, BN):
        cols = start + tl.arange(0, BN)
        r, c = rows[:, None], cols[None, :]
        s = tl.load(x_ptr + r * 32 + c).to(tl.float32)
        {}
        tl.store(y_ptr + r * 32 + c, s)


def run(x):
    y, ends = torch.zeros_like(x), torch.tensor([30], dtype=torch.int32)
    band[(4,)](x, y, ends, 27, 19, NEAR=14, OFF=None, BM=8, BN=4)
    return y
"""
CALL = "def probe():\n    return run(torch.randn(32, 32))"
# Causal, with a window.
SPELLINGS = {
    "plain": "s = tl.where((r >= c) & (r - c < NEAR), s, -9.0)",
    "turned round": "s = tl.where((r < c) | (r - c >= reach), -9.0, s)",
    "negated": "s = tl.where(~(r < c) & ~(r - c > NEAR), s, -9.0)",
    "added": "s += tl.where((c > r) | (c >= n) | (c < r - NEAR + 1), -9.0, 0.0)",
    "subtracted": "s = s - tl.where((c > r) | (c + NEAR <= r), 9, 0)",
    "multiplied": "s *= tl.where((c <= r) & (r < c + NEAR), 1.0, 0.0)",
    "a fraction": "s = tl.where((r >= c) & (r - c <= NEAR + 0.5), s, -9.0)",
    "a length that is loaded": "s = tl.where((r + end - n >= c) & (r + end - c < 2 * reach), s, -9.0)",
    "a distance": "s = tl.where((r >= c) & (tl.abs(r - c) <= NEAR), s, -9.0)",
    "behind flags": "m = r >= c; if NEAR: m &= r - c < NEAR; if OFF is not None: m &= c >= OFF; s = tl.where(m, s, 0)",
    "optional": "m = r >= c; w = r - c < NEAR if NEAR > 0 else None; if w is not None: m &= w; s = tl.where(m, s, 0)",
}


def kernel(lines):
    return HEAD + KERNEL.format(lines.replace("; ", "\n        ").replace(": ", ":\n            "))


def differing(pairs, device):
    sources = list(dict.fromkeys(source for pair in pairs for source in pair))
    found = dict(zip(sources, results(sources, CALL, device), strict=True))
    return [new for old, new in pairs if not found[old].equal(found[new])]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_both_moves_fit_each_spelling_and_keep_its_result(device):
    sources = map(kernel, SPELLINGS.values())
    pairs = [(at, moved(at, moves)) for at in sources for moves in ("skip_mask", "split_loop skip_mask")]
    assert differing(pairs, device) == []


@pytest.mark.parametrize(
    "lines",
    [
        "s += tl.where(r >= c, 0, -9.0)",
        "s = tl.where((r < c) | (c >= end), -9.0, s)",
        "m = c < n; if NEAR: m = m & (r >= c); s = tl.where(m, s, -9.0)",
    ],
)
def test_the_first_loop_of_a_causal_one_has_no_mask(lines):
    _, first, second = moved(kernel(lines), "split_loop").split("for start in")
    assert "tl.where" not in first and "tl.where" in second


def test_a_bias_that_widens_its_tile_stays():
    source = kernel("s += tl.where(r >= c, 0, -9.0)").replace(".to(tl.float32)", "")
    assert moved(source, "split_loop").count("s += tl.where") == 2


def test_no_loop_is_made_for_the_tiles_that_are_all_masked():
    assert "no mask of rows" in MOVE["split_loop"].why_not(kernel("s = tl.where(r - c >= NEAR, -9.0, s)"))


@pytest.mark.parametrize(
    "lines",
    ["if reach > 0: m &= c >= n // reach", "m &= ~(NEAR > 3)", "m &= c < tl.load(x_ptr)"],
    ids=["a flag that may guard a division", "a constant's complement", "a bound that may be rounded"],
)
def test_no_branch_is_made_of_what_cannot_be_tested_first(lines):
    source = kernel(f"m = r >= 0; {lines}; s = tl.where(m & (r - c < NEAR), s, 0)")
    assert "more than bounds" in MOVE["skip_mask"].why_not(source)


def random_mask(draw, depth):
    if depth and draw.random() < 0.75:
        first, second = random_mask(draw, depth - 1), random_mask(draw, depth - 1)
        flag = draw.choice(["NEAR", "OFF", "NEAR < 3", "OFF is None"])
        joined = [f"({first} & {second})", f"({first} | {second})", f"~{first}", f"({first} if {flag} else {second})"]
        return draw.choice(joined)
    left = draw.choice(["r - c", "r - c", "c - r", "tl.abs(c - r)", "c", "r", "start"])
    return f"({left} {draw.choice(['<', '<=', '>', '>='])} {draw.choice(['0', '1', '-5', 'NEAR', 'reach', 'n'])})"


@pytest.mark.slow
def test_random_masks_keep_their_result():
    draw, pairs = random.Random(0), {"skip_mask": [], "split_loop": []}
    forms = ["s = tl.where({}, s, -9.0)", "s = tl.where({}, -9.0, s)", "s += tl.where({}, 0.0, -9.0)"]
    for _ in range(40):
        source = kernel(draw.choice(forms).format(random_mask(draw, 3)))
        for name, own in pairs.items():
            own += [(source, MOVE[name].take(source, at)) for at in MOVE[name].actions(source)]
    assert min(map(len, pairs.values())) > 10
    assert differing([pair for own in pairs.values() for pair in own], "cpu") == []
