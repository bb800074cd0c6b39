"""Launches that the host depends on, or that cannot be repeated elsewhere."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from .maths import autotune

TILES = [triton.Config({"BLOCK": 32}, num_warps=8), triton.Config({"BLOCK": 64}, num_warps=2)]


@triton.jit
def _experts(x_ptr, w_ptr, y_ptr, expert_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    block, part = tl.program_id(0) // tl.cdiv(N, BN), tl.program_id(0) % tl.cdiv(N, BN)
    rows, columns = block * BM + tl.arange(0, BM), part * BN + tl.arange(0, BN)
    w_ptr += tl.load(expert_ptr + block) * K * N
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        inner = start + tl.arange(0, BK)
        x = tl.load(x_ptr + rows[:, None] * K + inner[None, :], (rows[:, None] < M) & (inner[None, :] < K), 0.0)
        w = tl.load(w_ptr + inner[:, None] * N + columns[None, :], (inner[:, None] < K) & (columns[None, :] < N), 0.0)
        total += tl.dot(x, w, input_precision="ieee")
    tl.store(y_ptr + rows[:, None] * N + columns[None, :], total, (rows[:, None] < M) & (columns[None, :] < N))


def experts(x, w):
    (M, K), N, config = x.shape, w.shape[2], {"BM": 16, "BN": 16, "BK": 16}
    y, chosen = x.new_empty(M, N), torch.arange(triton.cdiv(M, 16), device=x.device) % len(w)
    grid = lambda meta: (triton.cdiv(M, meta["BM"]) * triton.cdiv(N, meta["BN"]),)  # noqa: E731
    _experts[grid](x, w, y, chosen, M, N, K, **config)
    return y


@triton.jit
def _double(x_ptr, stride, rows, width, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, WIDTH)[None, :]
    at, mask = x_ptr + row * stride + column, (row < rows) & (column < width)
    tl.store(at, 2 * tl.load(at, mask), mask)


def double_(x):
    _double[(triton.cdiv(len(x), 8),)](x, x.stride(0), *x.shape, 8, triton.next_power_of_2(x.shape[1]))


@autotune(TILES, key=[])
@triton.jit
def _partial_sums(x_ptr, sums_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(sums_ptr + tl.program_id(0), tl.sum(tl.load(x_ptr + at, at < n, 0.0)))


def total(x):
    sums = x.new_empty(triton.cdiv(len(x), 32))
    _partial_sums[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, sums, len(x))
    return sums[: triton.cdiv(len(x), _partial_sums.best_config.kwargs["BLOCK"])].sum()


@triton.jit
def _halved(x):
    return x / 2


@triton.jit
def _mapped(source, outputs, FUNCTION: tl.constexpr, DTYPE: tl.constexpr):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(outputs[0] + at, FUNCTION(source.load([0, 0])).to(DTYPE) + outputs[1])


def mapped(x):
    y = torch.empty_like(x)
    _mapped[(1,)](TensorDescriptor.from_tensor(x, [16, 16]), (y, 3), _halved, tl.float32)
    return y


@triton.jit
def _by_address(table_ptr):
    tl.store(tl.load(table_ptr).to(tl.pointer_type(tl.float32)), 7.0)


def by_address(x):
    _by_address[(1,)](torch.tensor([x.data_ptr()], device=x.device))


@triton.autotune([triton.Config({}, pre_hook=lambda args: args["x_ptr"].zero_())], key=[])
@triton.jit
def _hooked(x_ptr):
    tl.atomic_add(x_ptr, 1.0)


def hooked(x):
    _hooked[(1,)](x)


@triton.jit
def _kept(x_ptr):
    tl.store(x_ptr, 1.0)


def kept(x):
    compiled = _kept[(1,)](x)
    return compiled
