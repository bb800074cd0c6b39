"""QK-norm with eps 1e-6, then 3-D RoPE on neighbouring pairs.

Of a head's pairs, the last third turn by the token's column, the third before them by its row, and the rest by its
frame. `cos[p, i]` and `sin[p, i]` hold the turn of pair i at position p.
"""

import torch

# Batch, frames, rows, columns, heads and head size: Wan2.1 14B and 1.3B on 81 frames of 480×832.
GRADER_SHAPES = [(1, 21, 30, 52, 40, 128), (2, 21, 30, 52, 12, 128)]
CHECK_SHAPES = [(1, 1, 1, 1, 1, 8), (2, 2, 1, 3, 3, 16), (1, 3, 2, 2, 9, 128)]


def _parts(pairs):
    return pairs - 2 * (pairs // 3), pairs // 3, pairs // 3


def make_inputs(shape, dtype, device):
    *_, heads, dim = shape
    q, k = (torch.randn(shape, dtype=dtype, device=device) for _ in range(2))
    q_weight, k_weight = (1 + 0.2 * torch.randn(heads * dim, dtype=dtype, device=device) for _ in range(2))
    rates = torch.cat([10000 ** -(torch.arange(count, device=device) / count) for count in _parts(dim // 2)])
    angles = torch.arange(max(shape[1:4]), device=device)[:, None] * rates
    return q, k, q_weight, k_weight, angles.cos(), angles.sin()


def _by_token(table, frames, rows, columns):
    by_frame, by_row, by_column = table.split(_parts(table.shape[1]), dim=1)
    parts = by_frame[:frames, None, None], by_row[None, :rows, None], by_column[None, None, :columns]
    return torch.cat([part.expand(frames, rows, columns, -1) for part in parts], dim=-1)[..., None, :]


def reference(q, k, q_weight, k_weight, cos, sin):
    cos, sin = _by_token(cos, *q.shape[1:4]), _by_token(sin, *q.shape[1:4])

    def embed(x, weight):
        normed = torch.nn.functional.rms_norm(x.flatten(-2), weight.shape, weight, eps=1e-6).view(x.shape)
        even, odd = normed[..., 0::2], normed[..., 1::2]
        return torch.stack([even * cos - odd * sin, even * sin + odd * cos], dim=-1).flatten(-2).to(x.dtype)

    return embed(q, q_weight), embed(k, k_weight)


def canonical_work(batch, frames, rows, columns, heads, dim):
    """Bytes: q and k, each read once and written once."""
    return 2 * 4 * batch * frames * rows * columns * heads * dim
