import torch
import triton
import triton.language as tl


@triton.jit
def add(a, b):
    return a + b


@triton.jit
def partial_sums(values, partials, count, SPAN: tl.constexpr):
    at = tl.program_id(0) * SPAN + tl.arange(0, SPAN)
    tl.store(partials + tl.program_id(0), tl.reduce(tl.load(values + at, at < count, 0.0), 0, add))


def run(x):
    partials = torch.empty(triton.cdiv(x.numel(), 1024), device=x.device)
    partial_sums[partials.shape](x, partials, x.numel(), 1024)
    return partials.sum()
