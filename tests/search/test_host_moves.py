"""Moves that follow a tensor from the host into the kernels, and exact products on tensor cores."""

import asyncio

import pytest
import torch

from benchmarks.common import import_file
from harness import load_task
from search.moves import MOVES
from tests.gallery.case import TASKS, edited
from tests.mutants import judge

MOVE = {move.name: move for move in MOVES}
DEVICES = [pytest.param("cpu", marks=pytest.mark.internals), pytest.param("cuda", marks=pytest.mark.gpu)]
HEAD = "import torch\nimport torch.nn as nn\nimport triton\nimport triton.language as tl\n\n\n"
LAYER = "nn.Conv2d(3, 5, 3)"
PROBLEM = f"""{HEAD}class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = {LAYER}

    def forward(self, x):
        y = self.conv(x)
        return y * y - y.amax((-2, -1), keepdim=True)


def get_inputs():
    return [torch.rand(2, 3, 9, 12)]


def get_init_inputs():
    return []
"""
MODEL = PROBLEM[len(HEAD) : PROBLEM.index("        y = self.conv")].replace("Model", "ModelNew")
ONE_KERNEL = f"""{HEAD}@triton.jit
def shift(y_ptr, out_ptr, n, TILE: tl.constexpr):
    \"\"\"One plane for each program.\"\"\"
    at = tl.arange(0, TILE)
    y_ptr += tl.program_id(0) * n
    # Padding must not win the maximum.
    y = tl.load(y_ptr + at, mask=at < n, other=-float("inf"))
    tl.store(out_ptr + tl.program_id(0) * n + at, y * y - tl.max(y), mask=at < n)


def shifted(y):
    y = y.contiguous()
    out, n = torch.empty_like(y), y.shape[-2] * y.shape[-1]
    shift[(y.numel() // n,)](y.view(-1), out, n, TILE=triton.next_power_of_2(n))
    return out


{MODEL}        return shifted(self.conv(x))
"""
TWO_KERNELS = f"""{HEAD}@triton.jit
def peak(Y, top, H, W, plane, row, BH: tl.constexpr = 4, BW: tl.constexpr = 16):
    rows, cols = tl.arange(0, BH), tl.arange(0, BW)
    first = tl.program_id(0) * plane + Y + rows * row
    at = first[:, None] + cols[None, :]
    best = tl.full((BH, BW), -float("inf"), tl.float32)
    for h in range(0, H, BH):
        best = tl.maximum(best, tl.load(at, (h + rows[:, None] < H) & (cols[None, :] < W), -float("inf")))
        at += BH * row
    tl.store(top + tl.program_id(0), tl.max(best))


@triton.jit
def lower(Y, top, out, n):
    at = tl.program_id(0)
    y = tl.load(Y + (at + 1) - 1)
    tl.store(out + at, y * y - tl.load(top + at // n))


{MODEL}        with torch.no_grad():
            x = self.conv(x)
            N, C, H, W = x.shape
            top, out = x.new_empty(N * C), torch.empty_like(x)
            peak[(N * C,)](x, top, H, W, x.stride(1), x.stride(2))
            lower[lambda meta: (N * C * H * W,)](top=top, Y=x, out=out, n=H * W)
        return out
"""
STRIDED = f"""{HEAD}@triton.jit
def product(a_ptr, b_ptr, c_ptr, M, N, K, sk, sn, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    ks = tl.arange(0, BK)
    b_ptrs = b_ptr + ks[:, None] * sk + cols[None, :] * sn
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        a = tl.load(a_ptr + rows[:, None] * K + k + ks[None, :], (rows[:, None] < M) & (k + ks[None, :] < K), 0.0)
        b = tl.load(b_ptrs, (k + ks[:, None] < K) & (cols[None, :] < N), 0.0)
        acc += tl.dot(a, b, allow_tf32=False)
        b_ptrs += BK * sk
    tl.store(c_ptr + rows[:, None] * N + cols[None, :], acc, (rows[:, None] < M) & (cols[None, :] < N))


def run(a, b):
    w = b.t().contiguous().clone()  # As a linear layer keeps it.
    w_t = w.t().contiguous()
    (M, K), N = a.shape, w_t.shape[1]
    c = a.new_empty(M, N)
    grid = (triton.cdiv(M, 32), triton.cdiv(N, 32))
    product[grid](a, w_t, c, M, N, K, w_t.stride(0), w_t.stride(1), BM=32, BN=32, BK=32)
    return c
"""
UNPACKED = edited(STRIDED, "w.t().c", "w.T.c", "w_t.stride(0), w_t.stride(1)", "sk, sn")
UNPACKED = edited(UNPACKED, "    grid =", "    sk, sn = w_t.stride()\n    grid =")
FUNCTIONAL = edited(ONE_KERNEL, "self.conv(x)", "nn.functional.conv2d(x, self.conv.weight, self.conv.bias)")
WALKING = edited(
    TWO_KERNELS,
    *("    for h in range(0, H, BH):", "    h = 0\n    while h < H:"),
    *("        at += BH * row", "        if H > BH:\n            at += BH * row\n        h += BH"),
)
STARRED = edited(STRIDED, "w.t().c", "torch.transpose(w, 0, 1).c", "w_t.stride(0), w_t.stride(1)", "*w_t.stride()")
SLICED = edited(
    STRIDED,
    "w_t = w.t().contiguous()",
    "wide = b.new_zeros(len(b), 2 * b.shape[1])\n    wide[:, ::2] = b\n    w_t = wide[:, ::2].contiguous()",
)
SOURCES = [ONE_KERNEL, TWO_KERNELS, STRIDED, UNPACKED, FUNCTIONAL, STARRED]


