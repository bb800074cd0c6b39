import triton
import triton.language as tl


@triton.jit
def axpy_kernel(x_ptr, y_ptr, alpha, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n)
    y = tl.load(y_ptr + at, mask=at < n)
    tl.store(y_ptr + at, y + alpha * x, mask=at < n)


def run(x, y, alpha):
    axpy_kernel[(triton.cdiv(len(x), 1024),)](x, y, alpha, len(x), BLOCK=1024)
    return y
