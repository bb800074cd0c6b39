import torch
import triton
import triton.language as tl


@triton.jit
def conv2d_kernel(
    x_ptr, w_ptr, y_ptr, n_pixels, H, W, C, F, BLOCK_P: tl.constexpr, BLOCK_F: tl.constexpr, BLOCK_C: tl.constexpr
):
    # An implicit matrix product: pixels by filters, summed over taps and channels.
    pixels = tl.program_id(0) * BLOCK_P + tl.arange(0, BLOCK_P)
    filters = tl.program_id(1) * BLOCK_F + tl.arange(0, BLOCK_F)
    h = pixels // W % H
    w = pixels % W

    acc = tl.zeros((BLOCK_P, BLOCK_F), dtype=tl.float32)
    for tap in range(9):
        dh = tap // 3 - 1
        dw = tap % 3 - 1
        inside = (pixels < n_pixels) & (h + dh >= 0) & (h + dh < H) & (w + dw >= 0) & (w + dw < W)
        for start in range(0, C, BLOCK_C):
            channels = start + tl.arange(0, BLOCK_C)
            x_at = x_ptr + (pixels + dh * W + dw)[:, None] * C + channels[None, :]
            w_at = w_ptr + filters[None, :] * 9 * C + tap * C + channels[:, None]
            x = tl.load(x_at, mask=inside[:, None] & (channels[None, :] < C), other=0.0)
            weights = tl.load(w_at, mask=(filters[None, :] < F) & (channels[:, None] < C), other=0.0)
            acc += tl.dot(x, weights)

    mask = (pixels[:, None] < n_pixels) & (filters[None, :] < F)
    tl.store(y_ptr + pixels[:, None] * F + filters[None, :], acc.to(y_ptr.dtype.element_ty), mask=mask)


def run(x, w):
    x, w = x.contiguous(), w.contiguous()
    B, H, W, C = x.shape
    F = w.shape[0]
    y = torch.empty(B, H, W, F, dtype=x.dtype, device=x.device)
    BLOCK_P, BLOCK_F, BLOCK_C = 64, 64, 32
    grid = (triton.cdiv(B * H * W, BLOCK_P), triton.cdiv(F, BLOCK_F))
    conv2d_kernel[grid](x, w, y, B * H * W, H, W, C, F, BLOCK_P, BLOCK_F, BLOCK_C)
    return y
