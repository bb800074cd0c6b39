"""A decode step as small kernels, nine launches for each layer. Activations stay in float32 between them."""

import torch
import triton
import triton.language as tl


@triton.jit
def rmsnorm_kernel(x_ptr, w_ptr, y_ptr, n, eps, BLOCK: tl.constexpr):
    seq = tl.program_id(0)
    i = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + seq * n + i, mask=i < n, other=0.0)
    w = tl.load(w_ptr + i, mask=i < n, other=0.0)
    tl.store(y_ptr + seq * n + i, x * tl.rsqrt(tl.sum(x * x) / n + eps) * w, mask=i < n)


@triton.jit
def gemv_kernel(w_ptr, x_ptr, y_ptr, n_out, n_in, ACCUMULATE: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr):
    seq = tl.program_id(1)
    r = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    y = tl.zeros([ROWS], dtype=tl.float32)
    for c0 in range(0, n_in, COLS):
        c = c0 + tl.arange(0, COLS)
        w = tl.load(w_ptr + r[:, None] * n_in + c[None, :], mask=(r[:, None] < n_out) & (c[None, :] < n_in), other=0.0)
        x = tl.load(x_ptr + seq * n_in + c, mask=c < n_in, other=0.0)
        y += tl.sum(w.to(tl.float32) * x[None, :], axis=1)
    if ACCUMULATE:
        y += tl.load(y_ptr + seq * n_out + r, mask=r < n_out, other=0.0)
    tl.store(y_ptr + seq * n_out + r, y, mask=r < n_out)


@triton.jit
def rope_append_kernel(qkv_ptr, k_ptr, v_ptr, pos_ptr, cos_ptr, sin_ptr, n_heads, n_kv, context, HALF: tl.constexpr):
    # One program for each head of q and k. A key's program also copies its value.
    head = tl.program_id(0)
    seq = tl.program_id(1)
    i = tl.arange(0, HALF)
    pos = tl.load(pos_ptr + seq)
    cos = tl.load(cos_ptr + pos * HALF + i)
    sin = tl.load(sin_ptr + pos * HALF + i)
    src = qkv_ptr + (seq * (n_heads + 2 * n_kv) + head) * 2 * HALF
    low = tl.load(src + i)
    high = tl.load(src + HALF + i)
    if head < n_heads:
        tl.store(src + i, low * cos - high * sin)
        tl.store(src + HALF + i, high * cos + low * sin)
    else:
        slot = ((seq * n_kv + head - n_heads) * context + pos) * 2 * HALF
        tl.store(k_ptr + slot + i, low * cos - high * sin)
        tl.store(k_ptr + slot + HALF + i, high * cos + low * sin)
        tl.store(v_ptr + slot + i, tl.load(src + n_kv * 2 * HALF + i))
        tl.store(v_ptr + slot + HALF + i, tl.load(src + n_kv * 2 * HALF + HALF + i))


@triton.jit
def attention_kernel(
    qkv_ptr, k_ptr, v_ptr, pos_ptr, y_ptr, n_heads, n_kv, context, scale, DIM: tl.constexpr, KEYS: tl.constexpr
):
    head = tl.program_id(0)
    seq = tl.program_id(1)
    d = tl.arange(0, DIM)
    length = tl.load(pos_ptr + seq).to(tl.int32) + 1
    q = tl.load(qkv_ptr + (seq * (n_heads + 2 * n_kv) + head) * DIM + d) * scale
    cache = (seq * n_kv + head // (n_heads // n_kv)) * context * DIM

    best = -float("inf")
    total = 0.0
    y = tl.zeros([DIM], dtype=tl.float32)
    for t0 in range(0, length, KEYS):
        t = t0 + tl.arange(0, KEYS)
        k = tl.load(k_ptr + cache + t[:, None] * DIM + d[None, :], mask=t[:, None] < length, other=0.0)
        v = tl.load(v_ptr + cache + t[:, None] * DIM + d[None, :], mask=t[:, None] < length, other=0.0)
        score = tl.where(t < length, tl.sum(k * q[None, :], axis=1), -float("inf"))
        new_best = tl.maximum(best, tl.max(score))
        p = tl.exp(score - new_best)
        shrink = tl.exp(best - new_best)
        total = total * shrink + tl.sum(p)
        y = y * shrink + tl.sum(p[:, None] * v, axis=0)
        best = new_best
    tl.store(y_ptr + (seq * n_heads + head) * DIM + d, y / total)


@triton.jit
def swiglu_kernel(gate_up_ptr, y_ptr, n, BLOCK: tl.constexpr):
    seq = tl.program_id(1)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(gate_up_ptr + seq * 2 * n + i, mask=i < n)
    up = tl.load(gate_up_ptr + seq * 2 * n + n + i, mask=i < n)
    tl.store(y_ptr + seq * n + i, gate * tl.sigmoid(gate) * up, mask=i < n)


def rmsnorm(x, weight, y):
    batch, n = x.shape
    rmsnorm_kernel[(batch,)](x, weight, y, n, 1e-5, BLOCK=triton.next_power_of_2(n))


def gemv(weight, x, y, accumulate=False):
    n_out, n_in = weight.shape
    rows = 16
    gemv_kernel[(triton.cdiv(n_out, rows), x.shape[0])](weight, x, y, n_out, n_in, accumulate, ROWS=rows, COLS=256)


def run(x, attention_norm, qkv, out, mlp_norm, gate_up, down, k_cache, v_cache, positions, cos, sin):
    for tensor in (attention_norm, qkv, out, mlp_norm, gate_up, down, k_cache, v_cache, positions, cos, sin):
        assert tensor.is_contiguous()
    layers, batch, n_kv, context, dim = k_cache.shape
    width, inner = down.shape[1:]
    n_heads = width // dim

    hidden = x.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    normed, attended = torch.empty_like(hidden), torch.empty_like(hidden)
    heads = hidden.new_empty(batch, qkv.shape[1])
    projected, activated = hidden.new_empty(batch, 2 * inner), hidden.new_empty(batch, inner)

    for layer in range(layers):
        keys, values = k_cache[layer], v_cache[layer]
        rmsnorm(hidden, attention_norm[layer], normed)
        gemv(qkv[layer], normed, heads)
        rope_append_kernel[(n_heads + n_kv, batch)](
            heads, keys, values, positions, cos, sin, n_heads, n_kv, context, HALF=dim // 2
        )
        attention_kernel[(n_heads, batch)](
            heads, keys, values, positions, attended, n_heads, n_kv, context, dim**-0.5, DIM=dim, KEYS=64
        )
        gemv(out[layer], attended, hidden, accumulate=True)
        rmsnorm(hidden, mlp_norm[layer], normed)
        gemv(gate_up[layer], normed, projected)
        swiglu_kernel[(triton.cdiv(inner, 1024), batch)](projected, activated, inner, BLOCK=1024)
        gemv(down[layer], activated, hidden, accumulate=True)
    return hidden.to(x.dtype)
