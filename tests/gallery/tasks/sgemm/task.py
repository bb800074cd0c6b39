import torch

GRADER_SHAPES = [(1024, 1024, 1024)]
CHECK_SHAPES = [(1, 1, 1), (33, 17, 70), (40, 65, 130)]


def make_inputs(shape, dtype, device):
    m, n, k = shape
    return torch.randn(m, k, dtype=dtype, device=device), torch.randn(k, n, dtype=dtype, device=device)


def reference(a, b):
    return a @ b


def canonical_work(m, n, k):
    return 2 * m * n * k
