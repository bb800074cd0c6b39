"""A tile or a grid that reaches more than the launch that the gate runs, and tiles that must cover an axis."""

from random import Random

import pytest
import torch

from harness.values.verdict import Launch, Status
from search.evolve.tpe import Tpe
from search.evolve.uniform import Uniform
from search.moves import allowed
from search.record.trial import Trial
from search.sites.sites import knob_values, sites, with_knobs
from tests.calling import HEAD, MOVE, moved, results
from tests.gallery.case import TASKS, edited
from tests.support import SEED

SQUARE = f"""{HEAD}@triton.jit
def square(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at, at < n)
    tl.store(y + at, value * value, at < n)


@triton.jit
def slope(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)


KEPT = {{}}


def forward(ctx, x, y, n):
    grid = (triton.cdiv(n, 64),)
    square[grid](x, y, n, BLOCK=64)
    ctx.grid = grid


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = torch.zeros_like(x)
        ctx.save_for_backward(x)
        kept = forward(ctx, x, y, len(x))
        return y

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        d, n = torch.zeros_like(x), len(x)
        slope[ctx.grid](x, d, n, BLOCK=64)
        return g * d
"""
OWN_GRID = ("slope[ctx.grid]", "slope[(triton.cdiv(n, 64),)]")
NAMED = (
    "grid = (triton.cdiv(n, 64),)",
    "size = 64\n    grid = ((n + size - 1) // size,)",
    "y, n, BLOCK=64",
    "y, n, size",
)
ROUTES = {
    "a grid on ctx": (),
    "a grid that is saved as it is made": ("    ctx.grid = grid\n", "", "grid = (", "ctx.grid = grid = ("),
    "a tile on ctx": (*NAMED, "ctx.grid = grid", "ctx.size = size", *OWN_GRID, "BLOCK=64", "BLOCK=ctx.size"),
    "a grid function on ctx": (*NAMED, "grid = ((n", "grid = lambda _: ((n"),
    "a global": ("ctx.grid =", "GRID =", "[ctx.grid]", "[GRID]", "    grid = (", "    global GRID\n    grid = ("),
    "a dict": ("ctx.grid =", 'KEPT["grid"] =', "[ctx.grid]", '[KEPT["grid"]]'),
    "a result": ("ctx.grid = grid", "return n, grid", "kept = ", "_, ctx.grid = "),
    "a second launch": (
        *(
            "ctx.grid = grid",
            "ctx.d = torch.zeros_like(x)\n    if x.requires_grad:\n        slope[grid](x, ctx.d, n, 64)",
        ),
        *("slope[ctx.grid](x, d, n, BLOCK=64)", "d = ctx.d"),
    ),
    "one kernel for both": (
        *("square(x, y, n, BLOCK: tl.constexpr", "square(x, y, n, BLOCK: tl.constexpr, BACK: tl.constexpr = False"),
        *("value * value", "value * (2 if BACK else value)"),
        *("slope[ctx.grid](x, d, n,", "square[ctx.grid](x, d, n, BACK=True,"),
    ),
}
GRADIENT = """
def probe():
    x = torch.randn(300, requires_grad=True)
    y = Square.apply(x)
    y.sum().backward()
    return x.detach(), y.detach(), x.grad
"""


def tiles(source, kernel):
    return [site for site in sites(source) if site.kind == "tile" and site.kernel == kernel]


def test_every_mutant_keeps_the_gradient_wherever_the_grid_or_the_tile_goes():
    mutants = {}
    for route, change in ROUTES.items():
        source = edited(SQUARE, *change)
        assert tiles(source, "square")[0].choices, route
        for moves in ("", "rows", "tile_run", "persistent", "drop_masks"):
            for base in MOVE[moves].variants(source)[:1] if moves else [source]:
                free = [site for site in sites(base) if site.kind in ("tile", "count") and site.choices]
                changes = [{site.key: site.choices[at]} for site in free for at in (0, 3)] if not moves else []
                changes += [{site.key: site.choices[3] for site in free}]
                mutants |= {with_knobs(base, change): (route, moves, change) for change in changes}
    found = zip(mutants.values(), results(list(mutants), GRADIENT), strict=True)
    assert [name for name, (x, y, grad) in found if not (torch.equal(y, x * x) and torch.equal(grad, 2 * x))] == []


@pytest.mark.parametrize("kept", ["ctx.grid = grid", "return grid", 'KEPT["grid"] = grid'])
def test_a_grid_that_only_another_file_could_use_keeps_its_size(kept):
    source = edited(SQUARE[: SQUARE.index("\n\nclass Square")], "ctx.grid = grid", kept)
    changed = with_knobs(source, {"square.BLOCK": 256})
    assert "grid = (triton.cdiv(n, 64),)" in changed
    assert knob_values(with_knobs(changed, {"square.BLOCK": 32}))["square.BLOCK"] == 32


