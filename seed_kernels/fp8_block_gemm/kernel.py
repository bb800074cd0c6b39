import torch
import triton
import triton.language as tl

QUANT_BLOCK = 128


@triton.autotune(
    configs=[
        triton.Config({"TILE_M": 64, "TILE_N": 64}, num_warps=4, num_stages=3),
        triton.Config({"TILE_M": 64, "TILE_N": 128}, num_warps=4, num_stages=3),
    ],
    key=["N", "K"],
)
@triton.jit
def blockwise_fp8_mm(A, SA, B, SB, C, M, N, K, QB: tl.constexpr, TILE_M: tl.constexpr, TILE_N: tl.constexpr):
    """C = (A * SA) @ (B * SB).T, one quantisation block of K at a time."""
    rows = tl.program_id(0) * TILE_M + tl.arange(0, TILE_M)
    cols = tl.program_id(1) * TILE_N + tl.arange(0, TILE_N)
    num_kb = tl.cdiv(K, QB)

    total = tl.zeros((TILE_M, TILE_N), dtype=tl.float32)
    for kb in range(num_kb):
        ks = kb * QB + tl.arange(0, QB)
        a = tl.load(A + rows[:, None] * K + ks[None, :], mask=(rows[:, None] < M) & (ks[None, :] < K), other=0.0)
        b = tl.load(B + cols[None, :] * K + ks[:, None], mask=(cols[None, :] < N) & (ks[:, None] < K), other=0.0)
        sa = tl.load(SA + rows * num_kb + kb, mask=rows < M, other=0.0)
        sb = tl.load(SB + (cols // QB) * num_kb + kb, mask=cols < N, other=0.0)
        total += tl.dot(a, b) * sa[:, None] * sb[None, :]

    tl.store(C + rows[:, None] * N + cols[None, :], total.to(tl.bfloat16), (rows[:, None] < M) & (cols[None, :] < N))


def run(a, a_scale, b, b_scale):
    a, a_scale, b, b_scale = a.contiguous(), a_scale.contiguous(), b.contiguous(), b_scale.contiguous()
    M, K = a.shape
    N = b.shape[0]
    c = torch.empty(M, N, dtype=torch.bfloat16, device=a.device)
    blockwise_fp8_mm[lambda meta: (triton.cdiv(M, meta["TILE_M"]), triton.cdiv(N, meta["TILE_N"]))](
        a, a_scale, b, b_scale, c, M, N, K, QB=QUANT_BLOCK
    )
    return c
