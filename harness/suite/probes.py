"""The audits that run a task's code. Each yields what it finds wrong."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from harness.candidate.ranks import RANKS
from harness.check.cases import HardCases
from harness.check.compare import Target
from harness.check.hard import is_float
from harness.check.memory import Inputs
from harness.check.oracle import Case, leaves
from harness.check.problem import Problem
from harness.suite.traced import GATHERS, traced_work
from harness.values.verdict import Refusal, Shape, shape_name

_WORK_SLACK = 0.1
_MOSTLY = 0.99
_LEAST_RANGE = 10
# For each width of mantissa: a scaling that is plainly more than rounding, and the next mantissa down.
_FAULTS = {7: (1.02, 3), 10: (1.005, 3), 23: (1.001, 7), 52: (1.000001, 23)}

_Spoiler = Callable[[torch.Tensor, Inputs], torch.Tensor | None]


def precision(problem: Problem) -> Iterator[str]:
    """The reference in the task's dtype, judged by itself in a wider one, or by the task's own comparison."""
    for shape in problem.check_shapes:
        case = Case(problem, shape)
        if not problem.accepts(case.inputs):
            yield f"{case.where}: `accepts` refuses the task's own inputs"
        pairs = list(zip(case.targets, _results(problem, case.inputs), strict=True))
        if problem.has_comparison:
            pairs = pairs[len(pairs) - len(problem.inplace) :]
            if found := _objection(case, lambda at, _: at):
                yield f"{case.where}: the reference's own answer is wrong: {found}"
        for target, got in pairs:
            if isinstance(target, Target) and (found := target.mismatch(got)):
                yield f"{case.where}: the reference disagrees with itself run again in higher precision: {found}"


def quality(problem: Problem) -> Iterator[str]:
    yield from _miscounts(problem)
    shape = _largest(problem)
    inputs, others = problem.inputs(shape), problem.inputs(shape)
    for index, (ours, theirs) in enumerate(zip(_results(problem, inputs), _results(problem, others), strict=True)):
        if not isinstance(ours, torch.Tensor):
            continue
        where, wide = f"output {index} at shape {shape_name(shape)}", ours.double()
        if bool(wide.isnan().any()) or not bool(wide.isfinite().any()):
            yield f"{where} holds NaN or nothing finite"
        elif torch.equal(wide, theirs.double()) or (wide.numel() > 1 and bool((wide == wide.flatten()[0]).all())):
            yield f"{where} is constant, so a kernel need not compute it"
        elif float((wide == 0).double().mean()) > _MOSTLY:
            yield f"{where} is over {_MOSTLY:.0%} zeros"


def traced(problem: Problem, shape: Shape) -> tuple[int, int]:
    """On meta tensors, unless the reference needs data. Then only a check shape can be traced."""
    try:
        return _traced(problem, shape, "meta")
    except Refusal:
        if shape not in problem.check_shapes:
            raise
    return _traced(problem, shape, problem.device)


def _traced(problem: Problem, shape: Shape, device: str) -> tuple[int, int]:
    inputs = problem.inputs(shape, device)
    with problem.running(f"tracing the reference on shape {shape_name(shape)}"):
        return traced_work(problem.reference, inputs, over_links=RANKS.size > 1)


def _miscounts(problem: Problem) -> list[str]:
    """Without data, a gather seems to read a place for each index, though padding may name one place many times."""
    with_data = partial(_miscount, problem, _largest(problem), problem.device)
    try:
        found = [said for shape in problem.timed_shapes if (said := _miscount(problem, shape, "meta"))]
    except Refusal:
        return list(filter(None, [with_data()]))
    return [] if found and _may_be_padded(problem) and not with_data() else found


def _may_be_padded(problem: Problem) -> bool:
    """Padding can only make a trace see more bytes than are needed."""
    if problem.task.metric != "GB/s" or not any(name in GATHERS for name, _, _ in problem.operators):
        return False
    traces = ((problem.work[shape], _traced(problem, shape, "meta")[0]) for shape in problem.timed_shapes)
    return all(claimed <= (1 + _WORK_SLACK) * seen for claimed, seen in traces)


def _miscount(problem: Problem, shape: Shape, device: str) -> str:
    is_flops = problem.task.metric == "TFLOP/s"
    least = most = 1.0
    if is_flops and re.search("causal|tri[lu]", problem.task.code):
        least = 1 / 2  # A kernel may skip the half of a product that a triangular mask throws away.
    elif not is_flops and RANKS.size > 1:
        # Of a collective's largest tensor, a rank keeps its own share and sends the rest, twice for an all-reduce.
        most = 2 * (least := (RANKS.size - 1) / RANKS.size)
    claimed, seen = problem.work[shape], _traced(problem, shape, device)[is_flops]
    if least * (1 - _WORK_SLACK) * seen <= claimed <= most * (1 + _WORK_SLACK) * seen:
        return ""
    unit = "FLOPs" if is_flops else "bytes"
    return f"canonical_work gives {claimed:.4g} {unit} at {shape_name(shape)}; the reference needs {seen:.4g}"


def gates(problem: Problem) -> Iterator[str]:
    """Each wrong answer must fail on some case that the full gate has."""
    bits = {torch.bfloat16: 7, torch.float16: 10, torch.float64: 52}.get(problem.dtype, 23)
    factor, fewer = _FAULTS[bits]
    wrongs: dict[str, _Spoiler] = {
        "returns zeros": lambda at, _: torch.zeros_like(at),
        "returns its input": _alike,
        "drops the tail of each row": lambda at, _: _without_tail(at),
    }
    hard, largest = HardCases(problem), _largest(problem)
    cases = [*(Case(problem, shape) for shape in problem.check_shapes), *hard.of(largest)]
    if any(map(is_float, _results(problem, problem.inputs(largest)))):
        wrongs[f"scales its result by {factor}"] = _of_floats(lambda at: at * factor)
        wrongs[f"keeps {fewer} bits of mantissa"] = _of_floats(lambda at: _rounded(at, fewer))
    limits = "the task's compare" if problem.has_comparison else "the tolerance"
    for name, wrong in wrongs.items():
        if not any(_objection(case, wrong) for case in cases):
            yield f"a kernel that {name} would pass; tighten {limits}, or change the inputs"


def _objection(case: Case, spoil: _Spoiler) -> str:
    """What the gate has against the reference's answer, with each of its tensors spoiled."""
    problem, inputs = case.problem, case.inputs
    with problem.running("running the reference"):
        answer = problem.solve(inputs)
    returned, changed = tree_map_only(torch.Tensor, lambda at: spoil(at, inputs), answer)
    left = dict(zip(problem.inplace, changed, strict=True))
    found = case.mismatch(returned, tuple(left.get(at, value) for at, value in enumerate(inputs)))
    return (found or "it is refused on another rank") * RANKS.any(found)


