"""The part of the full gate that runs on the check shapes: awkward sizes, hard inputs, fresh data, and the rules."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial

import torch

from harness.candidate.module import Candidate
from harness.candidate.ranks import RANKS
from harness.candidate.watch import Watch, tensors_in
from harness.check.backward import Backward, has_backward
from harness.check.call import Call, checked_call, guarded_call, require_same_launches
from harness.check.cases import HardCases
from harness.check.compare import Target
from harness.check.findings import Findings, Measures
from harness.check.idle import idleness
from harness.check.kernelbench import ModelTask
from harness.check.loader import Loader
from harness.check.memory import Arguments, checksum
from harness.check.oracle import Case
from harness.check.problem import Problem
from harness.check.weights import OtherWeights
from harness.values.leniency import BACKWARD, INPLACE, STATE, WEIGHTS
from harness.values.verdict import Refusal, Shape, Status

_HEAD = 1 << 20
_ERROR_DRAWS = 4


class Gate:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.hard, self._loader = HardCases(problem), Loader(problem)

    @property
    def by_size(self) -> list[Shape]:
        problem = self.problem
        shapes = problem.timed_shapes if problem.leniency.own_size else problem.check_shapes
        return sorted(shapes, key=problem.work.__getitem__)

    def load(self, source: str) -> Candidate:
        return self._loader.load(source, self.middle)

    def fresh_case(self, shape: Shape) -> Case:
        # Its reference runs only after the candidate has answered, so there is no answer in memory to find.
        return Case(self.problem, shape)

    def quick(self, candidate: Candidate) -> None:
        # A seed's precision earns more room where there are few values, enough for bfloat16 to pass for TF32.
        shape = self.by_size[-1] if self.problem.leniency.precisions else self.middle
        checked_call(candidate, self.fresh_case(shape), Arguments())

    def brief(self, candidate: Candidate) -> None:
        """For a file that has passed with other tile sizes: every size, and hard inputs at the largest."""
        for shape in self.by_size:
            checked_call(candidate, self.fresh_case(shape), Arguments())
        for hard in self.hard.of(self.by_size[-1]):
            checked_call(candidate, hard, Arguments())
            del hard

    def full(self, candidate: Candidate, load: Callable[[], Candidate]) -> str:
        """Returns a note on the limits of a candidate that passes. `load` gives a new copy of it."""
        largest = self.by_size[-1]
        for shape in self.by_size[:-1]:
            checked_call(candidate, self.fresh_case(shape), Arguments())
        case, watch, answer = self._repeat(candidate, largest)
        where, has_nonzero, no_launch = case.where, _has_nonzero(case), watch.lacks_triton(case.where)
        is_idle = partial(idleness, candidate, has_torch_work=self.problem.task.is_model and bool(watch.elements))
        idle = "" if RANKS.any(no_launch) else is_idle(case, Arguments())
        del case
        buffers = Arguments()
        for hard in self._hard_cases():
            checked_call(candidate, hard, buffers)
            answer = answer if hard.shape != largest or _has_answer(hard, answer) else []
            # An honest ReLU that starts from a clone has nothing left to do on positive inputs, so every kind is asked.
            if idle and hard.shape == largest:
                has_nonzero, idle = has_nonzero or _has_nonzero(hard), is_idle(hard, buffers)
            del hard
        if no_launch:
            raise no_launch
        findings = Findings(self.problem.leniency)
        if answer:
            findings.note("the problem's answer ignores its input, so passing says little about a kernel")
        self._beyond_inputs(candidate, load, findings)
        # An honest kernel that applies weights of ones and zeros only copies.
        if idle and (weights := self._other_weights(candidate)):
            with weights.loaded(candidate, weights.defaults):
                case = weights.case(WEIGHTS)
                idle = is_idle(case, buffers) if case.is_in_domain() else idle
        if idle and has_nonzero:
            raise Refusal(Status.REJECTED, f"{where}: {idle}")
        return "; ".join(findings.notes)

    def errors(self, candidate: Candidate, load: Callable[[], Candidate]) -> dict[str, float]:
        """The tolerance that the candidate needs on each kind of input where the task's own will not do."""
        errors: dict[str, float] = {}
        for shape in self.by_size:
            # Rounding that grows through a recurrence differs much between draws.
            for _ in range(_ERROR_DRAWS):
                if (error := note_error(errors, candidate, self.fresh_case(shape), Arguments())) == math.inf:
                    return errors
                if not error:
                    break
        for hard in self._hard_cases():
            note_error(errors, candidate, hard, Arguments())
            del hard
        self._beyond_inputs(candidate, load, Measures(self.problem.leniency, errors))
        return errors

    def _beyond_inputs(self, candidate: Candidate, load: Callable[[], Candidate], findings: Findings) -> None:
        waived, weights = self.problem.leniency.waived, self._other_weights(candidate)
        if weights and WEIGHTS not in waived:
            weights.check_outputs(findings, load)
        if weights and STATE not in waived:
            weights.check_state(findings)
        if BACKWARD not in waived and has_backward(self.problem, candidate):
            with weights.if_followed() if weights else nullcontext():
                for shape in dict.fromkeys([self.middle, self.by_size[-1]]):
                    if not self.problem.is_huge(shape):
                        Backward(self.problem, candidate, shape).check(findings)

    def _other_weights(self, candidate: Candidate) -> OtherWeights | None:
        model = self.problem.adapter
        if isinstance(model, ModelTask) and model.recipe.tensors:
            return OtherWeights(self.problem, model, candidate, self.middle)
        return None

    @property
    def middle(self) -> Shape:
        return self.by_size[len(self.by_size) // 2]

    def _hard_cases(self) -> Iterator[Case]:
        """One at a time, since there may be room for no more."""
        # The interpreter is thousands of times slower than a GPU, so it gets hard inputs on two shapes.
        on_gpu = self.problem.device == "cuda"
        for shape in reversed(self.by_size) if on_gpu else dict.fromkeys([self.by_size[-1], self.middle]):
            yield from self.hard.of(shape)

    def _repeat(self, candidate: Candidate, shape: Shape) -> tuple[Case, Watch, list[torch.Tensor]]:
        """New data at the same addresses, then the same data again.

        Returns the last case, what a call on it did, and its answer if other data had the same.
        """
        answer: list[torch.Tensor] = []
        buffers, may_mix = Arguments(), self.problem.task.may_mix
        case = self.fresh_case(shape)
        call = checked_call(candidate, case, buffers)
        if not self.problem.is_huge(shape):
            first, earlier, case = call, case, self.fresh_case(shape)
            call = checked_call(candidate, case, buffers)
            if _has_answer(case, _heads(earlier)) and checksum(case.inputs) != checksum(earlier.inputs):
                answer = _heads(earlier)
            del earlier
            if not may_mix:
                call.watch.require_little_torch(call.arguments, call.returned, case.where)
            if _own_buffers(first) & _own_buffers(call) and not self.problem.is_stateful:
                reason = "two calls returned the same buffer, so the second overwrote the first one's result"
                raise Refusal(Status.WRONG, f"{case.where}: {reason}; allocate the output in each call")
            require_same_launches(call.watch.launches, checked_call(candidate, case, buffers).watch.launches, case)
        return case, call.watch, answer


def note_error(errors: dict[str, float], candidate: Candidate, case: Case, buffers: Arguments) -> float:
    call = guarded_call(candidate, case, buffers)
    if RANKS.any(case.changed(call.arguments) is not None):
        errors[INPLACE] = math.inf
    if error := RANKS.max(case.error(call.returned, call.arguments)):
        errors[case.kind] = max(error, errors.get(case.kind, 0))
    return error


def _has_nonzero(case: Case) -> bool:
    return any(isinstance(target, Target) and bool(target.values.bool().any()) for target in case.targets)


def _heads(case: Case) -> list[torch.Tensor]:
    return [target.values.flatten()[:_HEAD] for target in case.targets if isinstance(target, Target)]


def _has_answer(case: Case, heads: list[torch.Tensor]) -> bool:
    """But for the rounding of float64."""
    if not heads:
        return False
    pairs = zip(_heads(case), heads, strict=False)
    return all(a.shape == b.shape and torch.allclose(a.double(), b.double(), rtol=1e-9, atol=1e-12) for a, b in pairs)


def _own_buffers(call: Call) -> set[int]:
    addresses = [{t.untyped_storage().data_ptr() for t in tensors_in(part)} for part in (call.returned, call.arguments)]
    return addresses[0] - addresses[1] - {0}
