import re

import pytest

from tests.gallery.case import edited
from tests.mutants import singles
from tests.search.test_structural import MOVE, TASK, assert_right, moved

SOURCE = """
import torch
from triton import jit
from triton import language as L

EPS = L.constexpr(1e-6)


@jit
def _places(k, CHUNK: L.constexpr):
    return k * CHUNK + L.arange(0, CHUNK)


@jit
def _chunk(base, k, n, CHUNK: L.constexpr, pad=0.0):
    '''One tile of a row, and its places.'''
    at = _places(k, CHUNK)
    base += at  # from the row to the tile
    return L.load(base, at < n, pad).to(L.float32), at


@jit
def _squares(v):
    return L.sum(v * v)


@jit
def _root(mean):
    return L.sqrt(mean + EPS)


@jit
def _put(to, at, n, v):
    L.store(to + at, v, at < n)


@jit
def _norm(X, W, Y, n, CHUNK: L.constexpr):
    X += L.program_id(0) * n
    Y += L.program_id(0) * n
    ss = 0.0
    for k in range(L.cdiv(n, CHUNK)):
        v, _ = _chunk(X, k, n, CHUNK)
        ss += _squares(v - 0.0)
    inv = 1 / _root(ss / n)
    for k in range(L.cdiv(n, CHUNK)):
        v, at = _chunk(X, k, n, CHUNK=CHUNK)
        g, _ = _chunk(W, k, n, CHUNK)
        _put(Y, at, n, v * inv * g)


def run(x, w):
    y = torch.empty_like(x)
    _norm[(len(x),)](x, w, y, x.shape[1], 512)
    return y
"""


def launched(source):
    return re.split(r"def _norm\b|def _norm_fallback|def run", source)[1]


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_moves_see_into_helpers(device):
    mutants = singles(SOURCE)
    assert mutants.keys() >= {"whole_row", "rows", "drop_masks", "vector_accumulator", "pipeline", "realign"}
    assert "# from the row to the tile" in launched(mutants["rows"])
    assert_right(TASK["rmsnorm"], mutants | {"chain": moved(SOURCE, "whole_row rows constexpr")}, device)


def test_helpers_stay_where_a_move_need_not_see_into_them():
    assert "_chunk(X" in launched(moved(SOURCE, "constexpr pipeline unroll"))


@pytest.mark.parametrize(
    "change",
    [
        ("    return L.sqrt(", "    if EPS == 0:\n        return mean\n    return L.sqrt("),
        ("    ss = 0.0", "    EPS = 1.0\n    ss = 0.0"),
        ("1 / _root(ss / n)", "1 / _root(ss / n) if CHUNK > 1 else 1.0"),
        ("1 / _root(ss / n)", "1 / _root(*(ss / n,))"),
        ("1 / _root(ss / n)", "L.atomic_add(Y, 1.0) / _root(ss / n)"),
        ("L.sqrt(mean + EPS)", "_root(mean)"),
    ],
    ids=["early return", "shadowed global", "conditional", "stars", "after a write", "recursive"],
)
def test_a_helper_stays_where_its_body_would_mean_something_else(change):
    (variant, *_) = MOVE["drop_masks"].variants(edited(SOURCE, *change))
    assert ("_root(" in launched(variant), "_chunk(" in launched(variant)) == (True, False)


def test_results_that_read_each_other_s_targets_are_assigned_at_once():
    swap = "def _swapped(a, b):\n    return b, a\n\n\n@jit\ndef _put("
    source = edited(SOURCE, "def _put(", swap, "        _put(Y", "        v, g = _swapped(v, g)\n        _put(Y")
    assert "v, g = (g, v)" in moved(source, "drop_masks")
