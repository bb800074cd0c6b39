"""Launches that pass several tensors' strides by `*`."""

import ast

import pytest
import torch

from search.ir.kernel import kernels
from tests.calling import DEVICES, HEAD, MOVE, moved, results
from tests.gallery.case import edited

STARRED = f"""{HEAD}@triton.jit
def product(a, b, c, M, N, K, sam, sak, sbk, sbn, scm, scn, B: tl.constexpr):
    m = tl.program_id(0) * B + tl.arange(0, B)
    n = tl.program_id(1) * B + tl.arange(0, B)
    acc = tl.zeros((B, B), tl.float32)
    for start in range(0, K, B):
        k = start + tl.arange(0, B)
        left = tl.load(a + m[:, None] * sam + k[None, :] * sak, (m[:, None] < M) & (k[None, :] < K), 0.0)
        right = tl.load(b + k[:, None] * sbk + n[None, :] * sbn, (k[:, None] < K) & (n[None, :] < N), 0.0)
        acc += tl.dot(left, right)
    tl.store(c + m[:, None] * scm + n[None, :] * scn, acc.to(tl.float16), (m[:, None] < M) & (n[None, :] < N))


def run(a, w):
    b = w.t().contiguous()
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    product[(triton.cdiv(M, 64), triton.cdiv(N, 64))](a, b, c, M, N, K, *a.stride(), *b.stride(), *c.stride(), B=64)
    return c
"""
CALLS = """
def probe():
    a, w = torch.randint(4, (72, 96)).half(), torch.randint(4, (80, 96)).half()
    calls = [(a, w), (a.t().contiguous().t(), w), (a[:, ::2], w[:50, ::2])]
    return [(run(*call), call[0] @ call[1].t()) for call in calls]
"""


def written_out(source):
    for name in "abc":
        source = source.replace(f"*{name}.stride()", f"{name}.stride(0), {name}.stride(1)")
    return ast.unparse(ast.parse(source))


def sources_of(address_of_x, address_of_y, given):
    """What each of a kernel's five integers gets, such as `x0` for the first stride of x, or `?`."""
    kernel = f"def copy(p, q, s0, s1, s2, s3, s4):\n    tl.store(q + {address_of_y}, tl.load(p + {address_of_x}))"
    (launch,) = kernels(f"{HEAD}@triton.jit\n{kernel}\n\ndef run(x, y, z):\n    copy[(1,)](x, y, {given})\n")[
        0
    ].launches

    def shown(value):
        if value and value.op == "stride":
            return f"{value.inputs[0].data.name}{value.inputs[1].integer}"
        return value.op if value else "?"

    return " ".join(shown(launch.given(f"s{at}")) for at in range(5))


@pytest.mark.parametrize(
    ("x", "y", "given", "expected"),
    [
        ("s0 + s1 + s2", "s3 + s4", "*x.stride(), *y.stride()", "x0 x1 x2 y0 y1"),
        ("s0", "s1 + s2 + s3 + s4", "*x.stride(), *y.stride()", "x0 y0 y1 y2 y3"),
        ("s0 + s1", "s2 + s3 + s4", "*x.stride(), 7, *y.stride()", "x0 x1 constant y0 y1"),
        ("s1 + s2", "s3 + s4", "*x.shape, *x.stride(), *y.stride()", "? ? ? ? ?"),
        ("s0 + s1", "s1 + s3", "*x.stride(), *y.stride(), 7", "x0 x1 y0 y1 constant"),
        ("s0 + s1", "s3 + s4", "*x.stride(), *y.stride()", "? ? ? ? ?"),
        ("s3 + s4", "s0 + s1 + s2", "*x.stride(), *y.stride()", "? ? ? ? ?"),
        ("s0 + s1", "s2 + s3", "*x.stride(), *z.stride(), 7", "? ? ? ? constant"),
        ("s0 + s1", "s2 + s3", "*x.shape, *y.shape, 7", "? ? ? ? constant"),
    ],
)
def test_the_kernels_addresses_tell_the_stars_apart_or_leave_them_open(x, y, given, expected):
    assert sources_of(x, y, given) == expected


@pytest.mark.parametrize("move", ["descriptors", "drop_copy", "relayout", "specialize_warps"])
def test_a_move_does_the_same_as_where_the_strides_are_written_out(move):
    expected = [written_out(at) for at in MOVE[move].variants(written_out(STARRED))]
    assert expected and [written_out(at) for at in MOVE[move].variants(STARRED)] == expected


@pytest.mark.parametrize("device", DEVICES)
def test_the_results_stay_the_same_in_each_layout(device):
    sized = edited(STARRED, "a, b, c, M, N, K, *a", "a, b, c, *c.shape, K, *a")
    moves = ("descriptors", "drop_copy", "relayout", "relayout descriptors")
    sources = [moved(source, own) for source in (STARRED, sized) for own in moves]
    for calls in results(sources, CALLS, device):
        assert all(torch.equal(got, expected) for got, expected in calls)


@pytest.mark.slow
def test_ranks_that_were_wrongly_taken_for_equal_give_an_error_and_never_a_wrong_result():
    uneven = edited(
        STARRED,
        *("sam, sak, sbk, sbn, scm, scn,", "sbk, sbn, sam, sak, idle, scm,", "n[None, :] * scn", "n[None, :]"),
        *("*a.stride(), *b.stride(),", "b.stride(0), b.stride(1), *a.stride(),"),
        *("    b = w.t()", "    a = a[:, :, None]\n    b = w.t()", "(M, K), N", "(M, K, _), N"),
        *("c = a.new_empty(M, N)", "whole = a.new_empty(M, N)\n    c = whole[:, 0]", "return c", "return whole"),
    )
    assert kernels(uneven)[0].launches[0].given("scm").inputs[1].integer == 1
    script = f"{CALLS}\nwhole_probe = probe\n\ndef probe():\n    try:\n        return whole_probe()\n"
    script += "    except IndexError:\n        return []\n"
    moves = ("constexpr", "descriptors", "drop_copy", "relayout", "split_k", "persistent")
    seed, *others = results([uneven, *(at for move in moves for at in MOVE[move].variants(uneven))], script)
    assert seed and [] in others
    assert all(torch.equal(got, expected) for calls in (seed, *others) for got, expected in calls)
