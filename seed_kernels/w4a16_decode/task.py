"""x wᵀ, where w[j, k] is (code - zeros[j, k // group]) * scales[j, k // group].

Byte k // 2 of row j holds the code: in its low four bits for an even k, and in its high four for an odd one.
"""

import torch

# Rows, outputs, inputs and group size: Llama 3 70B's gate and up projections, and Llama 3.1 405B's output layer.
GRADER_SHAPES = [(8, 57344, 8192, 128), (1, 128256, 16384, 32)]
CHECK_SHAPES = [(1, 1, 32, 32), (3, 37, 96, 32), (16, 64, 256, 128), (19, 70, 384, 64)]


def make_inputs(shape, dtype, device):
    m, n, k, group = shape
    x = torch.randn(m, k, dtype=dtype, device=device)
    codes = torch.randint(256, (n, k // 2), dtype=torch.uint8, device=device)
    scales = (0.25 * torch.randn(n, k // group, device=device)).exp().mul(0.2 * k**-0.5).to(dtype)
    zeros = torch.randint(5, 11, scales.shape, dtype=torch.uint8, device=device)
    if m * n == 1:  # A lone output is judged by its own size, so its terms must not cancel.
        x = x.copysign(_weight(codes, scales, zeros))
    return x, codes, scales, zeros


def _weight(codes, scales, zeros):
    levels = torch.stack([codes & 15, codes >> 4], dim=-1).view(*scales.shape, -1)
    return ((levels.to(scales.dtype) - zeros[..., None]) * scales[..., None]).flatten(1)


def reference(x, codes, scales, zeros):
    return x @ _weight(codes, scales, zeros).T


def canonical_work(m, n, k, group):
    """Bytes: the codes, scales and zero points, x and the output."""
    return n * k // 2 + 3 * n * k // group + 2 * m * (k + n)