def test_a_tile_that_sizes_a_buffer_changes_only_if_the_buffer_s_readers_follow():
    staged = edited(
        SQUARE[: SQUARE.index("\n\nclass Square")],
        *NAMED,
        *("    square[grid](x, y,", "    part = x.new_empty(grid[0] * size)\n    square[grid](x, part,"),
        *("ctx.grid = grid", "slope[(triton.cdiv(n, 128),)](part, y, n, 128)"),
    )
    assert "size = 256" in with_knobs(staged, {"square.BLOCK": 256})
    later = edited(
        staged,
        "    slope[",
        "    ctx.part = part\n\n\ndef backward(ctx, y, n):\n    slope[",
        "(part, y",
        "(ctx.part, y",
    )
    assert tiles(later, "square")[0].choices == ()


def test_variables_that_are_used_again_for_another_launch_are_not_shared():
    again = "size = 128\n    grid = (triton.cdiv(n, size),)\n    slope[grid](y, y, n, size)"
    source = edited(SQUARE[: SQUARE.index("\n\nclass Square")], *NAMED, "ctx.grid = grid", again)
    changed = with_knobs(source, {"square.BLOCK": 256, "slope.BLOCK": 512})
    assert changed == edited(source, "size = 64", "size = 256", "size = 128", "size = 512")


@pytest.mark.parametrize("sampler", [Uniform, Tpe])
def test_no_sampler_changes_a_tile_in_a_launch_that_the_gate_does_not_run(sampler):
    source, ran = edited(SQUARE, *OWN_GRID), Launch("square", constants={"BLOCK": 64}, latency_us=1)
    sampler = sampler(Random(0), allowed())
    sampler.observe(Trial(0, (), 0, "seed", (1,), source, "", Status.OK, launches=(ran,)))
    drawn = [knob_values(sampler.propose((1,)).source) for _ in range(8)]
    assert {values["slope.BLOCK"] for values in drawn} == {64}
    assert len({values["square.BLOCK"] for values in drawn}) > 1


SECOND_PASS = "    for start in range(0, N, BLOCK):\n        cols = start + tl.arange(0, BLOCK)\n        mask"
WHILE_REMAINS = edited(
    SEED,
    *(SECOND_PASS, "    done = 0\n    while done < N:\n        cols = done + tl.arange(0, BLOCK)\n        mask"),
    *("mask=mask)\n\n", "mask=mask)\n        done += BLOCK\n\n"),
)


@pytest.mark.parametrize("after", ["", "rows", "persistent", "while_to_for", "drop_masks", "rows tile_run"])
@pytest.mark.parametrize("source", [WHILE_REMAINS, (TASKS / "softmax/online.py").read_text()], ids=["loop", "helper"])
def test_a_whole_row_s_tile_is_no_knob_whatever_else_steps_by_it(source, after):
    source = moved(source, f"whole_row {after}")
    (row,) = (site for site in sites(source) if "bit_length" in source.split("\n")[site.line - 1])
    assert (row.choices, row.covers) == ((), True)


def test_whole_row_does_not_fit_a_covering_tile_to_a_second_axis():
    source = edited(
        WHILE_REMAINS, "N, eps,", "N, K, eps,", "done < N", "done < K", "mask = cols < N", "mask = cols < K"
    )
    source = moved(edited(source, "y, N, 1e-6", "y, N, 8, 1e-6"), "whole_row while_to_for")
    assert "already has to cover" in MOVE["whole_row"].why_not(source)


def test_a_move_does_not_pass_what_a_heuristic_would_overrule():
    rule = '@triton.heuristics({"BLOCK": lambda args: 128})\n@triton.jit'
    assert "heuristic" in MOVE["whole_row"].why_not(edited(SEED, "@triton.jit", rule, ", BLOCK=BLOCK", ""))


COVERING = f"""{HEAD}@triton.jit
def scan(x, y, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.cumsum(tl.load(x + at, at < n)), at < n)


def run(x, y, n):
    size = 1024
    scan[(1,)](x, y, n, BLOCK=size)
"""
STEPPED = """@triton.jit
def clear(y, n, B: tl.constexpr):
    for at in range(0, n, B):
        tl.store(y + at + tl.arange(0, B), 0)


"""


@pytest.mark.parametrize(
    ("size", "is_knob"),
    [("1024", True), ("triton.next_power_of_2(n)", False), ("min(triton.next_power_of_2(n), 4096)", False)],
)
def test_a_covering_tile_says_so_and_is_a_knob_only_as_a_literal(size, is_knob):
    alone = edited(COVERING, "1024", size)
    shared = edited(
        alone, "@triton.jit", f"{STEPPED}@triton.jit", "    scan[", "    clear[(1,)](y, n, size)\n    scan["
    )
    for source in (alone, shared):
        assert [(site.covers, bool(site.choices)) for site in tiles(source, "scan")] == [(True, is_knob)]
    (stepped,) = tiles(shared, "clear")
    assert not stepped.covers
    assert f"size = {size}" in with_knobs(shared, {stepped.key: 32})


