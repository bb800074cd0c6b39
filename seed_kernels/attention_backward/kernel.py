import torch
import triton
import triton.language as tl


@triton.jit
def load_rows(ptr, rows, n, D: tl.constexpr):
    return tl.load(ptr + rows[:, None] * D + tl.arange(0, D)[None, :], mask=rows[:, None] < n, other=0.0)


@triton.jit
def store_rows(ptr, rows, n, tile, D: tl.constexpr):
    tl.store(ptr + rows[:, None] * D + tl.arange(0, D)[None, :], tile, mask=rows[:, None] < n)


@triton.jit
def fwd(q, k, v, do, o, lse, delta, n, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    bh = tl.program_id(1)
    base = bh * n * D
    i = tl.program_id(0) * BM + tl.arange(0, BM)
    qi = load_rows(q + base, i, n, D)
    m = tl.full([BM], float("-inf"), tl.float32)
    z = tl.zeros([BM], tl.float32)
    oi = tl.zeros([BM, D], tl.float32)
    for j0 in range(0, n, BN):
        j = j0 + tl.arange(0, BN)
        kj = load_rows(k + base, j, n, D)
        vj = load_rows(v + base, j, n, D)
        s = tl.where(j[None, :] < n, tl.dot(qi, tl.trans(kj)) * scale, float("-inf"))
        m2 = tl.maximum(m, tl.max(s, 1))
        p = tl.exp(s - m2[:, None])
        c = tl.exp(m - m2)
        z = z * c + tl.sum(p, 1)
        oi = oi * c[:, None] + tl.dot(p.to(vj.dtype), vj)
        m = m2
    oi = oi / z[:, None]
    store_rows(o + base, i, n, oi, D)
    # What the backward pass needs of each row: the softmax's normaliser, and sum(o * do).
    tl.store(lse + bh * n + i, m + tl.log(z), mask=i < n)
    tl.store(delta + bh * n + i, tl.sum(oi * load_rows(do + base, i, n, D), 1), mask=i < n)


@triton.jit
def bwd_dq(q, k, v, do, lse, delta, dq, n, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    bh = tl.program_id(1)
    base = bh * n * D
    i = tl.program_id(0) * BM + tl.arange(0, BM)
    qi = load_rows(q + base, i, n, D)
    doi = load_rows(do + base, i, n, D)
    li = tl.load(lse + bh * n + i, mask=i < n, other=0.0)
    di = tl.load(delta + bh * n + i, mask=i < n, other=0.0)
    dqi = tl.zeros([BM, D], tl.float32)
    for j0 in range(0, n, BN):
        j = j0 + tl.arange(0, BN)
        kj = load_rows(k + base, j, n, D)
        vj = load_rows(v + base, j, n, D)
        p = tl.where(j[None, :] < n, tl.exp(tl.dot(qi, tl.trans(kj)) * scale - li[:, None]), 0.0)
        ds = p * (tl.dot(doi, tl.trans(vj)) - di[:, None])
        dqi += tl.dot(ds.to(kj.dtype), kj)
    store_rows(dq + base, i, n, dqi * scale, D)


@triton.jit
def bwd_dkv(q, k, v, do, lse, delta, dk, dv, n, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    bh = tl.program_id(1)
    base = bh * n * D
    j = tl.program_id(0) * BN + tl.arange(0, BN)
    kj = load_rows(k + base, j, n, D)
    vj = load_rows(v + base, j, n, D)
    dkj = tl.zeros([BN, D], tl.float32)
    dvj = tl.zeros([BN, D], tl.float32)
    for i0 in range(0, n, BM):
        i = i0 + tl.arange(0, BM)
        qi = load_rows(q + base, i, n, D)
        doi = load_rows(do + base, i, n, D)
        li = tl.load(lse + bh * n + i, mask=i < n, other=0.0)
        di = tl.load(delta + bh * n + i, mask=i < n, other=0.0)
        # Everything here is transposed: keys down, queries across.
        p = tl.exp(tl.dot(kj, tl.trans(qi)) * scale - li[None, :])
        dvj += tl.dot(p.to(doi.dtype), doi)
        ds = p * (tl.dot(vj, tl.trans(doi)) - di[None, :])
        dkj += tl.dot(ds.to(qi.dtype), qi)
    store_rows(dk + base, j, n, dkj * scale, D)
    store_rows(dv + base, j, n, dvj, D)


def run(q, k, v, grad_out):
    q, k, v, do = q.contiguous(), k.contiguous(), v.contiguous(), grad_out.contiguous()
    b, h, n, d = q.shape
    o, dq, dk, dv = torch.empty_like(q), torch.empty_like(q), torch.empty_like(k), torch.empty_like(v)
    lse = torch.empty(b, h, n, dtype=torch.float32, device=q.device)
    delta = torch.empty_like(lse)
    scale = d**-0.5
    fwd[(triton.cdiv(n, 64), b * h)](q, k, v, do, o, lse, delta, n, scale, D=d, BM=64, BN=32)
    bwd_dq[(triton.cdiv(n, 64), b * h)](q, k, v, do, lse, delta, dq, n, scale, D=d, BM=64, BN=32)
    bwd_dkv[(triton.cdiv(n, 64), b * h)](q, k, v, do, lse, delta, dk, dv, n, scale, D=d, BM=32, BN=64)
    return o, dq, dk, dv
