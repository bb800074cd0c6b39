import torch
import triton
import triton.language as tl


@triton.jit
def topk_kernel(x_ptr, values_ptr, indices_ptr, N, K, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * N + cols, mask=cols < N, other=-float("inf"))
    # Take the largest, strike it out, and repeat.
    for i in range(K):
        value = tl.max(x, axis=0)
        index = tl.min(tl.where(x == value, cols, BLOCK), axis=0)
        tl.store(values_ptr + row * K + i, value)
        tl.store(indices_ptr + row * K + i, index)
        x = tl.where(cols == index, -float("inf"), x)


def run(x, k):
    x = x.contiguous()
    M, N = x.shape
    values = torch.empty(M, k, dtype=x.dtype, device=x.device)
    indices = torch.empty(M, k, dtype=torch.int64, device=x.device)
    BLOCK = triton.next_power_of_2(N)
    topk_kernel[(M,)](x, values, indices, N, k, BLOCK=BLOCK, num_warps=16 if BLOCK > 4096 else 4)
    return values, indices
