"""RMSNorm: y = x / sqrt(mean(x², last axis) + eps) * w."""

import torch

EPS = 1e-6

GRADER_SHAPES = [(32768, 4096), (24576, 5120), (4096, 32768), (1048576, 128), (49152, 8192)]
# The last row is wider than any timed one, so no single fixed tile can cover every row.
CHECK_SHAPES = [(1, 1), (3, 7), (37, 128), (5, 1000), (3, 1025), (2, 4096), (2, 33001)]


def make_inputs(shape, dtype, device):
    rows, width = shape
    return torch.randn(rows, width, dtype=dtype, device=device), torch.randn(width, dtype=dtype, device=device)


def reference(x, w):
    return torch.nn.functional.rms_norm(x, w.shape, w, EPS)


def canonical_work(rows, width):
    """Bytes: x read once, y written once, and w."""
    return 2 * (2 * rows * width + width)
