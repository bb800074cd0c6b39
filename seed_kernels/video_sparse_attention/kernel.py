import torch
import triton
import triton.language as tl

# Fixed by the layout of the index table.
SPARSE_BLOCK = tl.constexpr(64)


@triton.jit
def block_sparse_attn(q_ptr, k_ptr, v_ptr, idx_ptr, o_ptr, n_blocks, n_kept, softmax_scale, DIM: tl.constexpr):
    q_blk = tl.program_id(axis=0)
    bh = tl.program_id(axis=1)
    in_block = tl.arange(0, SPARSE_BLOCK)[:, None] * DIM + tl.arange(0, DIM)[None, :]
    first_blk = bh * n_blocks
    q = tl.load(q_ptr + (first_blk + q_blk) * SPARSE_BLOCK * DIM + in_block)
    idx_ptr += (first_blk + q_blk) * n_kept

    peak = tl.zeros([SPARSE_BLOCK], dtype=tl.float32) - float("inf")
    mass = tl.zeros([SPARSE_BLOCK], dtype=tl.float32)
    out = tl.zeros([SPARSE_BLOCK, DIM], dtype=tl.float32)
    for i in range(n_kept):
        kv_blk = first_blk + tl.load(idx_ptr + i)
        k = tl.load(k_ptr + kv_blk * SPARSE_BLOCK * DIM + in_block)
        v = tl.load(v_ptr + kv_blk * SPARSE_BLOCK * DIM + in_block)
        s = tl.dot(q, k.T) * softmax_scale
        new_peak = tl.maximum(peak, tl.max(s, axis=1))
        w = tl.exp(s - new_peak[:, None])
        decay = tl.exp(peak - new_peak)
        mass = mass * decay + tl.sum(w, axis=1)
        out = out * decay[:, None] + tl.dot(w.to(v.dtype), v)
        peak = new_peak
    tl.store(o_ptr + (first_blk + q_blk) * SPARSE_BLOCK * DIM + in_block, out / mass[:, None])


def run(q, k, v, chosen):
    q, k, v, chosen = q.contiguous(), k.contiguous(), v.contiguous(), chosen.contiguous()
    batch, heads, n_blocks, n_kept = chosen.shape
    dim = q.size(-1)
    o = torch.empty_like(q)
    block_sparse_attn[(n_blocks, batch * heads)](q, k, v, chosen, o, n_blocks, n_kept, dim**-0.5, DIM=dim)
    return o
