"""Classifier-free guidance with the rescaling of Lin et al. (2023), then an Euler step.

The standard deviations are over each whole sample, with no correction. eps keeps a constant prediction finite.
"""

import torch

# Samples, and the values in one latent: Wan2.1 on 81 frames of 720×1280, and SDXL at 1024×1024.
GRADER_SHAPES = [(16, 16 * 21 * 90 * 160), (256, 4 * 128 * 128)]
CHECK_SHAPES = [(1, 2), (3, 37), (2, 1024), (2, 9001)]


def make_inputs(shape, dtype, device):
    latent, unconditional, difference = (torch.randn(shape, dtype=dtype, device=device) for _ in range(3))
    return latent, unconditional + 0.3 * difference, unconditional, 5.0, 0.7, -0.05


def reference(latent, conditional, unconditional, guidance, rescale, step):
    guided = unconditional + guidance * (conditional - unconditional)
    wanted, actual = (at.var(-1, correction=0, keepdim=True) + 1e-6 for at in (conditional, guided))
    return latent + step * guided * (rescale * (wanted / actual).sqrt() + 1 - rescale)


def canonical_work(samples, size):
    """Bytes: three tensors read once, and one written."""
    return 4 * 4 * samples * size
