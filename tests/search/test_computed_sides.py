"""The knobs of a tile with a side that has none: the kernel computes it, or it repeats the other side."""

from harness.values.verdict import Launch
from search.evolve.crowding import Crowding
from search.moves.knob import fits, neighbours
from search.sites.sites import knob_values, sites, sites_by_key
from search.spaces.priors import Prior
from search.spaces.space import Space

SUMS = """\
import triton
import triton.language as tl


@triton.jit
def sums(x_ptr, y_ptr, n, width: tl.constexpr, ROWS: tl.constexpr):
    WIDTH: tl.constexpr = triton.next_power_of_2(width)
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)
    x = tl.load(x_ptr + rows[:, None] * width + columns[None, :], (rows[:, None] < n) & (columns[None, :] < width), 0)
    tl.store(y_ptr + rows, tl.sum(x, 1), rows < n)


def run(x, y, n):
    sums[lambda meta: (triton.cdiv(n, meta["ROWS"]),)](x, y, n, 500, ROWS=1)
"""
SQUARE = """\
import triton
import triton.language as tl


@triton.jit
def differences(x_ptr, y_ptr, n, SIDE: tl.constexpr):
    i, j = tl.program_id(0) * SIDE + tl.arange(0, SIDE), tl.program_id(1) * SIDE + tl.arange(0, SIDE)
    y = tl.load(x_ptr + i, i < n)[:, None] - tl.load(x_ptr + j, j < n)[None, :]
    tl.store(y_ptr + i[:, None] * n + j[None, :], y, (i[:, None] < n) & (j[None, :] < n))


def run(x, y, n):
    differences[lambda meta: (triton.cdiv(n, meta["SIDE"]),) * 2](x, y, n, SIDE=32)
"""


def test_a_square_tile_counts_both_of_its_sides():
    assert neighbours(sites_by_key(SQUARE)["SIDE"]) == [8, 16, 64, 128]
    assert [fits(SQUARE, {"SIDE": side}) for side in (128, 256)] == [True, False]
    (opening,) = Space(priors=[Prior(num_warps=8, tile=4096)]).openings(SQUARE)
    assert knob_values(opening)["SIDE"] == 64


def test_a_few_rows_may_share_a_program():
    assert neighbours(sites_by_key(SUMS)["ROWS"]) == [2, 4]


def test_the_width_counts_against_the_registers():
    assert [fits(SUMS, {"ROWS": rows}) for rows in (32, 64)] == [True, False]


def test_a_prior_counts_the_items_of_all_rows():
    (opening,) = Space(priors=[Prior(num_warps=8, tile=4096)]).openings(SUMS)
    assert knob_values(opening)["ROWS"] == 8


def test_the_forecast_counts_the_elements_of_all_rows():
    model = Crowding(Launch("sums"), sites(SUMS))
    assert [model.strain({"ROWS": rows}) > 0 for rows in (1, 2, 16, 32)] == [True, False, False, True]


def test_a_vector_beside_the_tile_is_no_side_of_it():
    beside = SUMS[SUMS.index("    x = tl.load") : SUMS.index("    tl.store")]
    source = SUMS.replace(beside, "    x = tl.load(x_ptr + rows, rows < n) * tl.sum(tl.load(x_ptr + columns))\n")
    source = source.replace("tl.sum(x, 1)", "x")
    assert fits(source, {"ROWS": 4096}) and not sites_by_key(source)["ROWS"].is_side
