"""x is [batch, frames, height, width, in] and the weight [out, 3, 3, 3, in].

Zeros pad two frames before the first, and one pixel on each side.
"""

import torch

# Batch, frames, height, width, and channels in and out: two stages of the Wan2.1 VAE's decoder at 480×832.
GRADER_SHAPES = [(1, 21, 60, 104, 384, 384), (1, 4, 240, 416, 192, 192)]
CHECK_SHAPES = [(1, 1, 1, 1, 3, 5), (2, 2, 3, 5, 16, 16), (1, 4, 3, 6, 40, 24)]


def make_inputs(shape, dtype, device):
    *_, inputs, outputs = shape
    x = torch.randn(shape[:-1], dtype=dtype, device=device)
    weight = torch.randn(outputs, 3, 3, 3, inputs, dtype=dtype, device=device).mul_((27 * inputs) ** -0.5)
    return x, weight, torch.randn(outputs, dtype=dtype, device=device)


def reference(x, weight, bias):
    padded = torch.nn.functional.pad(x, (0, 0, 0, 0, 0, 0, 2, 0))
    out = torch.nn.functional.conv3d(padded.movedim(-1, 1), weight.movedim(-1, 1), bias, padding=(0, 1, 1))
    return out.movedim(1, -1)


def canonical_work(batch, frames, height, width, inputs, outputs):
    """FLOPs, counting the taps that fall on padding."""
    return 2 * 27 * batch * frames * height * width * inputs * outputs
