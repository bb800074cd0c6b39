"""layer_norm(x) * (1 + scale) + shift, with no weights of its own and eps 1e-6."""

import torch

# Images, tokens and width: FLUX.1 with its text, and Stable Diffusion 3.5 Large, each at 1024×1024.
GRADER_SHAPES = [(24, 4608, 3072), (8, 4096, 2432)]
CHECK_SHAPES = [(1, 1, 8), (2, 3, 37), (3, 4, 128), (2, 3, 1025)]


def make_inputs(shape, dtype, device):
    batch, _, width = shape
    x = torch.randn(shape, dtype=dtype, device=device).add_(0.5)
    # As in the model, they are slices of one projection's output.
    shift, scale, *_ = (0.5 * torch.randn(batch, 6 * width, dtype=dtype, device=device)).chunk(6, dim=-1)
    return x, shift, scale


def reference(x, shift, scale):
    return torch.nn.functional.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale[:, None]) + shift[:, None]


def canonical_work(batch, tokens, width):
    """Bytes: each input read once, and the output written once."""
    return 2 * 2 * batch * (tokens + 1) * width
