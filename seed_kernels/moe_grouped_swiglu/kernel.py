import torch
import triton
import triton.language as tl


@triton.jit
def _grouped_gemm(
    a_ptr,
    w_ptr,
    c_ptr,
    offsets_ptr,
    num_experts,
    N,
    K,
    BLOCK_SIZE_M: tl.constexpr,
    BLOCK_SIZE_N: tl.constexpr,
    BLOCK_SIZE_K: tl.constexpr,
    EXPERTS_POW2: tl.constexpr,
):
    tile_m = tl.program_id(1)
    tile_n = tl.program_id(0)

    # Find the expert that owns this tile of rows.
    experts = tl.arange(0, EXPERTS_POW2)
    starts = tl.load(offsets_ptr + experts, mask=experts < num_experts, other=0)
    ends = tl.load(offsets_ptr + experts + 1, mask=experts < num_experts, other=0)
    tiles = tl.cdiv(ends - starts, BLOCK_SIZE_M)
    is_before = tl.cumsum(tiles, 0) <= tile_m
    expert = tl.sum(is_before.to(tl.int32))
    if expert >= num_experts:
        return
    local_tile = tile_m - tl.sum(tl.where(is_before, tiles, 0))
    row_end = tl.load(offsets_ptr + expert + 1)

    rm = tl.load(offsets_ptr + expert) + local_tile * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M)
    rn = tile_n * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)
    rk = tl.arange(0, BLOCK_SIZE_K)
    a_ptrs = a_ptr + rm[:, None] * K + rk[None, :]
    w_ptrs = w_ptr + expert.to(tl.int64) * N * K + rn[None, :] * K + rk[:, None]

    accumulator = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), dtype=tl.float32)
    for k in range(0, tl.cdiv(K, BLOCK_SIZE_K)):
        k_left = K - k * BLOCK_SIZE_K
        a = tl.load(a_ptrs, mask=(rm[:, None] < row_end) & (rk[None, :] < k_left), other=0.0)
        w = tl.load(w_ptrs, mask=(rn[None, :] < N) & (rk[:, None] < k_left), other=0.0)
        accumulator += tl.dot(a, w)
        a_ptrs += BLOCK_SIZE_K
        w_ptrs += BLOCK_SIZE_K

    c_mask = (rm[:, None] < row_end) & (rn[None, :] < N)
    tl.store(c_ptr + rm[:, None] * N + rn[None, :], accumulator.to(c_ptr.dtype.element_ty), mask=c_mask)


@triton.jit
def _silu_and_mul(in_ptr, out_ptr, width, BLOCK_SIZE: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    gate = tl.load(in_ptr + row * 2 * width + cols, mask=cols < width).to(tl.float32)
    up = tl.load(in_ptr + row * 2 * width + width + cols, mask=cols < width).to(tl.float32)
    tl.store(out_ptr + row * width + cols, gate * tl.sigmoid(gate) * up, mask=cols < width)


def run(x, weight, offsets):
    x, weight, offsets = x.contiguous(), weight.contiguous(), offsets.contiguous()
    M, K = x.shape
    E, N, _ = weight.shape
    gate_up = torch.empty((M, N), dtype=x.dtype, device=x.device)
    block_m, block_n = 64, 64
    # Each expert wastes at most one tile, so this many are enough without reading the offsets on the host.
    grid = (triton.cdiv(N, block_n), triton.cdiv(M, block_m) + E)
    _grouped_gemm[grid](
        x,
        weight,
        gate_up,
        offsets,
        E,
        N,
        K,
        BLOCK_SIZE_M=block_m,
        BLOCK_SIZE_N=block_n,
        BLOCK_SIZE_K=32,
        EXPERTS_POW2=triton.next_power_of_2(E),
    )
    width = N // 2
    out = torch.empty((M, width), dtype=x.dtype, device=x.device)
    _silu_and_mul[(M, triton.cdiv(width, 512))](gate_up, out, width, BLOCK_SIZE=512)
    return out
