import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

_scratch = {}


@triton.jit
def moments(x_ptr, stats_ptr, N, STEP: tl.constexpr):
    x_ptr += tl.program_id(0) * N
    first = tl.load(x_ptr).to(tl.float32)
    total = tl.zeros([STEP], tl.float32)
    squares = tl.zeros([STEP], tl.float32)
    for start in range(0, N, STEP):
        cols = start + tl.arange(0, STEP)
        shifted = tl.where(cols < N, tl.load(x_ptr + cols, mask=cols < N).to(tl.float32) - first, 0.0)
        total += shifted
        squares += shifted * shifted
    mean = tl.sum(total) / N
    tl.store(stats_ptr + 2 * tl.program_id(0), first + mean)
    tl.store(stats_ptr + 2 * tl.program_id(0) + 1, libdevice.rsqrt(tl.sum(squares) / N - mean * mean + 1e-5))


@triton.jit
def normalise(x_ptr, stats_ptr, g_ptr, b_ptr, y_ptr, N, STEP: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.program_id(1) * STEP + tl.arange(0, STEP)
    x = tl.load(x_ptr + row * N + cols, mask=cols < N)
    y = (x - tl.load(stats_ptr + 2 * row)) * tl.load(stats_ptr + 2 * row + 1)
    y = y * tl.load(g_ptr + cols, mask=cols < N) + tl.load(b_ptr + cols, mask=cols < N)
    tl.store(y_ptr + row * N + cols, y, mask=cols < N)


def run(x, gain, bias):
    M, N = x.shape
    if M not in _scratch:
        _scratch[M] = torch.empty(M, 2, device=x.device)
    y = torch.empty_like(x)
    grid = (M,)
    moments[grid](x, _scratch[M], N, STEP=1024)
    grid = (M, triton.cdiv(N, 1024))
    normalise[grid](x, _scratch[M], gain, bias, y, N, STEP=1024)
    return y
