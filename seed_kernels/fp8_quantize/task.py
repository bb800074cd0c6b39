"""Per-token quantising: a row's scale takes its largest magnitude to 448, the largest float8_e4m3fn."""

import torch

# Tokens and width: DeepSeek-V3's hidden size, and the MLP of Llama 3 8B.
GRADER_SHAPES = [(65536, 7168), (16384, 14336)]
CHECK_SHAPES = [(1, 1), (3, 7), (19, 128), (3, 1025), (2, 5000)]


def make_inputs(shape, dtype, device):
    sizes = torch.randn(shape[0], 1, dtype=dtype, device=device).exp()
    return (torch.randn(shape, dtype=dtype, device=device).mul_(sizes),)


def reference(x):
    scales = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-10) / 448
    return (x / scales).clamp(-448, 448).to(torch.float8_e4m3fn), scales


def canonical_work(tokens, width):
    """Bytes: x read once, and the codes and scales written once."""
    return tokens * (3 * width + 4)
