import triton
import triton.language as tl


@triton.jit
def _gray(rgb_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    red = tl.load(rgb_ptr + 3 * at, at < n)
    green = tl.load(rgb_ptr + 3 * at + 1, at < n)
    blue = tl.load(rgb_ptr + 3 * at + 2, at < n)
    tl.store(out_ptr + at, 0.2989 * red + 0.5870 * green + 0.1140 * blue, at < n)


def custom_kernel(data):
    rgb, out = data
    _gray[(triton.cdiv(out.numel(), 256),)](rgb, out, out.numel(), BLOCK=256)
    return out
