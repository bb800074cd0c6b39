import torch

GRADER_SHAPES = [(1 << 25,)]
CHECK_SHAPES = [(1,), (1500,), (20011,)]


def make_inputs(shape, dtype, device):
    return (torch.randn(shape, dtype=dtype, device=device),)


def reference(x):
    return x.sum()


def canonical_work(size):
    return 4 * size
