import torch
import triton
import triton.language as tl


@triton.jit
def rope_kernel(x_ptr, cos_ptr, sin_ptr, y_ptr, n_heads, half, BLOCK: tl.constexpr):
    # One program for each head of each token.
    head = tl.program_id(0)
    token = head // n_heads
    i = tl.arange(0, BLOCK)
    mask = i < half
    cos = tl.load(cos_ptr + token * half + i, mask=mask).to(tl.float32)
    sin = tl.load(sin_ptr + token * half + i, mask=mask).to(tl.float32)
    offsets = head * 2 * half + i
    first = tl.load(x_ptr + offsets, mask=mask).to(tl.float32)
    second = tl.load(x_ptr + offsets + half, mask=mask).to(tl.float32)
    tl.store(y_ptr + offsets, first * cos - second * sin, mask=mask)
    tl.store(y_ptr + offsets + half, second * cos + first * sin, mask=mask)


def run(x, cos, sin):
    x = x.contiguous()
    n_tokens, n_heads, dim = x.shape
    y = torch.empty_like(x)
    half = dim // 2
    rope_kernel[(n_tokens * n_heads,)](x, cos, sin, y, n_heads, half, BLOCK=triton.next_power_of_2(half))
    return y
