"""Rows `offsets[e]` to `offsets[e + 1]` of x go to expert e, whose weight holds the gate's rows and then the up's."""

import torch

# Rows, experts, hidden size and each expert's width: Qwen3-30B-A3B on 8,192 tokens, and Mixtral 8x7B on 2,048.
GRADER_SHAPES = [(65536, 128, 2048, 768), (4096, 8, 4096, 14336)]
CHECK_SHAPES = [(1, 1, 16, 16), (4, 7, 40, 9), (128, 2, 64, 64), (170, 3, 72, 80)]


def make_inputs(shape, dtype, device):
    rows, experts, hidden, width = shape
    x = torch.randn(rows, hidden, dtype=dtype, device=device)
    weight = torch.randn(experts, 2 * width, hidden, dtype=dtype, device=device).mul_(hidden**-0.5)
    # A popular expert gets about ten times the rows of a typical one, and some may get none.
    ends = (rows * torch.randn(experts, device=device).softmax(0).cumsum(0)[:-1]).round().to(torch.int32)
    return x, weight, torch.cat([ends.new_zeros(1), ends.clamp(max=rows), ends.new_full((1,), rows)])


def accepts(x, weight, offsets):
    return offsets[0] == 0 and offsets[-1] == len(x) and (offsets.diff() >= 0).all()


def reference(x, weight, offsets):
    parts = x.split(offsets.diff().tolist())
    gate, up = torch.cat([part @ own.T for part, own in zip(parts, weight, strict=True)]).chunk(2, dim=-1)
    return torch.nn.functional.silu(gate) * up


def canonical_work(rows, experts, hidden, width):
    """FLOPs of the two projections."""
    return 4 * rows * hidden * width
