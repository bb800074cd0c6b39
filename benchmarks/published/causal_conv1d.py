import torch
import triton
import triton.language as tl


@triton.jit
def _convolve(x_ptr, w_ptr, bias_ptr, y_ptr, channels, length, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32) + tl.load(bias_ptr + row % channels)
    for tap in range(WIDTH):
        source = at - (WIDTH - 1) + tap
        x = tl.load(x_ptr + row * length + source, (source >= 0) & (source < length), 0.0)
        total += x * tl.load(w_ptr + row % channels * WIDTH + tap)
    tl.store(y_ptr + row * length + at, total, at < length)


def custom_kernel(data):
    x, weight, bias = data
    batch, channels, length = x.shape
    y = torch.empty_like(x)
    grid = (batch * channels, triton.cdiv(length, 128))
    _convolve[grid](x, weight, bias, y, channels, length, WIDTH=weight.shape[1], BLOCK=128)
    return y
