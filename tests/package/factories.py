"""Kernels that a function makes anew for each launch, and another of the same name with another tile."""

import torch
import triton
import triton.language as tl

device = "cuda" if torch.cuda.is_available() else "cpu"


def pooled(x, is_mean):
    IS_MEAN = tl.constexpr(is_mean)

    @triton.jit
    def finished(total, n):
        return total / n if IS_MEAN else total

    @triton.jit
    def kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr = 16):
        total = tl.zeros([BLOCK], tl.float32)
        for start in range(0, n, BLOCK):
            at = start + tl.arange(0, BLOCK)
            total += tl.load(x_ptr + tl.program_id(0) * n + at, at < n, 0.0)
        tl.store(y_ptr + tl.program_id(0), finished(tl.sum(total), n))

    y = x.new_empty(len(x))
    kernel[(len(x),)](x, y, x.shape[1])
    return y


class Negation:
    @triton.jit
    def kernel(x_ptr, n, TILE: tl.constexpr):
        at = tl.program_id(0) * TILE + tl.arange(0, TILE)
        tl.store(x_ptr + at, -tl.load(x_ptr + at, at < n), at < n)


def step():
    x = torch.randn(4, 1000, device=device)
    torch.testing.assert_close(pooled(x, True), x.mean(1))
    torch.testing.assert_close(pooled(x, False), x.sum(1), atol=1e-4, rtol=1e-4)
    Negation.kernel[(triton.cdiv(x.numel(), 64),)](x, x.numel(), 64)


if __name__ == "__main__":
    step()
