"""Causal grouped-query attention. Query head h reads key and value head h // (heads // kv_heads)."""

import torch

# Batch, tokens, query heads, key heads and head size: Llama 3 8B and Qwen2.5-7B.
GRADER_SHAPES = [(2, 4096, 32, 8, 128), (8, 1024, 28, 4, 128)]
CHECK_SHAPES = [(1, 1, 1, 1, 16), (2, 37, 6, 2, 32), (1, 128, 2, 2, 64), (1, 200, 2, 1, 128)]


def make_inputs(shape, dtype, device):
    batch, tokens, heads, kv_heads, dim = shape
    return tuple(torch.randn(batch, tokens, n, dim, dtype=dtype, device=device) for n in (heads, kv_heads, kv_heads))


def reference(q, k, v):
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2)


def canonical_work(batch, tokens, heads, kv_heads, dim):
    """FLOPs of the two products, on and below the diagonal."""
    return 2 * batch * heads * tokens * (tokens + 1) * dim
