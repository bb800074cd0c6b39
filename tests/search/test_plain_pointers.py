import asyncio

import pytest

from harness import load_task
from search.moves import MOVES
from tests.gallery.case import edited
from tests.mutants import judge

MOVE = {move.name: move for move in MOVES}
HEAD = "import torch\nimport triton\nimport triton.language as tl\n\n\n@triton.jit\n"
SOURCES = {
    "matmul": """\
def product(A, B, C, M, N, K, sa, sb, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    i, j = tl.program_id(0), tl.program_id(1)
    left = tl.make_block_ptr(A, (M, K), (sa, 1), (i * BM, 0), (BM, BK), (1, 0))
    right = tl.make_block_ptr(
        base=B, shape=(K, N), strides=(sb, 1), offsets=(0, j * BN), block_shape=(BK, BN), order=(1, 0)
    )
    acc = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, K, BK):
        # Both tiles are padded with zeros.
        a = tl.load(left, boundary_check=(0, 1), padding_option="zero")
        acc += tl.dot(a, tl.load(right, boundary_check=(0, 1), padding_option="zero", eviction_policy="evict_last"))
        left = tl.advance(left, (0, BK))
        right = right.advance((BK, 0))
    out = tl.make_block_ptr(C, (M, N), (N, 1), (i * BM, j * BN), (BM, BN), (1, 0))
    tl.store(out, acc.to(out.dtype.element_ty), boundary_check=(0, 1))


def run(a, b):
    a, b = a.contiguous(), b.contiguous()
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    product[(triton.cdiv(M, 64), triton.cdiv(N, 64))](a, b, c, M, N, K, K, N, BM=64, BN=64, BK=32)
    return c
""",
    "sum": """\
def total(X, Y, N, B: tl.constexpr):
    row = tl.program_id(0)
    first = tl.make_block_ptr(X + row * N, (N,), (1,), (0,), (B,), (0,))
    at = first
    acc = tl.zeros((B,), tl.float32)
    for _ in range(0, N, B):
        acc += tl.load(at, boundary_check=(0,), padding_option="zero").to(tl.float32)
        at = tl.advance(at, (B,))
    tl.store(Y + row, tl.sum(acc, 0))


def run(x):
    x = x.contiguous()
    y = x.new_empty(x.shape[0])
    total[(x.shape[0],)](x, y, x.shape[1], B=512)
    return y
""",
}
SOURCES = {name: HEAD + text for name, text in SOURCES.items()}
EARLY = ("(1,), (0,), (B,)", "(1,), (-3,), (B,)", "range(0, N, B)", "range(0, N + 3, B)")
LATER = ("at = first", "at = first\n    row += 1", "Y + row", "Y + row - 1")


@pytest.mark.internals
@pytest.mark.parametrize(
    ("task", "change", "moves"),
    [
        ("matmul", (), "descriptors persistent"),
        ("sum", (), "whole_row rows"),
        ("sum", EARLY, "constexpr"),
        ("sum", LATER, ""),
    ],
)
def test_the_result_holds_and_other_moves_then_apply(task, change, moves):
    sources = [edited(SOURCES[task], *change)]
    for move in ["plain_pointers", *moves.split()]:
        sources.append(MOVE[move].variants(sources[-1])[0])
    assert "block_ptr" not in sources[1]
    assert (">= 0" in sources[1]) == (change is EARLY)
    assert [
        verdict.reason for verdict in asyncio.run(judge(load_task(task), sources[1:], "cpu")) if not verdict.ok
    ] == []


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (("at = first", "at = first\n    tl.static_print(at)"), "does more"),
        (("tl.advance(at, (B,))", "tl.make_block_ptr(X, (N,), (1,), (B,), (B,), (0,))"), "several places"),
        (("boundary_check=(0,)", "boundary_check=AXES"), "not written out"),
    ],
)
def test_it_refuses_what_it_cannot_follow(change, says):
    assert says in MOVE["plain_pointers"].why_not(edited(SOURCES["sum"], *change))
