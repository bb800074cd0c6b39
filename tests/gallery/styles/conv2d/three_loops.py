import triton
import triton.language as tl


@triton.jit
def conv_nhwc(inp, weight, out, total, H, W, C, F, s_f, s_r, s_s, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(1) * BM + tl.arange(0, BM)
    n = tl.program_id(0) * BN + tl.arange(0, BN)
    image, y, x = m // (H * W), m // W % H, m % W
    acc = tl.zeros([BM, BN], tl.float32)
    for r in range(3):
        iy = y + r - 1
        # Columns of the window.
        for s in range(3):
            ix = x + s - 1
            valid = (m < total) & (iy >= 0) & (iy < H) & (ix >= 0) & (ix < W)
            pixel = ((image * H + iy) * W + ix) * C
            for kb in range(tl.cdiv(C, BK)):
                k = kb * BK + tl.arange(0, BK)
                a = tl.load(inp + pixel[:, None] + k[None, :], valid[:, None] & (k < C)[None, :], 0.0)
                at = weight + n[:, None] * s_f + r * s_r + s * s_s + k[None, :]
                b = tl.load(at, (n[:, None] < F) & (k[None, :] < C), 0.0)
                acc = tl.dot(a, tl.trans(b), acc)
    tl.store(out + m[:, None] * F + n[None, :], acc.to(out.dtype.element_ty), (m[:, None] < total) & (n[None, :] < F))


def run(x, w):
    x, w = x.contiguous(), w.contiguous()
    (B, H, W, C), F = x.shape, w.shape[0]
    out = x.new_empty(B, H, W, F)
    grid = (triton.cdiv(F, 32), triton.cdiv(B * H * W, 64))
    conv_nhwc[grid](x, w, out, B * H * W, H, W, C, F, w.stride(0), w.stride(1), w.stride(2), BM=64, BN=32, BK=32)
    return out
