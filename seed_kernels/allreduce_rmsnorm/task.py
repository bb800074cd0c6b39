"""Every rank gets the new residual, which is the old one plus all the ranks' partial outputs, and its RMSNorm."""

import torch
import torch.distributed as dist

# Tokens and hidden size: Llama 3 70B and Qwen3-32B.
GRADER_SHAPES = [(8192, 8192), (2048, 5120)]
CHECK_SHAPES = [(1, 1), (3, 7), (8, 128), (3, 1025)]


def make_inputs(shape, dtype, device):
    partial, residual = (torch.randn(shape, dtype=dtype, device=device) for _ in range(2))
    weight = 1 + 0.2 * torch.randn(shape[1], dtype=dtype, device=device)
    # Each rank has its own partial output, and a copy of the rest.
    dist.broadcast(residual, src=0)
    dist.broadcast(weight, src=0)
    return partial, residual, weight


def reference(partial, residual, weight):
    total = partial.clone()
    dist.all_reduce(total)
    residual = residual + total
    return torch.nn.functional.rms_norm(residual, weight.shape, weight, eps=1e-6), residual


def canonical_work(tokens, hidden):
    """Bytes that each of the two ranks sends to the other."""
    return 2 * tokens * hidden
