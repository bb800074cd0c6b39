import torch
import triton
import triton.language as tl


@triton.jit
def avg_pool_kernel(x_ptr, y_ptr, n_outputs, H, W, OH, OW, window, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = index < n_outputs
    ow = index % OW
    oh = index // OW % OH
    plane = index // (OW * OH)
    corner = x_ptr + plane * H * W + oh * window * W + ow * window

    total = tl.zeros([BLOCK], dtype=tl.float32)
    for i in range(window):
        for j in range(window):
            total += tl.load(corner + i * W + j, mask=mask, other=0.0)
    tl.store(y_ptr + index, total / (window * window), mask=mask)


def run(x, window):
    x = x.contiguous()
    B, C, H, W = x.shape
    OH, OW = H // window, W // window
    y = torch.empty(B, C, OH, OW, dtype=x.dtype, device=x.device)
    n_outputs = y.numel()
    avg_pool_kernel[(triton.cdiv(n_outputs, 256),)](x, y, n_outputs, H, W, OH, OW, window, BLOCK=256)
    return y
