"""Takes a step at each length that it is given, and prints what came of it."""

import json
import sys

import torch
from shop.gate import Gate
from shop.maths import CountingTuner

device = "cuda" if torch.cuda.is_available() else "cpu"


def step(length):
    x = torch.randn(length, generator=torch.Generator().manual_seed(length)).to(device).requires_grad_()
    bias = torch.full((1,), 0.25, device=device, requires_grad=True)
    (loss := Gate.apply(x, bias).square().sum()).backward()
    return [loss.item(), x.grad.norm().item(), bias.grad.item()]


if __name__ == "__main__":
    print(json.dumps({"steps": [step(int(at)) for at in sys.argv[1:]], "benchmarks": CountingTuner.benchmarks}))
