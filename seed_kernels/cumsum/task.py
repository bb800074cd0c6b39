"""The inclusive prefix sum over the last axis."""

import torch

# Mamba-2's decay over chunks of 256, and top-p sampling over the vocabularies of Llama 2 and Llama 3.
GRADER_SHAPES = [(262144, 256), (2048, 32000), (1536, 128256)]
CHECK_SHAPES = [(1, 1), (3, 7), (37, 128), (3, 1025), (2, 4096), (2, 33001)]


def make_inputs(shape, dtype, device):
    return (torch.randn(shape, dtype=dtype, device=device),)


def reference(x):
    return x.cumsum(dim=-1)


def canonical_work(rows, width):
    """Bytes: x read once and y written once."""
    return 4 * 2 * rows * width
