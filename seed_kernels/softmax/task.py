"""Softmax over the last axis."""

import torch

# Attention scores of ViT-B/16 (197 tokens) and of a 4,096-token context, and logits over Llama 2's vocabulary.
GRADER_SHAPES = [(605184, 197), (32768, 4096), (12288, 32000)]
CHECK_SHAPES = [(1, 1), (3, 7), (37, 128), (5, 1000), (3, 1025), (2, 9001)]


def make_inputs(shape, dtype, device):
    return (torch.randn(shape, dtype=dtype, device=device),)


def reference(x):
    return torch.softmax(x, dim=-1)


def canonical_work(rows, width):
    """Bytes: x read once and y written once."""
    return 2 * 2 * rows * width