@pytest.mark.parametrize(
    ("start", "stored", "covers"),
    [
        ("(tl.program_id(0) - tl.sum(tl.load(y + tl.arange(0, 4)))) * BLOCK", "value", False),
        ("tl.program_id(0) * n", "tl.sum(value) * BLOCK", True),
    ],
)
def test_a_sum_times_a_tile_steps_by_it_only_in_an_address(start, stored, covers):
    kernel = SQUARE.partition("@triton.jit\ndef slope")[0]
    kernel = edited(kernel, "tl.program_id(0) * BLOCK", start, "value * value", stored)
    source = f"{kernel}def run(x, y, n):\n    square[(triton.cdiv(n, 64) + 4,)](x, y, n, 64)\n"
    assert [site.covers for site in tiles(source, "square")] == [covers]


def test_a_pinned_config_s_tile_covers_too():
    tuner = '@triton.autotune([triton.Config({"BLOCK": 256}), triton.Config({"BLOCK": 512})], ["n"])\n@triton.jit'
    source = moved(edited(COVERING, "@triton.jit", tuner, ", BLOCK=size", ""), "pin_config")
    assert [(site.value, site.covers) for site in tiles(source, "scan")] == [(256, True)]


TWINS = f"""{HEAD}@triton.jit
def double(x, y, M, N, BM: tl.constexpr, BN: tl.constexpr):
    cols = tl.program_id(0) * BN + tl.arange(0, BN)
    for first in range(0, M, BM):
        rows = (first + tl.arange(0, BM))[:, None]
        mask = (rows < M) & (cols[None, :] < N)
        tl.store(y + rows * N + cols[None, :], 2 * tl.load(x + rows * N + cols[None, :], mask), mask)


def run(x):
    (M, N), y = x.shape, torch.zeros_like(x)
    double[(triton.cdiv(N, 16),)](x, y, M, N, BM=16, BN=16)
    return y
"""
SWAPPED = ("range(0, M, BM)", "tl.static_range(1)", "(first +", "(tl.program_id(1) * BM +")


@pytest.mark.parametrize(
    "edits", [(), (*SWAPPED, "16),)]", "16), triton.cdiv(M, 16))]")], ids=["one in a loop", "columns first"]
)
def test_of_two_equal_tiles_each_takes_the_literal_on_its_own_axis(edits):
    source = edited(TWINS, *edits)
    tuned = [with_knobs(source, {name: size}) for name in ("BM", "BN") for size in (4, 64)]
    script = "def probe():\n    x = torch.randn(40, 50)\n    return torch.equal(run(x), 2 * x)"
    assert results(tuned, script) == [True] * 4


FLAT = f"""{HEAD}@triton.jit
def double(x, y, M, N, across, BM: tl.constexpr, BN: tl.constexpr):
    rows = (tl.program_id(0) // across * BM + tl.arange(0, BM))[:, None]
    cols = (tl.program_id(0) % across * BN + tl.arange(0, BN))[None, :]
    mask = (rows < M) & (cols < N)
    tl.store(y + rows * N + cols, 2 * tl.load(x + rows * N + cols, mask), mask)


def run(x):
    (M, N), y = x.shape, torch.zeros_like(x)
    double[(triton.cdiv(N, 16) * triton.cdiv(M, 16),)](x, y, M, N, 0, BM=16, BN=16)
    return y
"""
COUNTED = ("    rows = (", "    across = tl.cdiv(N, BN)\n    rows = (")
WRAPPED = ("(rows < M) & (cols < N)", "tl.full((BM, BN), True, tl.int1)\n    rows, cols = rows % M, cols % N")


@pytest.mark.parametrize(
    "edits",
    [
        COUNTED,
        (*COUNTED, *WRAPPED),
        (
            *COUNTED,
            "y, M, N, 0",
            "y, x.shape[0], x.shape[1], 0",
            "(N, 16)",
            "(x.shape[1], 16)",
            "(M, 16)",
            "(x.shape[0], 16)",
        ),
        ("    double[(triton.cdiv(N, 16)", "    across = (N + 15) // 16\n    double[(across", "N, 0,", "N, across,"),
        (*COUNTED, "(M, N), y = x.shape, ", "M = len(x)\n    N, y = x.numel() // M, "),
    ],
    ids=["masked", "unmasked", "sizes with no names", "counted by the host", "one size from the other"],
)
def test_of_two_equal_tiles_on_one_axis_each_takes_the_literal_that_divides_its_size(edits):
    source = edited(FLAT, *edits)
    tuned = [with_knobs(source, {name: size}) for name in ("BM", "BN") for size in (4, 64)]
    script = "def probe():\n    return all(torch.equal(run(x), 2 * x) for x in map(torch.randn, [(65, 64), (64, 65)]))"
    assert results(tuned, script) == [True] * 4
