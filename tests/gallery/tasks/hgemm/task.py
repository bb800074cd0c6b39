import torch

GRADER_SHAPES = [(2048, 2048, 2048)]
CHECK_SHAPES = [(1, 8, 8), (33, 24, 72), (70, 72, 520)]


def make_inputs(shape, dtype, device):
    m, n, k = shape
    return torch.randn(m, k, dtype=dtype, device=device), torch.randn(k, n, dtype=dtype, device=device)


def reference(a, b):
    return torch.matmul(a, b)


def canonical_work(m, n, k):
    return 2 * m * n * k
