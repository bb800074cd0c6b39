"""A 3×3 convolution with stride 1 and padding 1. x and y are NHWC, and w is (out, 3, 3, in)."""

import torch

# Batch, height, width, and channels in and out: ResNet-50's third stage, and the decoder of Stable Diffusion's VAE.
GRADER_SHAPES = [(512, 14, 14, 256, 256), (16, 64, 64, 512, 512)]
CHECK_SHAPES = [(1, 1, 1, 1, 1), (2, 5, 3, 3, 7), (1, 6, 7, 40, 24), (2, 8, 9, 64, 80)]


def make_inputs(shape, dtype, device):
    *image, channels_out = shape
    x = torch.randn(image, dtype=dtype, device=device)
    return x, torch.randn(channels_out, 3, 3, image[3], dtype=dtype, device=device)


def reference(x, w):
    return torch.nn.functional.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), padding=1).permute(0, 2, 3, 1)


def canonical_work(batch, height, width, channels_in, channels_out):
    """FLOPs, padding included, as is usual."""
    return 2 * batch * height * width * 9 * channels_in * channels_out
