"""c = a @ b."""

import torch

# M, N and K: the attention projections of Llama 2 7B and 70B, over as many tokens as they are wide.
GRADER_SHAPES = [(4096, 4096, 4096), (8192, 8192, 8192)]
# Sizes that are multiples of 8 meet the alignment that tensor descriptors need; the others do not.
CHECK_SHAPES = [(1, 1, 1), (33, 17, 70), (130, 72, 200), (128, 256, 128), (70, 264, 136)]


def make_inputs(shape, dtype, device):
    m, n, k = shape
    return torch.randn(m, k, dtype=dtype, device=device), torch.randn(k, n, dtype=dtype, device=device)


def reference(a, b):
    return a @ b


def canonical_work(m, n, k):
    return 2 * m * n * k
