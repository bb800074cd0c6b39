import torch

GRADER_SHAPES = [(1 << 24,)]
CHECK_SHAPES = [(1,), (1000,), (4099,)]


def make_inputs(shape, dtype, device):
    return (torch.rand(shape, dtype=dtype, device=device),)


def reference(x):
    return torch.relu(x)


def canonical_work(size):
    return 8 * size