def span(problem: Problem) -> Iterator[str]:
    inputs = problem.inputs(_largest(problem))
    floats = {at: value.double() for at, value in enumerate(inputs) if is_float(value) and value.numel() > 1}
    for at, value in enumerate(inputs):
        if isinstance(value, torch.Tensor) and not any(_matters(problem, shape, at) for shape in problem.check_shapes):
            yield f"argument {at} does not affect the output"
    for at, values in floats.items():
        sizes = values[values.isfinite() & (values != 0)].abs().sort().values
        # Weights may well be positive, or near 1. The data must not be.
        is_data = values.numel() == max(other.numel() for other in floats.values())
        takes_both_signs = problem.accepts((*inputs[:at], -inputs[at], *inputs[at + 1 :]))
        if bool(values.min() == values.max()):
            yield f"argument {at} holds one value throughout"
        elif is_data and takes_both_signs and not values.min() < 0 < values.max():
            yield f"argument {at} has one sign only"
        elif is_data and len(sizes) > 2 * _LEAST_RANGE and sizes[-1] < _LEAST_RANGE * sizes[0]:
            yield f"the magnitudes of argument {at} lie within a factor of {_LEAST_RANGE}"


def _matters(problem: Problem, shape: Shape, at: int) -> bool:
    inputs, other = problem.inputs(shape), problem.inputs(shape)[at]
    if RANKS.any(other.shape != inputs[at].shape or torch.equal(other, inputs[at])):
        other = inputs[at] * 0.5 + 0.25 if is_float(other) else inputs[at].flip(tuple(range(other.dim())))
        if RANKS.all(torch.equal(other, inputs[at])):
            return inputs[at].numel() == 1 or not is_float(other)  # A fixed length or table has no other valid value.
    if not problem.accepts(changed := (*inputs[:at], other, *inputs[at + 1 :])):
        return False
    results = _results(problem, inputs), _results(problem, changed)
    pairs = [
        (a.double().nan_to_num(), b.double().nan_to_num()) for a, b in zip(*results, strict=True) if torch.is_tensor(a)
    ]
    # Adding an input and taking it away again changes a result only by rounding.
    return RANKS.any(any(a.shape != b.shape or bool((a - b).norm() > 1e-5 * a.norm()) for a, b in pairs))


def _largest(problem: Problem) -> Shape:
    return max(problem.check_shapes, key=problem.work.__getitem__)


def _results(problem: Problem, inputs: Inputs) -> list[Any]:
    with problem.running("running the reference"):
        returned, changed = problem.solve(inputs)
    return leaves(returned) + changed


def _of_floats(change: Callable[[torch.Tensor], torch.Tensor]) -> _Spoiler:
    return lambda at, _: change(at.double()).to(at.dtype) if is_float(at) else at


def _alike(result: torch.Tensor, inputs: Inputs) -> torch.Tensor | None:
    """The first input that could be passed off as this result. Without one, what must fail."""
    same = (at for at in inputs if torch.is_tensor(at) and at.numel() == result.numel() and at.dtype == result.dtype)
    return next((tensor.reshape(result.shape) for tensor in same), None)


def _without_tail(tensor: torch.Tensor) -> torch.Tensor:
    cut = tensor.clone()
    torch.atleast_1d(cut)[..., -1:] = 0
    return cut


def _rounded(tensor: torch.Tensor, bits: int) -> torch.Tensor:
    mantissa, exponent = torch.frexp(tensor)
    return torch.ldexp((mantissa * 2 ** (bits + 1)).round() / 2 ** (bits + 1), exponent)
