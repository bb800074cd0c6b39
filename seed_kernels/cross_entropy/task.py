"""Cross entropy without reduction: loss = logsumexp(logits) - logits[label]."""

import torch

# Tokens by the vocabularies of Llama 2, GPT-2 and Llama 3.
GRADER_SHAPES = [(8192, 32000), (4096, 50257), (6144, 128256)]
CHECK_SHAPES = [(1, 2), (3, 7), (37, 128), (3, 1025), (2, 4096), (2, 33001)]


def make_inputs(shape, dtype, device):
    return torch.randn(shape, dtype=dtype, device=device), torch.randint(shape[1], shape[:1], device=device)


def reference(logits, labels):
    wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return torch.nn.functional.cross_entropy(wide, labels, reduction="none")


def canonical_work(rows, classes):
    """Bytes: the logits and labels read once, and the losses written once."""
    return rows * (2 * classes + 8 + 4)
