import torch
import triton
import triton.language as tl


@triton.jit
def layernorm_kernel(x_ptr, w_ptr, b_ptr, y_ptr, N, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    x_ptr += row * N
    y_ptr += row * N

    total = 0.0
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + cols, mask=cols < N, other=0.0).to(tl.float32)
        total += tl.sum(x, axis=0)
    mean = total / N

    # Centring first keeps the variance accurate when the mean is large.
    squares = 0.0
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + cols, mask=cols < N, other=0.0).to(tl.float32)
        centred = tl.where(cols < N, x - mean, 0.0)
        squares += tl.sum(centred * centred, axis=0)
    scale = tl.rsqrt(squares / N + eps)

    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + cols, mask=cols < N, other=0.0).to(tl.float32)
        w = tl.load(w_ptr + cols, mask=cols < N).to(tl.float32)
        b = tl.load(b_ptr + cols, mask=cols < N).to(tl.float32)
        tl.store(y_ptr + cols, (x - mean) * scale * w + b, mask=cols < N)


def run(x, w, b):
    x = x.contiguous()
    M, N = x.shape
    y = torch.empty_like(x)
    layernorm_kernel[(M,)](x, w, b, y, N, 1e-5, BLOCK=1024)
    return y
