import torch
import triton
import triton.language as tl


@triton.jit
def layernorm_kernel(x_ptr, g_ptr, b_ptr, y_ptr, N, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    at, mask = tl.program_id(0) * N + cols, cols < N
    x = tl.load(x_ptr + at, mask=mask, other=0.0).to(tl.float32)
    centred = tl.where(mask, x - tl.sum(x) / N, 0.0)
    variance = tl.sum(centred * centred) / N
    y = centred / tl.sqrt(variance + 1e-5) * tl.load(g_ptr + cols, mask=mask) + tl.load(b_ptr + cols, mask=mask)
    tl.store(y_ptr + at, y, mask=mask)


def run(x, gain, bias):
    y = torch.empty_like(x)
    layernorm_kernel[(x.shape[0],)](x, gain, bias, y, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return y
