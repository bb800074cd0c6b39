"""The sum over the last axis."""

import torch

# Attention's backward pass sums over heads of 128; activations sum over Llama's widths and its vocabulary.
GRADER_SHAPES = [(2097152, 128), (65536, 4096), (6144, 128256)]
CHECK_SHAPES = [(1, 1), (3, 7), (37, 128), (3, 1025), (2, 4096), (2, 33001)]


def make_inputs(shape, dtype, device):
    return (torch.randn(shape, dtype=dtype, device=device),)


def reference(x):
    return x.sum(dim=-1)


def canonical_work(rows, width):
    """Bytes: x read once, and the sums written once."""
    return 2 * (rows * width + rows)
