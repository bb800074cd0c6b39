"""Moves keep a kernel's arithmetic for every dtype and sign, and not only for those that it was tuned on."""

import re

import pytest
import torch

from harness import load_task
from tests.calling import DEVICES, HEAD, MOVE, moved, results
from tests.gallery.case import edited

ARITHMETIC = f"""{HEAD}@triton.jit
def wrapped(a, b):
    return a % b


@triton.jit
def mix(x, small, half, out, n, shift, step, key, scale, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    live = (at < n) & (at < key) & (at * scale < 1e9) & (at < n + shift * shift)
    tl.store(out + at, tl.load(x + at + 8 + shift % step, live), live)
    tl.store(out + 16 + at, tl.load(x + at + 8 + shift // step + tl.cdiv(shift, step), live), live)
    tl.store(out + 32 + at, tl.load(x + at + 8 + (step - n) // step + wrapped(shift, step), live), live)
    tl.store(out + 48 + at, (key * 1664525 >> 8) % 1000 + at, live)
    tl.store(out + 64 + at, tl.load(small + at, live) * n, live)
    tl.store(out + 80 + at, tl.load(half + at, live) * n, live)


def run(x, n, shift):
    out, small = torch.zeros(96), torch.full((16,), 100, dtype=torch.int8)
    mix[(1,)](x, small, x.bfloat16(), out, n, shift, 4, 123456789, 0.1, BLOCK=16)
    return out
"""


@pytest.mark.parametrize("device", DEVICES)
def test_a_constant_computes_what_the_argument_did(device):
    aligned = edited(
        ARITHMETIC, "at = tl.arange(0, BLOCK)", "at = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)) % n"
    )
    sources = [ARITHMETIC, moved(ARITHMETIC, "constexpr"), moved(ARITHMETIC, "drop_masks"), aligned]
    assert all(f"{name}: tl.constexpr" in sources[1] for name in ("n", "shift", "step", "key", "scale"))
    script = "def probe():\n    return run(torch.randn(64), 13, -7)"
    seed, constant, unmasked, wraps, hinted = results([*sources, moved(aligned, "align")], script, device)
    assert [torch.equal(seed, constant), torch.equal(seed, unmasked), torch.equal(wraps, hinted)] == [True] * 3


@pytest.mark.parametrize(
    ("listed", "constants"), [('["shift"]', {"n", "step"}), ("[4, 'step']", {"shift"}), ("unknown()", set())]
)
def test_only_the_names_that_are_not_to_be_specialised_stay_arguments(listed, constants):
    source = edited(ARITHMETIC, "@triton.jit\ndef mix", f"@triton.jit(do_not_specialize={listed})\ndef mix")
    variants = "".join(MOVE["constexpr"].variants(source))
    assert {name for name in ("n", "shift", "step") if f" {name}: tl.constexpr" in variants} == constants


ROW = f"""{HEAD}@triton.jit
def fold(x, out, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    at = tl.arange(0, BLOCK)
    value = tl.load(x + row * n + at, at < n, 0)
    total = tl.sum(value)
    top = tl.max(value * 2)
    tl.store(out + row * n + at, value + total - top, at < n)


def run(x):
    out = torch.empty_like(x)
    fold[(len(x),)](x, out, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return out
"""


@pytest.mark.parametrize("device", DEVICES)
def test_a_tiled_row_adds_up_in_the_row_s_own_type(device):
    script = """def probe():
    whole = torch.randint(1 << 40, (2, 5000))
    return [run(x) for x in (whole.double(), whole, whole.int() % 99991, whole.to(torch.int8), (whole % 3).float())]"""
    seed, *others = results([ROW, moved(ROW, "tile_row"), moved(ROW, "tile_row constexpr")], script, device)
    assert [list(map(torch.equal, seed, other)) for other in others] == [[True] * 5] * 2


def test_a_row_with_an_unmasked_access_is_not_tiled():
    assert "without a mask" in MOVE["tile_row"].why_not(edited(ROW, "at, at < n, 0)", "at)"))


SCALED = f"""{HEAD}@triton.jit
def scaled(x, s, out, n, scale, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    value = tl.load(x + at)
    tl.store(out + at, tl.exp(value * scale) + value / n)
    tl.store(out + BLOCK + at, tl.exp(value.to(tl.float32) * tl.load(s)))
    tl.store(out + 2 * BLOCK + at, value / tl.sum(value * value))


def run(x):
    out = x.new_empty(3, 16)
    scaled[(1,)](x, torch.full((1,), 3.0).half(), out, 3, 0.5, BLOCK=16)
    return out
"""


