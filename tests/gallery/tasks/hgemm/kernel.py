import triton
import triton.language as tl


@triton.jit
def gemm(A, B, C, M, N, K, sam, sak, sbk, sbn, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr):
    across = tl.cdiv(N, TN)
    m = (tl.program_id(0) // across) * TM + tl.arange(0, TM)
    n = (tl.program_id(0) % across) * TN + tl.arange(0, TN)
    k = tl.arange(0, TK)
    A += (m % M)[:, None] * sam + k[None, :] * sak
    B += k[:, None] * sbk + (n % N)[None, :] * sbn
    total = tl.zeros((TM, TN), tl.float32)
    for step in range(tl.cdiv(K, TK)):
        left = K - step * TK
        total = tl.dot(tl.load(A, k[None, :] < left, 0.0), tl.load(B, k[:, None] < left, 0.0), total)
        A += TK * sak
        B += TK * sbk
    tl.store(C + m[:, None] * N + n[None, :], total.to(C.dtype.element_ty), (m[:, None] < M) & (n[None, :] < N))


def run(a, b):
    c = a.new_empty((a.shape[0], b.shape[1]))
    tiles = dict(TM=64, TN=64, TK=64, num_stages=3)  # noqa: C408

    def grid(meta):
        return (triton.cdiv(c.shape[0], meta["TM"]) * triton.cdiv(c.shape[1], meta["TN"]),)

    gemm[grid](a, b, c, *c.shape, a.shape[1], *a.stride(), *b.stride(), **tiles)
    return c
