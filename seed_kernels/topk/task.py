"""Top-k over the last axis."""

import torch

# Rows, width and k: the routers of DeepSeek-V3 and Qwen3-235B, and a beam of 4 over Llama 2's vocabulary.
GRADER_SHAPES = [(262144, 256, 8), (524288, 128, 8), (10240, 32000, 4)]
CHECK_SHAPES = [(1, 1, 1), (3, 7, 7), (19, 60, 2), (3, 1025, 5), (2, 4096, 3)]


def make_inputs(shape, dtype, device):
    rows, width, k = shape
    return torch.randn(rows, width, dtype=dtype, device=device), k


def reference(x, k):
    # `torch.topk` leaves the order of equal values open, and a million random rows do hold ties.
    values, indices = x.sort(dim=-1, descending=True, stable=True)
    return values[:, :k].contiguous(), indices[:, :k].contiguous()


def canonical_work(rows, width, k):
    """Bytes: x read once, and the values and indices written once."""
    return rows * (4 * width + (4 + 8) * k)
