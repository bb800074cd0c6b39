import torch

GRADER_SHAPES = [(2048, 32000)]
CHECK_SHAPES = [(1, 2), (7, 100), (3, 3001)]


def make_inputs(shape, dtype, device):
    return torch.randn(shape, dtype=dtype, device=device), torch.randint(shape[1], shape[:1], device=device)


def reference(logits, labels):
    return torch.nn.functional.cross_entropy(logits.float(), labels, reduction="none")


def canonical_work(rows, classes):
    return 2 * rows * classes
