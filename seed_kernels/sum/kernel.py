import torch
import triton
import triton.language as tl


@triton.jit
def sum_kernel(x_ptr, out_ptr, N, stride, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    total = 0.0
    offset = 0
    while offset < N:
        cols = offset + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * stride + cols, mask=cols < N, other=0.0)
        total += tl.sum(x.to(tl.float32), axis=0)
        offset += BLOCK
    tl.store(out_ptr + row, total)


def run(x):
    x = x.contiguous()
    M, N = x.shape
    out = torch.empty(M, dtype=x.dtype, device=x.device)
    sum_kernel[(M,)](x, out, N, x.stride(0), BLOCK=1024)
    return out
