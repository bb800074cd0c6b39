import torch
import triton
import triton.language as tl


@triton.jit
def strided_rows(x_ptr, w_ptr, y_ptr, M, N, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    row = tl.program_id(0)
    while row < M:
        x = tl.load(x_ptr + row * N + cols, mask=cols < N, other=0.0).to(tl.float32)
        y = x / tl.sqrt(tl.sum(x * x) / N + 1e-6) * tl.load(w_ptr + cols, mask=cols < N)
        tl.store(y_ptr + row * N + cols, y, mask=cols < N)
        row += tl.num_programs(0)


def run(x, w):
    y = torch.empty_like(x)
    rows, width = x.shape
    strided_rows[(triton.cdiv(rows, 4),)](x, w, y, rows, width, triton.next_power_of_2(width), num_warps=16)
    return y
