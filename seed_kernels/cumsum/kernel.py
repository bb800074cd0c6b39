import torch
import triton
import triton.language as tl


@triton.jit
def cumsum_kernel(x_ptr, y_ptr, N, BLOCK: tl.constexpr):
    base = tl.program_id(0) * N
    carry = 0.0
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + base + cols, mask=cols < N, other=0.0)
        tl.store(y_ptr + base + cols, carry + tl.cumsum(x, axis=0), mask=cols < N)
        carry += tl.sum(x, axis=0)


def run(x):
    x = x.contiguous()
    M, N = x.shape
    y = torch.empty_like(x)
    cumsum_kernel[(M,)](x, y, N, BLOCK=1024)
    return y
