"""SwiGLU on a fused projection: y = silu(x[:, :width]) * x[:, width:]."""

import torch

# Tokens by the MLP widths of a DeepSeek-V2-Lite expert, Llama 2 7B and Llama 3 8B.
GRADER_SHAPES = [(65536, 1408), (8192, 11008), (16384, 14336)]
CHECK_SHAPES = [(1, 1), (3, 7), (37, 128), (3, 1025), (2, 9000)]


def make_inputs(shape, dtype, device):
    rows, width = shape
    return (torch.randn(rows, 2 * width, dtype=dtype, device=device),)


def reference(x):
    gate, up = x.chunk(2, dim=-1)
    return torch.nn.functional.silu(gate) * up


def canonical_work(rows, width):
    """Bytes: both halves read once, and y written once."""
    return 2 * 3 * rows * width
