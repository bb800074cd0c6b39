import torch
import triton
import triton.language as tl


@triton.jit
def concat_gelu_kernel(attn_ptr, mlp_ptr, out_ptr, attn_dim, mlp_dim, BLOCK: tl.constexpr):
    """One row of [attn | gelu(mlp)]."""
    row = tl.program_id(0)
    out_ptr += row * (attn_dim + mlp_dim)
    for start in range(0, attn_dim, BLOCK):
        col = start + tl.arange(0, BLOCK)
        tl.store(out_ptr + col, tl.load(attn_ptr + row * attn_dim + col, mask=col < attn_dim), mask=col < attn_dim)
    for start in range(0, mlp_dim, BLOCK):
        col = start + tl.arange(0, BLOCK)
        h = tl.load(mlp_ptr + row * mlp_dim + col, mask=col < mlp_dim).to(tl.float32)
        # 0.5 * (1 + tanh(u)) is sigmoid(2 u).
        activated = h * tl.sigmoid(1.5957691216057308 * (h + 0.044715 * h * h * h))
        tl.store(out_ptr + attn_dim + col, activated, mask=col < mlp_dim)


@triton.jit
def linear_kernel(
    in_ptr, w_ptr, bias_ptr, out_ptr, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    """out = in @ w.T + bias"""
    pid = tl.program_id(0)
    tiles_n = tl.cdiv(N, BLOCK_N)
    offs_m = (pid // tiles_n) * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_n = (pid % tiles_n) * BLOCK_N + tl.arange(0, BLOCK_N)
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for k in range(0, K, BLOCK_K):
        offs_k = k + tl.arange(0, BLOCK_K)
        in_k = offs_k[None, :] < K
        a = tl.load(in_ptr + offs_m[:, None] * K + offs_k[None, :], mask=(offs_m[:, None] < M) & in_k, other=0.0)
        w = tl.load(w_ptr + offs_n[:, None] * K + offs_k[None, :], mask=(offs_n[:, None] < N) & in_k, other=0.0)
        acc += tl.dot(a, tl.trans(w))
    acc += tl.load(bias_ptr + offs_n, mask=offs_n < N, other=0.0)[None, :]
    tl.store(out_ptr + offs_m[:, None] * N + offs_n[None, :], acc, mask=(offs_m[:, None] < M) & (offs_n[None, :] < N))


@triton.jit
def gate_residual_kernel(x_ptr, y_ptr, gate_ptr, out_ptr, tokens, dim, BLOCK: tl.constexpr):
    """out = x + gate * y"""
    row = tl.program_id(0)
    col = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * dim + col, mask=col < dim).to(tl.float32)
    y = tl.load(y_ptr + row * dim + col, mask=col < dim).to(tl.float32)
    gate = tl.load(gate_ptr + (row // tokens) * dim + col, mask=col < dim).to(tl.float32)
    tl.store(out_ptr + row * dim + col, x + gate * y, mask=col < dim)


def run(x, attended, mlp, weight, bias, gate):
    x, attended, mlp = x.contiguous(), attended.contiguous(), mlp.contiguous()
    weight, bias, gate = weight.contiguous(), bias.contiguous(), gate.contiguous()
    batch, tokens, dim = x.shape
    mlp_dim = mlp.shape[-1]
    rows = batch * tokens

    joined = torch.empty((rows, dim + mlp_dim), dtype=x.dtype, device=x.device)
    concat_gelu_kernel[(rows,)](attended, mlp, joined, dim, mlp_dim, BLOCK=1024)

    projected = torch.empty_like(x)
    BLOCK_M, BLOCK_N, BLOCK_K = 128, 64, 32
    grid = (triton.cdiv(rows, BLOCK_M) * triton.cdiv(dim, BLOCK_N),)
    linear_kernel[grid](joined, weight, bias, projected, rows, dim, dim + mlp_dim, BLOCK_M, BLOCK_N, BLOCK_K)

    out = torch.empty_like(x)
    gate_residual_kernel[(rows, triton.cdiv(dim, 1024))](x, projected, gate, out, tokens, dim, BLOCK=1024)
    return out
