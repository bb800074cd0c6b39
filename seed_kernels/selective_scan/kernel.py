import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def softplus(x):
    return tl.where(x > 20.0, x, libdevice.log1p(tl.exp(x)))


@triton.jit
def ssm_scan_kernel(
    u_ptr, dt_ptr, A_ptr, B_ptr, C_ptr, D_ptr, y_ptr, seqlen, dim, DSTATE: tl.constexpr, BLOCK_DIM: tl.constexpr
):
    batch = tl.program_id(1)
    d = tl.program_id(0) * BLOCK_DIM + tl.arange(0, BLOCK_DIM)
    n = tl.arange(0, DSTATE)
    in_range = d < dim

    A = tl.load(A_ptr + d[:, None] * DSTATE + n[None, :], mask=in_range[:, None], other=0.0)
    D = tl.load(D_ptr + d, mask=in_range, other=0.0)
    h = tl.zeros((BLOCK_DIM, DSTATE), dtype=tl.float32)

    t = 0
    while t < seqlen:
        pos = batch * seqlen + t
        u = tl.load(u_ptr + pos * dim + d, mask=in_range, other=0.0).to(tl.float32)
        dt = softplus(tl.load(dt_ptr + pos * dim + d, mask=in_range, other=0.0).to(tl.float32))
        B = tl.load(B_ptr + pos * DSTATE + n).to(tl.float32)
        C = tl.load(C_ptr + pos * DSTATE + n).to(tl.float32)
        h = h * tl.exp(dt[:, None] * A) + (dt * u)[:, None] * B[None, :]
        y = tl.sum(h * C[None, :], axis=1) + D * u
        tl.store(y_ptr + pos * dim + d, y.to(y_ptr.dtype.element_ty), mask=in_range)
        t += 1


def run(u, delta, a, b, c, d):
    u, delta, a, b, c, d = (t.contiguous() for t in (u, delta, a, b, c, d))
    batch, seqlen, dim = u.shape
    y = torch.empty_like(u)
    BLOCK_DIM = 32
    ssm_scan_kernel[(triton.cdiv(dim, BLOCK_DIM), batch)](
        u, delta, a, b, c, d, y, seqlen, dim, DSTATE=a.shape[1], BLOCK_DIM=BLOCK_DIM
    )
    return y
