"""RoPE: element i of each head turns with element i + dim / 2, by an angle for each token."""

import torch

# Tokens, heads and head size: the queries of Llama 3.2 1B and of Llama 3 70B.
GRADER_SHAPES = [(65536, 32, 64), (49152, 64, 128)]
CHECK_SHAPES = [(1, 1, 2), (3, 5, 6), (7, 3, 64), (5, 9, 80), (3, 4, 256)]


def make_inputs(shape, dtype, device):
    tokens, _, dim = shape
    angles = 100 * torch.rand(tokens, dim // 2, device=device)
    return torch.randn(shape, dtype=dtype, device=device), angles.cos().to(dtype), angles.sin().to(dtype)


def reference(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    cos, sin = cos[:, None], sin[:, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def canonical_work(tokens, heads, dim):
    """Bytes: x read once, y written once, and the two tables."""
    return 2 * (2 * tokens * heads * dim + tokens * dim)
