import torch
import triton
import triton.language as tl

PARTS = tl.constexpr(2)


@triton.jit
def partial_products(a, b, c, M, N, K, TILE: tl.constexpr):
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    j = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    acc = tl.full((TILE, TILE), 0, tl.float32)
    for base in range(tl.program_id(2) * TILE, K, PARTS * TILE):
        k = base + tl.arange(0, TILE)
        left = tl.load(a + i * K + k[None, :], mask=(i < M) & (k[None, :] < K), other=0)
        right = tl.load(b + k[:, None] * N + j, mask=(k[:, None] < K) & (j < N), other=0)
        acc += tl.dot(left, right)
    tl.atomic_add(c + i * N + j, acc, mask=(i < M) & (j < N), sem="relaxed")


def run(a, b):
    M, N = a.size(0), b.size(1)
    wide = torch.zeros(M, N, device=a.device)
    partial_products[(triton.cdiv(M, 64), triton.cdiv(N, 64), PARTS.value)](a, b, wide, M, N, a.size(1), TILE=64)
    return wide.to(a.dtype)
