import torch
import triton
import triton.language as tl

from . import maths
from .maths import autotune

TILES = [triton.Config({"BLOCK": block}, num_warps=4) for block in (64, 256)]


@triton.heuristics({"HAS_BIAS": lambda args: args["bias_ptr"] is not None})
@autotune(TILES, key=["n"])
@triton.heuristics({"IS_WIDE": lambda args: args["BLOCK"] > 100})
@triton.jit
def _forward(x_ptr, bias_ptr, y_ptr, n, BLOCK: tl.constexpr, HAS_BIAS: tl.constexpr, IS_WIDE: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, at < n)  # The author's own comment.
    if HAS_BIAS:
        x += tl.load(bias_ptr)
    tl.store(y_ptr + at, maths.squashed(x), at < n)


@autotune(TILES, key=[])
@triton.jit
def _backward(y_ptr, dy_ptr, dx_ptr, total_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    y = tl.load(y_ptr + at, at < n, 0.0)
    dx = tl.load(dy_ptr + at, at < n, 0.0) * y * (1 - y / maths.GAIN)
    tl.store(dx_ptr + at, dx, at < n)
    tl.atomic_add(total_ptr, tl.sum(dx))


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bias):
        y = torch.empty_like(x)
        _forward[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, bias, y, x.numel())
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,), dy = ctx.saved_tensors, dy.contiguous().clone()
        total = y.new_zeros(1)
        _backward[lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),)](y, dy, dy, total, y.numel())
        return dy, total


def gate(x, bias):
    return Gate.apply(x, bias)
