import triton
import triton.language as tl


@triton.jit
def _count(x_ptr, counts_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x_ptr + at, at < n, 0).to(tl.int32)
    bins = tl.arange(0, 256)
    # The lanes past the end were counted as zeros.
    counts = tl.histogram(values, 256) - tl.where(bins == 0, tl.sum((at >= n).to(tl.int32)), 0)
    tl.atomic_add(counts_ptr + bins, counts.to(tl.int64))


def custom_kernel(data):
    x, counts = data
    counts.zero_()
    _count[(triton.cdiv(len(x), 1024),)](x, counts, len(x), BLOCK=1024)
    return counts
