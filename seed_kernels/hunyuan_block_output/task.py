"""x + gate * linear(cat(attended, gelu(mlp))), with the tanh form of GELU."""

import torch

# Batch, tokens, width and the MLP's width: HunyuanVideo with its text, on 33 frames of 544×960 and one of 720×1280.
GRADER_SHAPES = [(1, 18616, 3072, 12288), (2, 3856, 3072, 12288)]
CHECK_SHAPES = [(1, 1, 16, 16), (2, 5, 24, 41), (1, 16, 64, 128), (2, 9, 136, 72)]


def make_inputs(shape, dtype, device):
    batch, tokens, width, inner = shape
    x, attended, mlp = (torch.randn(batch, tokens, size, dtype=dtype, device=device) for size in (width, width, inner))
    weight = torch.randn(width, width + inner, dtype=dtype, device=device).mul_((width + inner) ** -0.5)
    bias, gate = torch.randn(width, dtype=dtype, device=device), torch.randn(batch, width, dtype=dtype, device=device)
    return x, attended, mlp, weight, bias, gate


def reference(x, attended, mlp, weight, bias, gate):
    joined = torch.cat([attended, torch.nn.functional.gelu(mlp, approximate="tanh")], dim=-1)
    return x + gate[:, None] * torch.nn.functional.linear(joined, weight, bias)


def canonical_work(batch, tokens, width, inner):
    """FLOPs of the product."""
    return 2 * batch * tokens * width * (width + inner)
