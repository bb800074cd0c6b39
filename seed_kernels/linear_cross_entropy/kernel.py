import torch
import triton
import triton.language as tl

IGNORE_INDEX = -100


@triton.jit
def matmul_kernel(a, b, c, M, N, K, sam, sak, sbk, sbn, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    n = tl.program_id(1) * BN + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for k0 in range(0, K, BK):
        k = k0 + tl.arange(0, BK)
        x = tl.load(a + m[:, None] * sam + k[None, :] * sak, mask=(m[:, None] < M) & (k[None, :] < K), other=0.0)
        y = tl.load(b + k[:, None] * sbk + n[None, :] * sbn, mask=(k[:, None] < K) & (n[None, :] < N), other=0.0)
        acc = tl.dot(x, y, acc)
    tl.store(c + m[:, None] * N + n[None, :], acc, mask=(m[:, None] < M) & (n[None, :] < N))


@triton.jit
def loss_and_grad_kernel(logits, labels, losses, grad, V, ignore_index, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    logits += row * V
    grad += row * V
    label = tl.load(labels + row)
    counts = label != ignore_index

    top = -float("inf")
    total = 0.0
    for v0 in range(0, V, BLOCK):
        v = v0 + tl.arange(0, BLOCK)
        z = tl.load(logits + v, mask=v < V, other=-float("inf"))
        new_top = tl.maximum(top, tl.max(z))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(z - new_top))
        top = new_top
    target = tl.load(logits + label, mask=counts, other=0.0)
    tl.store(losses + row, tl.where(counts, top - target + tl.log(total), 0.0))

    for v0 in range(0, V, BLOCK):
        v = v0 + tl.arange(0, BLOCK)
        p = tl.exp(tl.load(logits + v, mask=v < V, other=0.0) - top) / total
        tl.store(grad + v, tl.where(counts, tl.where(v == label, p - 1.0, p), 0.0), mask=v < V)


def matmul(a, b, dtype):
    M, K = a.shape
    N = b.shape[1]
    c = torch.empty((M, N), dtype=dtype, device=a.device)
    BM, BN = 64, 128
    grid = (triton.cdiv(M, BM), triton.cdiv(N, BN))
    matmul_kernel[grid](a, b, c, M, N, K, a.stride(0), a.stride(1), b.stride(0), b.stride(1), BM=BM, BN=BN, BK=64)
    return c


def run(x, weight, labels):
    logits = matmul(x, weight.t(), torch.float32)
    tokens, vocab = logits.shape
    losses = torch.empty(tokens, dtype=torch.float32, device=x.device)
    grad_logits = torch.empty_like(logits, dtype=x.dtype)
    loss_and_grad_kernel[(tokens,)](logits, labels.contiguous(), losses, grad_logits, vocab, IGNORE_INDEX, BLOCK=1024)
    return losses, matmul(grad_logits, weight, x.dtype), matmul(grad_logits.t(), x, weight.dtype)
