import triton
from triton import language as tl


@triton.jit
def dequantize(nibbles, scale, zero):
    return ((nibbles.to(tl.float32) - zero.to(tl.float32)) * scale.to(tl.float32)).to(scale.dtype)


@triton.jit
def int4_matmul(
    x_ptr,
    qweight_ptr,
    scales_ptr,
    zeros_ptr,
    y_ptr,
    m,
    n,
    k,
    group_size: tl.constexpr,
    block_m: tl.constexpr,
    block_n: tl.constexpr,
    block_bytes: tl.constexpr,
):
    ms = tl.program_id(1) * block_m + tl.arange(0, block_m)
    ns = tl.program_id(0) * block_n + tl.arange(0, block_n)
    row_bytes = k // 2
    groups = k // group_size

    y = tl.zeros((block_m, block_n), dtype=tl.float32)
    for first in range(0, row_bytes, block_bytes):
        bs = first + tl.arange(0, block_bytes)
        w_mask = (bs[:, None] < row_bytes) & (ns[None, :] < n)
        packed = tl.load(qweight_ptr + ns[None, :] * row_bytes + bs[:, None], mask=w_mask, other=0)
        group = ns[None, :] * groups + 2 * bs[:, None] // group_size
        scale = tl.load(scales_ptr + group, mask=w_mask, other=0.0)
        zero = tl.load(zeros_ptr + group, mask=w_mask, other=0)

        # A byte holds two neighbouring weights, so x is read as its even and its odd columns.
        x_mask = (ms[:, None] < m) & (bs[None, :] < row_bytes)
        x_even = tl.load(x_ptr + ms[:, None] * k + 2 * bs[None, :], mask=x_mask, other=0.0)
        x_odd = tl.load(x_ptr + ms[:, None] * k + 2 * bs[None, :] + 1, mask=x_mask, other=0.0)
        y += tl.dot(x_even, dequantize(packed & 0xF, scale, zero))
        y += tl.dot(x_odd, dequantize(packed >> 4, scale, zero))

    tl.store(y_ptr + ms[:, None] * n + ns[None, :], y, mask=(ms[:, None] < m) & (ns[None, :] < n))


def run(x, codes, scales, zeros):
    x, codes, scales, zeros = x.contiguous(), codes.contiguous(), scales.contiguous(), zeros.contiguous()
    (m, k), n = x.shape, codes.shape[0]
    y = x.new_empty((m, n))
    block_m, block_n = 16, 64
    grid = (triton.cdiv(n, block_n), triton.cdiv(m, block_m))
    int4_matmul[grid](x, codes, scales, zeros, y, m, n, k, k // scales.shape[1], block_m, block_n, block_bytes=32)
    return y
