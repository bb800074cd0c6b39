"""Each token's loss in float32, and the gradients of their sum. A token whose label is -100 has no loss."""

import torch

# Tokens, hidden size and vocabulary: Llama 3.2 1B and Mistral 7B.
GRADER_SHAPES = [(2048, 2048, 128256), (4096, 4096, 32000)]
CHECK_SHAPES = [(1, 16, 3), (5, 40, 37), (64, 64, 128), (20, 24, 1100)]


def make_inputs(shape, dtype, device):
    tokens, hidden, vocabulary = shape
    x = torch.randn(tokens, hidden, dtype=dtype, device=device)
    # Torch rounds the logits to bfloat16, which moves a probability by up to 1.6% once its logit passes 4.
    weight = torch.randn(vocabulary, hidden, dtype=dtype, device=device).mul_(0.5 * hidden**-0.5)
    labels = torch.randint(vocabulary, (tokens,), device=device)
    return x, weight, labels.masked_fill(torch.randperm(tokens, device=device) < tokens // 5, -100)


@torch.enable_grad()
def reference(x, weight, labels):
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    logits = (x @ weight.T).to(torch.promote_types(x.dtype, torch.float32))
    losses = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
    return losses.detach(), *torch.autograd.grad(losses.sum(), (x, weight))


def canonical_work(tokens, hidden, vocabulary):
    """FLOPs of the three products."""
    return 6 * tokens * hidden * vocabulary
