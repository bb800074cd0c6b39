import torch
import triton
import triton.language as tl


@triton.jit
def product(lhs, rhs, out, M, N, K, lm, lk, rk, rn, om, on, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr):
    pid = tl.program_id(axis=0)
    per_row = tl.cdiv(N, TN)
    i = pid // per_row
    j = pid % per_row
    wrapped_m = (i * TM + tl.arange(0, TM)) % M
    wrapped_n = (j * TN + tl.arange(0, TN)) % N
    depth = tl.arange(0, TK)
    left = lhs + (wrapped_m[:, None] * lm + depth[None, :] * lk)
    right = rhs + (depth[:, None] * rk + wrapped_n[None, :] * rn)
    total = tl.zeros((TM, TN), dtype=tl.float32)
    for step in range(0, tl.cdiv(K, TK)):
        a = tl.load(left, mask=depth[None, :] < K - step * TK, other=0.0)
        b = tl.load(right, mask=depth[:, None] < K - step * TK, other=0.0)
        total = total + tl.dot(a, b)
        left += TK * lk
        right += TK * rk
    m = i * TM + tl.arange(0, TM)
    n = j * TN + tl.arange(0, TN)
    tl.store(out + om * m[:, None] + on * n[None, :], total.to(tl.bfloat16), mask=(m[:, None] < M) & (n[None, :] < N))


def run(a, b):
    M, K = a.shape
    K, N = b.shape
    c = torch.empty((M, N), device=a.device, dtype=a.dtype)

    def grid(meta):
        down = triton.cdiv(M, meta["TM"])
        across = triton.cdiv(N, meta["TN"])
        return (down * across,)

    sa, sb, sc = a.stride(), b.stride(), c.stride()
    product[grid](a, b, c, M, N, K, sa[0], sa[1], sb[0], sb[1], sc[0], sc[1], TM=64, TN=64, TK=64)
    return c
