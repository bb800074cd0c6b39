"""Kernels that are off by a few roundings where a task magnifies those, and kernels that are off by more."""

from dataclasses import replace

from tests.gallery.case import edited, spoiled
from tests.gallery.problems import kernel, problem, solution

_PRODUCT = kernel("times", "x * tl.load(a_ptr + at, inside)")
_BY_HAND = """y = (x + 1.5).view({shape})
mean, variance = y.double().mean({axes}, True) * (1 + {off}), y.double().var({axes}, False, True)
return times((y - mean.float()).view(12, 40), (variance.float() + {epsilon}).rsqrt().expand_as(y).flatten().clone())"""
# Each reference, and the shape and axes over which it takes its means.
_NORMS = {
    "batch norm": ("F.batch_norm(y, None, None, training=True)", (12, 40), 0),
    "instance norm": ("F.instance_norm(y.view(3, 4, 40)).view(12, 40)", (12, 40), 1),
    "group norm": ("F.group_norm(y.view(3, 4, 40), 2, y.new_ones(4)).view(12, 40)", (6, 80), 1),
    "layer norm": ("F.layer_norm(y, [40], y.new_ones(40))", (12, 40), 1),
    "spelt-out norm": ("(y - y.mean(1, True)) * (y.var(1, False, True) + 1e-5).rsqrt()", (12, 40), 1),
}


def _after_a_bias(norm, fault, status, off=0.0, epsilon=1e-5):
    reference, shape, axes = _NORMS[norm]
    forward = _BY_HAND.format(shape=shape, axes=axes, off=off, epsilon=epsilon)
    task, says = problem("", f"y = x + 1.5\nreturn {reference}"), "(negative|tiny) inputs" * (status == "wrong")
    return solution(f"{norm} after a bias: {fault}", task, status, says, _PRODUCT, "", forward)


def _in_float64(name, status, says, formula):
    task = problem("", "return x.sigmoid()")
    task = replace(task, code=edited(task.code, "randn(12, 40)", "randn(12, 40, dtype=torch.float64)"))
    return solution(name, task, status, says, kernel("act", formula), "", "return act(x)")


def _float64_relu(name, status, says, *edits):
    case = spoiled(name, "relu", status, says, *edits)
    return replace(case, task=replace(case.task, dtype="float64"))


CASES = [
    *(_after_a_bias(norm, "its mean a few roundings off", "ok", off=8e-7) for norm in _NORMS),
    *(_after_a_bias(norm, "its mean 200 roundings off", "wrong", off=1.5e-5) for norm in ("batch norm", "layer norm")),
    _after_a_bias("group norm", "another epsilon", "wrong", epsilon=1.1e-5),
    _in_float64("a float64 problem in float64", "ok", "", "1 / (1 + tl.exp(-x))"),
    _in_float64("a float64 problem in float32", "wrong", "ordinary", "tl.sigmoid(x.to(tl.float32))"),
    _float64_relu("a float64 task in float64", "ok", ""),
    _float64_relu("a float64 task in float32", "wrong", "ordinary", "tl.maximum(x,", "tl.maximum(x.to(tl.float32),"),
]
