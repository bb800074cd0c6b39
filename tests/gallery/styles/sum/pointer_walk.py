import torch
import triton
import triton.language as tl


@triton.autotune(
    configs=[
        triton.Config({"R": 4, "C": 512}, num_warps=4),
        triton.Config({"R": 1, "C": 4096}, num_warps=8, num_stages=2),
    ],
    key=["n"],
)
@triton.jit
def row_sums(src, dst, m, n, R: tl.constexpr, C: tl.constexpr):
    r = tl.program_id(0) * R + tl.arange(0, R)
    c = tl.arange(0, C)
    walk = src + r[:, None] * n + c[None, :]
    sums = tl.zeros([R], tl.float32)
    done = 0
    while n > done:
        chunk = tl.load(walk, mask=(r < m)[:, None] & (done + c < n)[None, :], other=0)
        sums += tl.sum(chunk.to(tl.float32), 1)
        walk += C
        done = done + C
    tl.store(dst + r, sums, mask=r < m)


def run(x):
    out = torch.empty(x.shape[0], dtype=x.dtype, device=x.device)
    row_sums[lambda META: (triton.cdiv(x.shape[0], META["R"]),)](x, out, x.shape[0], x.shape[1])
    return out
