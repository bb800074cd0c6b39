"""Solutions that define a backward pass."""

from dataclasses import replace

from harness.values.leniency import Leniency
from tests.gallery.case import spoiled
from tests.gallery.problems import kernel, problem, solution

_GAIN = "self.gain = nn.Parameter(torch.ones(n))"
_PROBLEM = problem(_GAIN, "return x + (x * self.gain).relu()")
_FUNCTION = (
    kernel("gated", "tl.maximum(x * a, 0.0)")
    + kernel("step", "tl.where(x * a > 0, 1.0, 0.0)")
    + """
class Gated(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain):
        ctx.save_for_backward(x, gain)
        return gated(x, gain)

    @staticmethod
    def backward(ctx, upstream):
        assert upstream.is_cuda
        x, gain = ctx.saved_tensors
        g = upstream * step(x, gain)
        {}
"""
)
_FORGETS_GAIN = "return g, (g * x).sum(0)"
_IN_PLACE = """
import torch

class Axpy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y, alpha):
        ctx.alpha = alpha
        {}
        return launch(x, y, alpha)

    @staticmethod
    def backward(ctx, upstream):
        return {}, upstream, None

def run(x, y, alpha):
    return Axpy.apply(x, y, alpha)

def launch("""


def _in_place(name, status, says, marking, gradient):
    return spoiled(name, "axpy", status, says, "\ndef run(", _IN_PLACE.format(marking, gradient))


def _backward(name, status, says, statement, task=_PROBLEM):
    return solution(
        name, task, status, says, _FUNCTION.format(statement), _GAIN, "return x + Gated.apply(x, self.gain)"
    )


CASES = [
    _backward("a right backward", "ok", "^$", "return g * gain, (g * x).sum(0)"),
    _backward("a backward that leaves a gradient out", "ok", "leaves out", "return None, (g * x).sum(0)"),
    _backward("a backward that declines", "ok", "not checked", "raise RuntimeError('for inference only')"),
    _backward("a backward that forgets a weight", "wrong", "gradient of argument 0", _FORGETS_GAIN),
    _backward("a weight's gradient averaged", "wrong", "gradient of gain", "return g * gain, (g * x).mean(0)"),
    _backward("a backward that fails", "wrong", "backward.*NameError", "return g * weight, None"),
    _in_place("a right backward in place", "ok", "^$", "ctx.mark_dirty(y)", "ctx.alpha * upstream"),
    _in_place("a right backward in place, unmarked", "ok", "^$", "", "ctx.alpha * upstream"),
    _in_place("a wrong backward in place", "wrong", "gradient of argument 0", "ctx.mark_dirty(y)", "upstream"),
    _in_place("a wrong backward in place, unmarked", "wrong", "gradient of argument 0", "", "upstream"),
    _backward(
        "a wrong backward, waived", "ok", "", _FORGETS_GAIN, replace(_PROBLEM, leniency=Leniency.of(None, "backward"))
    ),
]
