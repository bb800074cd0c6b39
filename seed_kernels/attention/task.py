"""softmax(q kᵀ / sqrt(dim)) v, with no mask."""

import torch

# Batch, heads, tokens and head size: a diffusion transformer on a 64×64 latent, and SDXL's second stage.
GRADER_SHAPES = [(4, 16, 4096, 128), (16, 20, 1024, 64)]
CHECK_SHAPES = [(1, 1, 1, 16), (2, 3, 37, 32), (1, 2, 128, 64), (1, 1, 300, 128)]


def make_inputs(shape, dtype, device):
    return tuple(torch.randn(shape, dtype=dtype, device=device) for _ in range(3))


def reference(q, k, v):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v)


def canonical_work(batch, heads, tokens, dim):
    """FLOPs of the two products."""
    return 4 * batch * heads * tokens * tokens * dim
