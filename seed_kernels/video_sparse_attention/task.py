"""Queries 64 i to 64 i + 63 of a head attend to the blocks of 64 keys that `chosen[batch, head, i]` names."""

import torch

BLOCK = 64
# Batch, heads, blocks, blocks kept and head size: Wan2.1 1.3B and 14B on 61 frames of 448×832, or 16×28×52 tokens.
GRADER_SHAPES = [(1, 12, 364, 45, 128), (1, 40, 364, 36, 128)]
CHECK_SHAPES = [(1, 1, 1, 1, 16), (2, 2, 2, 1, 32), (1, 1, 3, 2, 128), (1, 1, 5, 3, 64)]


def make_inputs(shape, dtype, device):
    batch, heads, blocks, kept, dim = shape
    q, k, v = (torch.randn(batch, heads, blocks * BLOCK, dim, dtype=dtype, device=device) for _ in range(3))
    chosen = torch.rand(batch, heads, blocks, blocks, device=device).topk(kept).indices.sort().values
    return q, k, v, chosen.to(torch.int32)


def accepts(q, k, v, chosen):
    """Each row of the table rises, so it names no block twice."""
    return (chosen.diff() > 0).all()


def reference(q, k, v, chosen):
    q, k, v = (tensor.unflatten(2, (-1, BLOCK)) for tensor in (q, k, v))
    batch, heads = torch.arange(len(q), device=q.device)[:, None, None], []
    # One head at a time, since the gathered keys are dozens of times as large as k.
    for head in range(q.shape[1]):
        keys, values = (tensor[batch, head, chosen[:, head]].flatten(2, 3) for tensor in (k, v))
        heads.append(torch.nn.functional.scaled_dot_product_attention(q[:, head], keys, values))
    return torch.stack(heads, 1).flatten(2, 3)


def canonical_work(batch, heads, blocks, kept, dim):
    """FLOPs of the two products, on the blocks that are kept."""
    return 4 * batch * heads * blocks * kept * BLOCK * BLOCK * dim
