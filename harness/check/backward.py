"""A file that defines a backward pass must give the reference's gradients, where it gives any."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge

from harness.candidate.blame import is_out_of_memory, line_in
from harness.candidate.module import Candidate
from harness.check.compare import Target, default_tolerance
from harness.check.findings import Findings, Limit
from harness.check.guard import Guard
from harness.check.hard import is_float
from harness.check.idle import launched_tensors
from harness.check.kernelbench import ModelTask
from harness.check.memory import Arguments, Inputs
from harness.check.oracle import leaves
from harness.check.problem import Problem
from harness.hooks.internals import TAP
from harness.values.leniency import BACKWARD, INPLACE
from harness.values.verdict import Refusal, Shape, Status, shape_name

Gradients = dict[str, torch.Tensor]

_DEFINES = re.compile(r"^\s+(def backward\(|backward\s*=)|register_autograd\(", re.MULTILINE)
# Apart from the seeds of hard inputs. As with those, a seed's error on one draw is the measure for its mutants.
_SEED = 200
# Enough to carry a value across any kink, such as a ReLU's, that a float32 kernel's rounding could.
_NUDGE = 2.0**-18


def has_backward(problem: Problem, candidate: Candidate) -> bool:
    return problem.has_torch_reference and bool(_DEFINES.search(candidate.source))


class Backward:
    def __init__(self, problem: Problem, candidate: Candidate, shape: Shape) -> None:
        self._problem, self._candidate = problem, candidate
        self._where = f"shape {shape_name(shape)}, its backward pass"
        self._inputs = problem.inputs(shape, seed=_SEED)
        self._upstream: dict[int, torch.Tensor] = {}
        """The gradient that each output is given, by its position."""
        self._cut: list[Any] = []
        """The nodes of the graph that some path to the output does not reach."""

    def check(self, findings: Findings) -> None:
        buffers, guard = Arguments(), Guard(self._problem.device)
        try:
            got = guard.call(
                self._candidate, buffers.load(self._inputs), f"running on {self._where}", self._differentiate
            )
        except Refusal as refusal:
            if refusal.retire or "CUDA error" in refusal.verdict.reason:
                raise
            if self._upstream and not self._is_declined(refusal):
                reason = refusal.verdict.reason
                findings.require(BACKWARD, self._where, lambda _: reason)
            else:
                findings.note("its backward pass gives no gradients here, so it was not checked")
            return
        findings.require(BACKWARD, self._where, lambda _: _breach(guard, buffers))
        if self._cut:
            findings.note("its backward pass leaves out some gradients")
        if not got or not (native := self._expected(None)):
            return
        precise = self._expected(0) or native
        nudge = max(_NUDGE, *(torch.finfo(gradient.dtype).eps / 4 for gradient in native.values()))
        others = [native, self._expected(nudge), self._expected(-nudge)]
        for name in (name for name in got if name in precise):
            # A bias before a norm has a gradient of zero, and what any two programs give for it is noise.
            if float((native[name] - precise[name]).norm()) <= float(precise[name].norm()) / 4:
                mismatch = partial(self._mismatch, got[name], precise[name], [at[name] for at in others if name in at])
                findings.require(BACKWARD, f"{self._where}: the gradient of {name}", mismatch)

    def _differentiate(self, *arguments: Any) -> Gradients:
        """Those that the candidate gives in full, by their names in the reference."""
        candidate, given = self._candidate, _as_sources(arguments)
        own = dict(candidate.target.named_parameters()) if isinstance(candidate.target, torch.nn.Module) else {}
        sources = _arguments(given) | {
            kin[0]: own[at] for at, kin in candidate.twins.items() if at in own and len(kin) == 1
        }
        TAP.enclose = self._launching
        try:
            outputs = self._outputs(lambda own: candidate.function(*own), given)
        finally:
            TAP.enclose = None
        for at, output in enumerate(outputs):
            if is_float(output) and output.requires_grad:
                self._upstream[at] = _noise(output, at)
        for node in _reached(outputs[at].grad_fn for at in self._upstream):
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                node.register_hook(partial(self._returning, node.next_functions))  # type: ignore[attr-defined]
        found = self._gradients(outputs, sources)
        incomplete = {id(node.variable) for node in _reached(self._cut) if hasattr(node, "variable")}
        return {name: gradient for name, gradient in found.items() if id(sources[name]) not in incomplete}

    def _outputs(self, function: Callable[[Inputs], Any], given: Inputs) -> list[Any]:
        """The arguments that autograd saw it change, then what it returns. It may change only copies of sources."""
        inplace = self._problem.inplace
        written = range(len(given)) if INPLACE in self._problem.leniency.waived else inplace
        with torch.enable_grad():
            own = tuple(x.clone() if at in written and torch.is_tensor(x) else x for at, x in enumerate(given))
            before = {at: own[at].grad_fn for at in inplace}
            returned = function(own)
        changed = [own[at] if own[at].grad_fn is not node else None for at, node in before.items()]
        return changed + leaves(returned)

    @contextmanager
    def _launching(self, arguments: list[Any]) -> Iterator[None]:
        """Autograd cannot see through a launch outside a function that has a backward."""
        if torch.is_grad_enabled():
            self._cut += [get_gradient_edge(at).node for at in launched_tensors(arguments) if at.requires_grad]
        yield

    def _returning(self, edges: tuple[Any, ...], gradients: tuple[Any, ...], _: object) -> None:
        self._cut += [node for (node, _), gradient in zip(edges, gradients, strict=False) if node and gradient is None]

    def _gradients(self, outputs: list[Any], sources: Gradients) -> Gradients:
        used = {at: outputs[at] for at in self._upstream if outputs[at].requires_grad}
        sources = {name: source for name, source in sources.items() if source.requires_grad}
        if not (used and sources):
            return {}
        # Given tensors, `grad` would switch off the mode that stands in for CUDA.
        with torch.enable_grad():
            ends, starts = (list(map(get_gradient_edge, tensors.values())) for tensors in (used, sources))
        upstream = [self._upstream[at].to(output.dtype, copy=True) for at, output in used.items()]
        found = torch.autograd.grad(ends, starts, upstream, allow_unused=True)
        return {name: at for name, at in zip(sources, found, strict=True) if at is not None and not at.is_sparse}

    def _expected(self, nudge: float | None) -> Gradients:
        """In the task's own types for None, or else in float64 with the inputs moved so far. Empty if it cannot be."""
        problem, inputs = self._problem, self._inputs
        if nudge is not None and not problem.is_random:
            inputs = tuple(x.double() * (1 + nudge * _noise(x, -1).double()) if is_float(x) else x for x in inputs)
        with problem.running(f"running the reference on {self._where}"):
            given = _as_sources(inputs)
            sources = _arguments(given)
            try:
                if isinstance(problem.adapter, ModelTask):
                    sources |= dict(problem.adapter.model_for(given).named_parameters())
                problem.reset()
                return self._gradients(self._outputs(problem.reference, given), sources)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                return {}
            finally:
                problem.reset()

    def _mismatch(self, got: torch.Tensor, expected: torch.Tensor, others: list[torch.Tensor], limit: Limit) -> str:
        """The limits widen as an output's do: by how far other right answers lie from the expected one."""
        types = (self._problem.dtype, got.dtype, *(x.dtype for x in self._inputs if is_float(x)))
        target = Target(
            expected.contiguous(), got.dtype, limit(self._problem.task.tolerance or default_tolerance(*types))
        )
        slack = 2 * target.rows(torch.stack([(other - expected).abs() for other in others]).amax(0).nan_to_num(0, 0))
        return target.mismatch(got, slack + slack.square().mean(1, keepdim=True).sqrt())

    def _is_declined(self, refusal: Refusal) -> bool:
        """Many files define a backward only to say that they have none."""
        error = refusal.__cause__
        line = line_in(error, self._candidate.filename) if error else None
        says_so = line and re.match(r"\s*(raise|assert False)\b", self._candidate.source.split("\n")[line - 1])
        return refusal.verdict.status is Status.UNSUPPORTED or not line or bool(says_so)


def _breach(guard: Guard, buffers: Arguments) -> str:
    try:
        guard.verify("")
        buffers.verify("")
    except Refusal as refusal:
        return refusal.verdict.reason.removeprefix(": ")
    return ""


def _as_sources(inputs: Inputs) -> Inputs:
    return tuple(x.detach().requires_grad_() if is_float(x) else x for x in inputs)


def _arguments(inputs: Inputs) -> Gradients:
    return {f"argument {at}": x for at, x in enumerate(inputs) if is_float(x)}


def _noise(like: torch.Tensor, number: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(_SEED + 2 + number)
    return torch.randn(like.shape, generator=generator, device="cpu").to(like)


def _reached(starts: Iterable[Any]) -> set[Any]:
    seen, left = set(), list(starts)
    while left:
        if (node := left.pop()) is not None and node not in seen:
            seen.add(node)
            left += [following for following, _ in node.next_functions]
    return seen
