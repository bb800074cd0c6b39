import torch

GRADER_SHAPES = [(1 << 24,)]
CHECK_SHAPES = [(1,), (777,), (3001,)]


def make_inputs(shape, dtype, device):
    return torch.randn(shape, dtype=dtype, device=device), torch.randn(shape, dtype=dtype, device=device), 0.75


def reference(x, y, alpha):
    return y.add_(x, alpha=alpha)


def canonical_work(size):
    return 12 * size