@pytest.mark.parametrize("device", DEVICES)
def test_exp2_and_reciprocal_round_no_more_coarsely_than_the_kernel_did(device):
    script = "def probe():\n    return run(torch.randn(16, dtype=torch.float64))"
    seed, *others = results([SCALED, moved(SCALED, "exp2"), moved(SCALED, "reciprocal")], script, device)
    for other in others:
        torch.testing.assert_close(other[::2], seed[::2], rtol=1e-13, atol=1e-14)
        torch.testing.assert_close(other[1], seed[1], rtol=1e-5, atol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_exp2_keeps_a_row_that_the_lowest_float_hides(device):
    seed = load_task("softmax").seed
    scaled = edited(seed, "    numerator = ", "    x = x * 1.0\n    numerator = ")
    script = "def probe():\n    return run(torch.full((2, 8), torch.finfo().min))"
    found = results([moved(source, "exp2") for source in (seed, scaled)], script, device)
    assert [rows.unique().tolist() for rows in found] == [[0.125]] * 2


LOOP = f"""{HEAD}@triton.jit
def walk(x, out, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    total = tl.cast(0.0, tl.float64)
    least = 1099511627776
    seen = False
    for start in range(0, n, BLOCK):
        value = tl.load(x + row * n + start + tl.arange(0, BLOCK))
        total += tl.sum(value)
        least = tl.minimum(least, tl.min(value).to(tl.int64))
        seen = seen | (tl.max(value) > 0)
    tl.store(out + row, tl.where(seen, total + least, 0.0))


def run(x):
    out = x.new_empty(len(x))
    walk[(len(x),)](x, out, x.shape[1], BLOCK=16)
    return out
"""


@pytest.mark.parametrize("device", DEVICES)
def test_a_total_keeps_its_type_in_lanes_and_in_rows(device):
    sources = [LOOP, moved(LOOP, "rows"), *MOVE["vector_accumulator"].variants(LOOP)]
    seed, *others = results(sources, "def probe():\n    return run(torch.randint(1 << 39, (3, 64)).double())", device)
    assert all(torch.equal(seed, other) for other in others)


PRODUCT = f"""{HEAD}@triton.jit
def product(a, out, B: tl.constexpr):
    at = tl.arange(0, B)[:, None] * B + tl.arange(0, B)[None, :]
    acc = tl.zeros([B, B], tl.float64)
    acc += tl.dot(tl.load(a + at), tl.load(a + at), input_precision="ieee")
    tl.store(out + at, acc)


def probe():
    a = torch.randn(32, 32, dtype=torch.float64)
    out = torch.empty_like(a)
    product[(1,)](a, out, 32)
    return out
"""


def test_only_a_float32_accumulator_is_passed_to_a_product():
    assert not MOVE["dot_accumulate"].variants(PRODUCT)
    assert MOVE["dot_accumulate"].variants(edited(PRODUCT, "tl.float64", "tl.float32"))


@pytest.mark.gpu
def test_a_split_product_leaves_float64_alone():
    assert torch.equal(*results([PRODUCT, moved(PRODUCT, "split_dot")], "", "cuda"))


EMPTY_LOOP = f"""{HEAD}@triton.jit
def tail_sums(x, out, n, BLOCK: tl.constexpr):
    first = tl.program_id(0) * 64
    total = tl.zeros([BLOCK], tl.float32)
    for at in range(BOUNDS):
        total += tl.load(x + at + tl.arange(0, BLOCK))
    tl.store(out + tl.program_id(0), tl.sum(total))


def run(x):
    out = x.new_empty(8)
    tail_sums[(8,)](x, out, x.shape[0] // 8, BLOCK=16)
    return out
"""


@pytest.mark.parametrize("device", DEVICES)
def test_an_unrolled_loop_that_stops_before_it_starts_makes_no_turn(device):
    """The interpreter unrolls nothing, so there the source has to show it."""
    wanted = {
        "first, n, BLOCK": "first, tl.maximum(n, first), BLOCK",
        "n - first": "tl.maximum(n - first, 0)",
        "n, first, -16": "n, tl.minimum(first, n), -16",
        "0, n, BLOCK": "0, n, BLOCK",
    }
    seeds = [edited(EMPTY_LOOP, "BOUNDS", bounds) for bounds in wanted]
    unrolled = [moved(seed, "unroll") for seed in seeds]
    assert all(f"({bounds}, loop_unroll" in source for bounds, source in zip(wanted.values(), unrolled, strict=True))
    found = results([*seeds, *unrolled], "def probe():\n    return run(torch.randn(1024))", device)
    torch.testing.assert_close(found[len(seeds) :], found[: len(seeds)])


def test_a_loop_that_was_unrolled_first_is_bounded_when_it_is_split():
    source = moved(load_task("matmul").seed, "unroll split_k")
    assert re.search(r"(?s)tl\.range\(skipped[^\n]*tl\.maximum\(tl\.minimum\(.*loop_unroll_factor", source), source
