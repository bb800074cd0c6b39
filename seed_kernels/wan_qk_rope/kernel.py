import torch
import triton
import triton.language as tl


@triton.jit
def rms_rope_3d(src, weight, cos_tab, sin_tab, dst, F, H, W, width, pairs, eps, BLOCK: tl.constexpr):
    tok = tl.program_id(0)
    src += tok * width
    dst += tok * width

    # pass 1: mean square over all heads
    sq = tl.zeros([BLOCK], tl.float32)
    for off in range(0, width, BLOCK):
        j = off + tl.arange(0, BLOCK)
        val = tl.load(src + j, mask=j < width, other=0.0).to(tl.float32)
        sq += val * val
    inv_rms = tl.rsqrt(tl.sum(sq) / width + eps)

    # pass 2: normalise and rotate
    f, h, w = tok // (H * W) % F, tok // W % H, tok % W
    third = pairs // 3
    for off in range(0, width // 2, BLOCK):
        j = off + tl.arange(0, BLOCK)
        live = j < width // 2
        pair = j % pairs
        pos = tl.where(pair >= pairs - third, w, tl.where(pair >= pairs - 2 * third, h, f))
        cos = tl.load(cos_tab + pos * pairs + pair, mask=live)
        sin = tl.load(sin_tab + pos * pairs + pair, mask=live)
        re = tl.load(src + 2 * j, mask=live).to(tl.float32) * inv_rms * tl.load(weight + 2 * j, mask=live)
        im = tl.load(src + 2 * j + 1, mask=live).to(tl.float32) * inv_rms * tl.load(weight + 2 * j + 1, mask=live)
        tl.store(dst + 2 * j, re * cos - im * sin, mask=live)
        tl.store(dst + 2 * j + 1, re * sin + im * cos, mask=live)


def norm_and_rotate(x, weight, cos, sin):
    x = x.contiguous()
    B, F, H, W, heads, dim = x.shape
    y = torch.empty_like(x)
    rms_rope_3d[(B * F * H * W,)](x, weight.contiguous(), cos, sin, y, F, H, W, heads * dim, dim // 2, 1e-6, BLOCK=512)
    return y


def run(q, k, q_weight, k_weight, cos, sin):
    cos, sin = cos.contiguous(), sin.contiguous()
    return norm_and_rotate(q, q_weight, cos, sin), norm_and_rotate(k, k_weight, cos, sin)
