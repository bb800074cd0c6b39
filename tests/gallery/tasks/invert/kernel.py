import torch
import triton
import triton.language as tl


@triton.jit
def invert_kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, 255 - tl.load(x_ptr + at, mask=at < n), mask=at < n)


def run(x):
    y = torch.empty_like(x)
    invert_kernel[(triton.cdiv(len(x), 4096),)](x, y, len(x), BLOCK=4096)
    return y
