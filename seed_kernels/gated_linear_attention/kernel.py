"""Chunked form, in two passes: the state at the start of every chunk, then all the outputs in parallel."""

import torch
import triton
import triton.language as tl


@triton.jit
def chunk_states(k, v, g, states, final, T, H, K: tl.constexpr, V: tl.constexpr, C: tl.constexpr, BV: tl.constexpr):
    i_v, i_bh = tl.program_id(0), tl.program_id(1)
    i_b, i_h = i_bh // H, i_bh % H
    o_k = tl.arange(0, K)
    o_v = i_v * BV + tl.arange(0, BV)
    m_v = o_v[None, :] < V
    n_chunks = tl.cdiv(T, C)

    b_s = tl.zeros([K, BV], dtype=tl.float32)
    for i_c in range(n_chunks):
        p_s = states + (i_bh * n_chunks + i_c).to(tl.int64) * K * V + o_k[:, None] * V + o_v[None, :]
        tl.store(p_s, b_s.to(states.dtype.element_ty), mask=m_v)
        o_t = i_c * C + tl.arange(0, C)
        o_row = (i_b * T + o_t) * H + i_h
        b_k = tl.load(k + o_row[None, :] * K + o_k[:, None], mask=o_t[None, :] < T, other=0.0)
        b_v = tl.load(v + o_row[:, None] * V + o_v[None, :], mask=(o_t[:, None] < T) & m_v, other=0.0)
        b_g = tl.load(g + o_row, mask=o_t < T, other=0.0)
        g_all = tl.sum(b_g, 0)
        b_v = (b_v * tl.exp(g_all - tl.cumsum(b_g, 0))[:, None]).to(b_k.dtype)
        b_s = b_s * tl.exp(g_all) + tl.dot(b_k, b_v)
    tl.store(final + i_bh * K * V + o_k[:, None] * V + o_v[None, :], b_s, mask=m_v)


@triton.jit
def chunk_outputs(
    q, k, v, g, states, o, scale, T, H, K: tl.constexpr, V: tl.constexpr, C: tl.constexpr, BV: tl.constexpr
):
    i_v, i_c, i_bh = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    i_b, i_h = i_bh // H, i_bh % H
    o_k = tl.arange(0, K)
    o_v = i_v * BV + tl.arange(0, BV)
    o_t = i_c * C + tl.arange(0, C)
    o_row = (i_b * T + o_t) * H + i_h
    m_t, m_v = o_t[:, None] < T, o_v[None, :] < V

    b_q = tl.load(q + o_row[:, None] * K + o_k[None, :], mask=m_t, other=0.0)
    b_k = tl.load(k + o_row[None, :] * K + o_k[:, None], mask=o_t[None, :] < T, other=0.0)
    b_v = tl.load(v + o_row[:, None] * V + o_v[None, :], mask=m_t & m_v, other=0.0)
    b_g = tl.cumsum(tl.load(g + o_row, mask=o_t < T, other=0.0), 0)
    p_s = states + (i_bh * tl.cdiv(T, C) + i_c).to(tl.int64) * K * V + o_k[:, None] * V + o_v[None, :]
    b_s = tl.load(p_s, mask=m_v, other=0.0)

    b_a = tl.where(o_t[:, None] >= o_t[None, :], tl.dot(b_q, b_k) * tl.exp(b_g[:, None] - b_g[None, :]), 0.0)
    b_o = tl.dot(b_q, b_s) * tl.exp(b_g)[:, None] + tl.dot(b_a.to(b_v.dtype), b_v)
    tl.store(o + o_row[:, None] * V + o_v[None, :], (b_o * scale).to(o.dtype.element_ty), mask=m_t & m_v)


def run(q, k, v, gate):
    q, k, v, gate = q.contiguous(), k.contiguous(), v.contiguous(), gate.contiguous()
    B, T, H, K = q.shape
    V = v.shape[-1]
    C, BV = 64, 64
    n_chunks, n_v = triton.cdiv(T, C), triton.cdiv(V, BV)
    states = q.new_empty(B, H, n_chunks, K, V)
    final = q.new_empty(B, H, K, V, dtype=torch.float32)
    o = torch.empty_like(v)
    chunk_states[(n_v, B * H)](k, v, gate, states, final, T, H, K=K, V=V, C=C, BV=BV)
    chunk_outputs[(n_v, n_chunks, B * H)](q, k, v, gate, states, o, K**-0.5, T, H, K=K, V=V, C=C, BV=BV)
    return o, final