def moved(source, moves):
    for move in moves.split():
        source = MOVE[move].variants(source)[0]
    return source


def failures(task, sources, device):
    return [verdict.reason for verdict in asyncio.run(judge(load_task(task), sources, device)) if not verdict.ok]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_a_fused_bias_gives_the_same_result(tmp_path, device):
    (problem := tmp_path / "problem.py").write_text(PROBLEM)
    fused = [moved(ONE_KERNEL, "fuse_bias"), moved(TWO_KERNELS, "fuse_bias"), moved(TWO_KERNELS, "constexpr fuse_bias")]
    fused += [moved(FUNCTIONAL, "fuse_bias"), moved(WALKING, "fuse_bias")]
    assert [source.count("tl.load(conv_bias_ptr") for source in fused] == [1, 2, 2, 1, 2]
    assert "self.conv(" not in "".join(fused)
    assert failures(problem, [*fused, moved(fused[0], "rows")], device) == []
    assert failures(problem, [edited(fused[0], "// PLANE %", "%")], device)


@pytest.mark.parametrize(
    ("layer", "is_fused"),
    [
        ("nn.ConvTranspose2d(3, 5, 3, stride=2, output_padding=1)", True),
        ("nn.Conv2d(3, 6, 2, dilation=2, groups=3)", True),
        ("nn.Conv2d(3, 5, 3, bias=False)", False),
        ("nn.Conv2d(3, 5, 3, padding='same')", False),
        ("nn.Conv2d(3, 5, 3, padding=1, padding_mode='reflect')", False),
    ],
)
def test_the_bias_is_left_to_torch_where_the_guard_says_so(tmp_path, layer, is_fused):
    (path := tmp_path / "fused.py").write_text(moved(edited(ONE_KERNEL, LAYER, layer), "fuse_bias"))
    module, x = import_file(path), torch.rand(2, 3, 9, 12)
    conv = module.ModelNew().conv

    def is_pending(x):
        y, pending = module.without_bias(conv, x)
        if pending:
            y = y + pending[0][torch.arange(y.numel()) // pending[1] % len(pending[0])].view_as(y)
        torch.testing.assert_close(y, conv(x))
        return bool(pending)

    assert is_pending(x) == is_fused
    assert not is_pending(x[0])
    assert not is_pending(x.to(memory_format=torch.channels_last))
    conv.register_forward_hook(lambda _, __, y: y.relu())
    assert not is_pending(x)


def test_a_wrapper_still_serves_its_other_callers(tmp_path):
    (problem := tmp_path / "problem.py").write_text(PROBLEM)
    fused = moved(ONE_KERNEL, "fuse_bias")
    assert (
        failures(problem, [edited(fused, "shifted(convolved, conv_bias=conv_bias)", "shifted(self.conv(x))")], "cpu")
        == []
    )


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (("y.view(-1), out", "y.view(-1), y"), "does more with the tensor"),
        (("    return out", "    return out + y"), "does more with the tensor"),
        (("y = y.contiguous()", "y = y.contiguous(memory_format=torch.channels_last)"), "does more with the tensor"),
        (("y = y.contiguous()", "y = y.view(torch.int32)"), "does more with the tensor"),
        (("y = y.contiguous()", "y *= 2"), "does more with the tensor"),
        (("y = y.contiguous()", "print(lambda: y.sum())"), "does more with the tensor"),
        (("y = y.contiguous()", "if y.dim() == 3:\n        y = torch.ones(4, 4)"), "may be another tensor"),
        (("tl.store(out_ptr + tl.program_id(0) * n", "tl.store(y_ptr"), "than load from it"),
        (("y_ptr += ", "if n > 9:\n        y_ptr = out_ptr\n    y_ptr += "), "does not always point into"),
        (("    return out", "    shift[(1,)](out, out, 1, 1)\n    return out"), "also launched on other tensors"),
        (("return shifted(self.conv(x))", "return x if x.dim() > 4 else shifted(self.conv(x))"), "larger statement"),
        ((LAYER, "torch.ao.nn.qat.Conv2d(3, 5, 3)"), "no convolution of torch"),
        ((LAYER, f"{LAYER}\n        self.conv = nn.Sequential(self.conv, nn.ReLU())"), "no convolution of torch"),
    ],
)
def test_a_bias_stays_where_anything_else_could_see_it(change, says):
    assert says in MOVE["fuse_bias"].why_not(edited(ONE_KERNEL, *change))


