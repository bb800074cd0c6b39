"""LayerNorm: y = (x - mean) / sqrt(variance + eps) * w + b, over the last axis."""

import torch

EPS = 1e-5

# Tokens by the widths of BERT-base, GPT-2 XL and GPT-3.
GRADER_SHAPES = [(131072, 768), (65536, 1600), (32768, 12288)]
CHECK_SHAPES = [(2, 3), (37, 64), (5, 1000), (3, 1025), (2, 4096), (2, 33001)]


def make_inputs(shape, dtype, device):
    return tuple(torch.randn(size, dtype=dtype, device=device) for size in (shape, shape[1], shape[1]))


def reference(x, w, b):
    return torch.nn.functional.layer_norm(x, w.shape, w, b, EPS)


def canonical_work(rows, width):
    """Bytes: x read once, y written once, w and b."""
    return 2 * (2 * rows * width + 2 * width)
