"""One token of each sequence goes through every layer: RMSNorm, attention with RoPE, RMSNorm and a SwiGLU MLP.

Each weight holds all the layers, along its first axis. `qkv` has the queries' rows, the keys' and then the values',
and `gate_up` those of the gate first. The caches are [layers, batch, kv_heads, context, dim]. A token's key and value
are written at its position, and it attends to every position up to its own. RoPE pairs the two halves of a head.
"""

import torch
from torch.nn import functional

# Batch, layers, width, MLP width, heads, key heads and context: all of Llama 3.2 1B, and four layers of Llama 3 8B.
GRADER_SHAPES = [(1, 16, 2048, 8192, 32, 8, 1024), (1, 4, 4096, 14336, 32, 8, 2048)]
CHECK_SHAPES = [(1, 1, 16, 8, 1, 1, 1), (2, 1, 32, 20, 2, 2, 5), (1, 2, 64, 72, 4, 2, 70)]


def make_inputs(shape, dtype, device):
    batch, layers, width, inner, heads, kv_heads, context = shape
    dim = width // heads

    def draw(*sizes):
        return torch.randn(sizes, dtype=dtype, device=device)

    def matrix(outputs, inputs):
        # At a gain of 1, the roundings of a step in bfloat16 add up to more than the tolerance.
        return draw(layers, outputs, inputs).mul_(0.7 * inputs**-0.5)

    attention = 1 + 0.2 * draw(layers, width), matrix((heads + 2 * kv_heads) * dim, width), matrix(width, width)
    mlp = 1 + 0.2 * draw(layers, width), matrix(2 * inner, width), matrix(width, inner)
    caches = [draw(layers, batch, kv_heads, context, dim) for _ in range(2)]
    positions = torch.randint(context * 3 // 4, context, (batch,), device=device)
    rates = 500000 ** -(torch.arange(0, dim, 2, device=device) / dim)
    angles = torch.arange(context, device=device)[:, None] * rates
    return draw(batch, width), *attention, *mlp, *caches, positions, angles.cos().to(dtype), angles.sin().to(dtype)


def reference(x, attention_norm, qkv, out, mlp_norm, gate_up, down, k_cache, v_cache, positions, cos, sin):
    layers, batch, kv_heads, context, dim = k_cache.shape
    sequences = torch.arange(batch, device=x.device)
    is_seen = (torch.arange(context, device=x.device) <= positions[:, None])[:, None, None]
    cos, sin = cos[positions, None], sin[positions, None]

    def rotated(heads):
        low, high = heads.chunk(2, dim=-1)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1)

    for layer in range(layers):
        normed = functional.rms_norm(x, x.shape[1:], attention_norm[layer], eps=1e-5)
        q, k, v = (normed @ qkv[layer].T).unflatten(1, (-1, dim)).split([x.shape[1] // dim, kv_heads, kv_heads], dim=1)
        k_cache[layer][sequences, :, positions] = rotated(k)
        v_cache[layer][sequences, :, positions] = v
        grouped = rotated(q).unflatten(1, (kv_heads, -1))
        attended = functional.scaled_dot_product_attention(grouped, k_cache[layer], v_cache[layer], is_seen)
        x = x + attended.flatten(1) @ out[layer].T
        normed = functional.rms_norm(x, x.shape[1:], mlp_norm[layer], eps=1e-5)
        gate, up = (normed @ gate_up[layer].T).chunk(2, dim=-1)
        x = x + (functional.silu(gate) * up) @ down[layer].T
    return x


def canonical_work(batch, layers, width, inner, heads, kv_heads, context):
    """Bytes of the weights."""
    return 2 * layers * width * (2 + 2 * width + 2 * kv_heads * (width // heads) + 3 * inner)
