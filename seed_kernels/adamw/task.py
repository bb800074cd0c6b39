"""One step of AdamW, as `torch.optim.AdamW` takes it. It returns nothing."""

import torch

# A parameter's rows and columns: an MLP matrix of Llama 3 8B, and GPT-2's embedding.
GRADER_SHAPES = [(14336, 4096), (50257, 768)]
CHECK_SHAPES = [(1, 1), (3, 7), (8, 128), (3, 1025)]


def make_inputs(shape, dtype, device):
    param, grad, mean, spread = (torch.randn(shape, dtype=dtype, device=device) for _ in range(4))
    # Gradients of about 1e-6 are usual in a large model, and small enough for eps to count.
    variance = (1e-6 * spread.mul_(0.5).exp_()).square_()
    return 0.02 * param, 1e-6 * grad, 3e-7 * mean, variance, 7, 3e-3, 0.9, 0.95, 1e-8, 0.1


def accepts(param, grad, mean, variance, *settings):
    return variance.min() >= 0


def reference(param, grad, mean, variance, step, lr, beta1, beta2, eps, decay):
    mean.lerp_(grad, 1 - beta1)
    variance.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
    denominator = (variance / (1 - beta2**step)).sqrt() + eps
    param.mul_(1 - lr * decay).addcdiv_(mean, denominator, value=-lr / (1 - beta1**step))


def canonical_work(rows, columns):
    """Bytes: four tensors read, and three of them written."""
    return 7 * 4 * rows * columns
