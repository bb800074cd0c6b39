"""Attention as training runs it: the output, then the gradients of q, k and v for a given gradient of the output."""

import torch

# Batch, heads, tokens and head size: FLUX.1 on a 1024×1024 image with its text, and DINOv2 ViT-L/14 on 518×518.
GRADER_SHAPES = [(1, 24, 4608, 128), (16, 16, 1370, 64)]
CHECK_SHAPES = [(1, 1, 19, 16), (2, 2, 37, 32), (1, 1, 64, 128), (1, 1, 150, 64)]


def make_inputs(shape, dtype, device):
    q, k, v, grad_out = (torch.randn(shape, dtype=dtype, device=device) for _ in range(4))
    # Flat attention keeps a query's gradient from cancelling.
    q *= 0.5
    # The first token's scores overflow a softmax that does not subtract their maximum. It takes no part in the loss.
    q[:, :, 0] *= 128
    grad_out[:, :, 0] = 0
    return q, k, v, grad_out


def accepts(q, k, v, grad_out):
    """Where one key takes all of a query's attention, its gradient cancels to noise in any kernel of this kind."""
    return (q[:, :, 1:].float() @ k.float().mT * q.shape[-1] ** -0.5).softmax(-1).max() < 0.95


@torch.enable_grad()
def reference(q, k, v, grad_out):
    leaves = [tensor.detach().requires_grad_() for tensor in (q, k, v)]
    out = torch.nn.functional.scaled_dot_product_attention(*leaves)
    return out.detach(), *torch.autograd.grad(out, leaves, grad_out)


def canonical_work(batch, heads, tokens, dim):
    """FLOPs of two products forward and four backward. Computing the scores again does not count."""
    return 12 * batch * heads * tokens * tokens * dim
