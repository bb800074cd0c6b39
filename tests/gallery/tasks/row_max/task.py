import torch

GRADER_SHAPES = [(16384, 1024)]
CHECK_SHAPES = [(1, 1), (9, 50), (6, 1100)]


def make_inputs(shape, dtype, device):
    return (torch.randn(shape, dtype=dtype, device=device),)


def reference(x):
    return tuple(torch.max(x, dim=1))


def canonical_work(rows, width):
    return 4 * rows * width
