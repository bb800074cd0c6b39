import torch
import triton
import triton.language as tl


@triton.jit
def flash(Q, K, V, Out, Lse, sb, sh, st, heads, T, sm_scale, BQ: tl.constexpr, BK: tl.constexpr, DIM: tl.constexpr):
    bh = tl.program_id(0)
    shift = (bh // heads).to(tl.int64) * sb + (bh % heads).to(tl.int64) * sh
    tq = tl.program_id(1) * BQ + tl.arange(0, BQ)
    d = tl.arange(0, DIM)
    q = tl.load(Q + shift + tq[:, None] * st + d[None, :], mask=tq[:, None] < T, other=0.0)
    m = tl.zeros([BQ], dtype=tl.float32) - float("inf")
    denominator = tl.zeros([BQ], dtype=tl.float32)
    o = tl.zeros([BQ, DIM], dtype=tl.float32)
    for first in range(0, T, BK):
        tk = first + tl.arange(0, BK)
        kt = tl.load(K + shift + tk[None, :] * st + d[:, None], mask=tk[None, :] < T, other=0.0)
        s = sm_scale * tl.dot(q, kt)
        s += tl.where(tk[None, :] < T, 0, -1e30)
        m_next = tl.maximum(m, tl.max(s, 1))
        s -= m_next[:, None]
        p = tl.math.exp(s)
        decay = tl.math.exp(m - m_next)
        denominator = denominator * decay + tl.sum(p, 1)
        o *= decay[:, None]
        o += tl.dot(p.to(tl.bfloat16), tl.load(V + shift + tk[:, None] * st + d[None, :], tk[:, None] < T, 0.0))
        m = m_next
    lse = m + tl.log(denominator)
    tl.store(Lse + bh * T + tq, lse, mask=tq < T)
    o /= denominator[:, None]
    tl.store(Out + shift + tq[:, None] * st + d[None, :], o.to(tl.bfloat16), mask=tq[:, None] < T)


def run(q, k, v):
    batch, heads, tokens, dim = q.shape
    out, lse = torch.empty_like(q), torch.empty(batch * heads * tokens, device=q.device)
    sb, sh, st, _ = q.stride()
    grid = (batch * heads, (tokens + 63) // 64)
    flash[grid](q, k, v, out, lse, sb, sh, st, heads, tokens, dim**-0.5, 64, 64, dim)
    return out
