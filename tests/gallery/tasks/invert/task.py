import torch

GRADER_SHAPES = [((1 << 31) + (1 << 20),)]
CHECK_SHAPES = [(1,), (5000,)]


def make_inputs(shape, dtype, device):
    return (torch.randint(256, shape, dtype=dtype, device=device),)


def reference(x):
    return torch.bitwise_not(x)


def canonical_work(size):
    return 2 * size
