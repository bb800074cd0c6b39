import torch
import triton
import triton.language as tl


@triton.jit
def swiglu_kernel(x_ptr, y_ptr, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = cols < width
    gate = tl.load(x_ptr + row * 2 * width + cols, mask=mask).to(tl.float32)
    up = tl.load(x_ptr + row * 2 * width + width + cols, mask=mask).to(tl.float32)
    tl.store(y_ptr + row * width + cols, gate * tl.sigmoid(gate) * up, mask=mask)


def run(x):
    x = x.contiguous()
    rows, width = x.shape[0], x.shape[1] // 2
    y = torch.empty(rows, width, dtype=x.dtype, device=x.device)
    grid = lambda meta: (rows, triton.cdiv(width, meta["BLOCK"]))  # noqa: E731
    swiglu_kernel[grid](x, y, width, BLOCK=1024)
    return y
