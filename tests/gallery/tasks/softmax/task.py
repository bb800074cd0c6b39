import torch

GRADER_SHAPES = [(8192, 4096)]
CHECK_SHAPES = [(1, 1), (5, 37), (3, 1000), (2, 5003)]


def make_inputs(shape, dtype, device):
    return (torch.randn(shape, dtype=dtype, device=device),)


def reference(x):
    return torch.softmax(x, dim=-1)


def canonical_work(rows, width):
    return 4 * rows * width