@pytest.mark.parametrize("device", DEVICES)
def test_a_dropped_copy_and_a_split_product_give_the_same_result(device):
    dropped = [moved(STRIDED, "drop_copy"), moved(UNPACKED, "drop_copy")]
    assert dropped == [edited(STRIDED, "w.t().contiguous()", "w.t()"), edited(UNPACKED, "w.T.contiguous()", "w.T")]
    dropped += [moved(STARRED, "drop_copy"), moved(SLICED, "drop_copy")]
    assert "w_t = torch.transpose(w, 0, 1)\n" in dropped[2] and "w_t = wide[:, ::2]\n" in dropped[3]
    described = moved(dropped[0], "split_dot descriptors")
    assert "w_t.stride(0) == 1" in described
    assert failures(TASKS / "sgemm", [*dropped, moved(STRIDED, "split_dot"), described], device) == []


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (("cols[None, :] * sn", "cols[None, :]"), "by its strides alone"),
        (("b_ptrs += BK * sk", "b_ptrs += BK * N"), "by its strides alone"),
        (("w_t.stride(0), w_t.stride(1)", "N, w_t.stride(1)"), "by its strides alone"),
        (("c_ptr + rows[:, None] * N", "c_ptr + rows[:, None] * sk"), "for more than its addresses"),
        (("a.new_empty(M, N)", "a.new_empty(M, w_t.stride(0))"), "relies on the strides"),
        (("    grid =", "    assert w_t.is_contiguous()\n    grid ="), "relies on the layout"),
        (("(a, w_t, c,", "(a, w_t, w,"), "also gets the original"),
        (("    grid =", "    w.zero_()\n    grid ="), "may change it"),
    ],
)
def test_a_copy_stays_where_its_layout_matters(change, says):
    source = edited(STRIDED, "b.t().contiguous().clone()", "b", *change)
    assert says in MOVE["drop_copy"].why_not(source)


@pytest.mark.gpu
@pytest.mark.parametrize("depth", [32, 4096])
@pytest.mark.parametrize("draw", [torch.rand, torch.randn])
def test_a_split_product_is_as_accurate_as_an_ieee_one(tmp_path, depth, draw):
    torch.manual_seed(0)
    a, b, errors = draw(256, depth, device="cuda"), draw(depth, 256, device="cuda"), {}
    for name, source in {"ieee": STRIDED, "split": moved(STRIDED, "split_dot")}.items():
        (path := tmp_path / f"{name}.py").write_text(source)
        errors[name] = float((import_file(path).run(a, b) - a.double() @ b.double()).norm() / (a @ b).norm())
    print(errors)
    assert errors["split"] < max(errors["ieee"], torch.finfo(torch.float32).eps)
