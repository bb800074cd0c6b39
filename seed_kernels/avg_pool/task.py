"""2-D average pooling, with the stride equal to the window."""

import torch

# Batch, channels, height, width and window: DenseNet-121's first two transitions, and the stem of CLIP's ResNet-50.
GRADER_SHAPES = [(256, 128, 56, 56, 2), (512, 256, 28, 28, 2), (384, 64, 112, 112, 2)]
CHECK_SHAPES = [(1, 1, 2, 2, 2), (2, 3, 7, 9, 2), (1, 5, 10, 14, 3), (3, 7, 28, 30, 2)]


def make_inputs(shape, dtype, device):
    return torch.randn(shape[:4], dtype=dtype, device=device), shape[4]


def reference(x, window):
    return torch.nn.functional.avg_pool2d(x, window)


def canonical_work(batch, channels, height, width, window):
    """Bytes: the pooled part of x read once, and y written once."""
    return 4 * batch * channels * (height // window) * (width // window) * (window * window + 1)
