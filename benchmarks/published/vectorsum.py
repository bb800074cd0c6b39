import torch
import triton
import triton.language as tl


@triton.jit
def _partial_sums(x_ptr, sums_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(sums_ptr + tl.program_id(0), tl.sum(tl.load(x_ptr + at, at < n, 0.0).to(tl.float64)))


def custom_kernel(data):
    x, _ = data
    block = 1024
    sums = torch.empty(triton.cdiv(len(x), block), dtype=torch.float64, device=x.device)
    _partial_sums[(triton.cdiv(len(x), block),)](x, sums, len(x), BLOCK=block)
    return sums.sum().float()
