import math

import torch
import triton
import triton.language as tl


@triton.jit
def _prefill_fwd(
    Q,
    K,
    V,
    Out,
    sm_scale,
    stride_qb,
    stride_qt,
    stride_qh,
    stride_kb,
    stride_kt,
    stride_kh,
    seq_len,
    group_size,
    HEAD_DIM: tl.constexpr,
    BLOCK_Q: tl.constexpr,
    BLOCK_KV: tl.constexpr,
):
    pid_q = tl.program_id(0)
    head = tl.program_id(1)
    batch = tl.program_id(2)
    kv_head = head // group_size

    offs_q = pid_q * BLOCK_Q + tl.arange(0, BLOCK_Q)
    offs_kv = tl.arange(0, BLOCK_KV)
    offs_d = tl.arange(0, HEAD_DIM)
    q_offsets = batch * stride_qb + head * stride_qh + offs_q[:, None] * stride_qt + offs_d[None, :]
    kv_base = batch * stride_kb + kv_head * stride_kh
    k_ptrs = K + kv_base + offs_kv[None, :] * stride_kt + offs_d[:, None]
    v_ptrs = V + kv_base + offs_kv[:, None] * stride_kt + offs_d[None, :]
    q = tl.load(Q + q_offsets, mask=offs_q[:, None] < seq_len, other=0.0)

    m_i = tl.full((BLOCK_Q,), float("-inf"), tl.float32)
    l_i = tl.zeros((BLOCK_Q,), tl.float32)
    acc = tl.zeros((BLOCK_Q, HEAD_DIM), tl.float32)
    # Keys past the last query of this block are all masked.
    for start in range(0, tl.minimum((pid_q + 1) * BLOCK_Q, seq_len), BLOCK_KV):
        cols = start + offs_kv
        k = tl.load(k_ptrs, mask=cols[None, :] < seq_len, other=0.0)
        qk = tl.dot(q, k) * sm_scale
        qk = tl.where(offs_q[:, None] >= cols[None, :], qk, float("-inf"))
        m_new = tl.maximum(m_i, tl.max(qk, 1))
        alpha = tl.exp(m_i - m_new)
        p = tl.exp(qk - m_new[:, None])
        l_i = l_i * alpha + tl.sum(p, 1)
        v = tl.load(v_ptrs, mask=cols[:, None] < seq_len, other=0.0)
        acc = acc * alpha[:, None]
        acc += tl.dot(p.to(v.dtype), v)
        m_i = m_new
        k_ptrs += BLOCK_KV * stride_kt
        v_ptrs += BLOCK_KV * stride_kt

    acc = acc / l_i[:, None]
    tl.store(Out + q_offsets, acc.to(Out.dtype.element_ty), mask=offs_q[:, None] < seq_len)


def run(q, k, v):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    batch, seq_len, num_heads, head_dim = q.shape
    out = torch.empty_like(q)

    def grid(meta):
        return (triton.cdiv(seq_len, meta["BLOCK_Q"]), num_heads, batch)

    _prefill_fwd[grid](
        q,
        k,
        v,
        out,
        1.0 / math.sqrt(head_dim),
        q.stride(0),
        q.stride(1),
        q.stride(2),
        k.stride(0),
        k.stride(1),
        k.stride(2),
        seq_len,
        num_heads // k.shape[2],
        HEAD_DIM=head_dim,
        BLOCK_Q=64,
        BLOCK_KV=32,
        num_warps=4,
        num_stages=2,
    )
    return out
