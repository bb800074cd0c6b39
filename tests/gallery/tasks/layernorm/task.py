import torch

GRADER_SHAPES = [(8192, 4096)]
CHECK_SHAPES = [(2, 3), (5, 100), (2, 4100)]


def make_inputs(shape, dtype, device):
    return tuple(torch.randn(size, dtype=dtype, device=device) for size in (shape, shape[1], shape[1]))


def reference(x, gain, bias):
    return torch.nn.functional.layer_norm(x, gain.shape, gain, bias, 1e-5)


def canonical_work(rows, width):
    return 4 * rows * width
