import torch
import triton
import triton.language as tl


@triton.jit
def rotate(x, cos, sin, y, heads, HALF: tl.constexpr, PAD: tl.constexpr):
    t = tl.program_id(0)
    for h in range(heads):
        d = tl.arange(0, PAD)
        ok = d < HALF
        c = tl.load(cos + t * HALF + d, mask=ok).to(tl.float32)
        at = (t * heads + h) * 2 * HALF + d
        lo, hi = tl.load(x + at, mask=ok), tl.load(x + at + HALF, mask=ok)
        tl.store(y + at, lo * c - hi * tl.load(sin + t * HALF + d, mask=ok).to(tl.float32), mask=ok)
        tl.store(y + at + HALF, hi * c + lo * tl.load(sin + t * HALF + d, mask=ok).to(tl.float32), mask=ok)


def run(x, cos, sin):
    y = torch.empty_like(x)
    half = x.shape[2] // 2
    rotate[(x.shape[0],)](x, cos, sin, y, x.shape[1], half, triton.next_power_of_2(half), num_warps=1)
    return y
