"""The part of the full gate that runs on the check shapes: awkward sizes, hard inputs, fresh data, and the rules."""

import torch

from harness.candidate.module import Candidate
from harness.candidate.watch import tensors_in
from harness.check.call import Call, checked_call, right_without_triton
from harness.check.compare import Target
from harness.check.hard import KINDS, harden
from harness.check.memory import Arguments
from harness.check.oracle import Case
from harness.check.problem import Inputs, Problem
from harness.verdict import Refusal, Shape, Status


class Gate:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.by_size = sorted(problem.check_shapes, key=problem.work.__getitem__)
        self._middle = self.by_size[len(self.by_size) // 2]
        self._accepted: dict[str, bool] = {}

    def fresh_case(self, shape: Shape) -> Case:
        # Its reference runs only after the candidate has answered, so there is no answer in memory to find.
        return Case(self.problem, shape, self.problem.inputs(shape))

    def quick(self, candidate: Candidate) -> None:
        checked_call(candidate, self.fresh_case(self._middle), Arguments())

    def full(self, candidate: Candidate) -> None:
        largest = self.by_size[-1]
        for shape in self.by_size:
            checked_call(candidate, self.fresh_case(shape), Arguments())
        case, call = self._repeat(candidate, largest)
        cases = [case]
        # The interpreter is thousands of times slower than a GPU, so it gets hard inputs on two shapes.
        on_gpu = self.problem.device == "cuda"
        for shape in reversed(self.by_size) if on_gpu else dict.fromkeys([largest, self._middle]):
            buffers = Arguments()
            for kind in KINDS:
                if hard := self._hard_case(shape, kind):
                    checked_call(candidate, hard, buffers)
                    cases += [hard] * (shape == largest)
        call.watch.require_triton(call.arguments, call.returned, case.where, self.problem.task.is_model)
        # An honest ReLU that starts from a clone has nothing left to do on positive inputs, so every kind is asked.
        if any(map(_has_nonzero, cases)) and all(right_without_triton(candidate, c, Arguments()) for c in cases):
            reason = "the result is right even when its Triton launches are skipped, so they do not compute it"
            raise Refusal(Status.REJECTED, f"{case.where}: {reason}")

    def _repeat(self, candidate: Candidate, shape: Shape) -> tuple[Case, Call]:
        """New data at the same addresses, then the same data again."""
        buffers = Arguments()
        first_case, case = self.fresh_case(shape), self.fresh_case(shape)
        first = checked_call(candidate, first_case, buffers)
        second = checked_call(candidate, case, buffers)
        if not self.problem.task.is_model:
            second.watch.require_little_torch(second.arguments, second.returned, case.where)
        if _own_buffers(first) & _own_buffers(second):
            reason = "two calls returned the same buffer, so the second overwrote the first one's result"
            raise Refusal(Status.WRONG, f"{case.where}: {reason}; allocate the output in each call")
        if checked_call(candidate, case, buffers).watch.launches != second.watch.launches:
            reason = "it launches other kernels for data it has seen before; results may not be cached"
            raise Refusal(Status.REJECTED, f"{case.where}: {reason}")
        return case, second

    def _hard_case(self, shape: Shape, kind: str) -> Case | None:
        """None where such inputs are outside the task's domain."""
        ordinary = self.problem.inputs(shape)
        inputs = harden(ordinary, kind)
        if inputs is None or not self._is_accepted(kind, ordinary, inputs):
            return None
        case = Case(self.problem, shape, inputs, kind)
        try:
            targets = case.targets
        except Refusal as refusal:
            if refusal.retire:
                raise
            return None
        # In a constant row every index ties for the maximum.
        ties = kind.endswith("-row") and any(isinstance(target, Target) and target.exact for target in targets)
        return case if case.is_finite and not ties else None

    def _is_accepted(self, kind: str, ordinary: Inputs, hard: Inputs) -> bool:
        """Ask on the CPU: on a GPU, a reference that checks its domain would ruin the CUDA context."""
        if self.problem.device != "cuda":
            return True
        if kind not in self._accepted:
            with self.problem.running(f"running the reference on {kind} inputs"):
                self._accepted[kind] = self._runs_on_cpu(hard) or not self._runs_on_cpu(ordinary)
        return self._accepted[kind]

    def _runs_on_cpu(self, inputs: Inputs) -> bool:
        try:
            self.problem.solve(tuple(x.cpu() if isinstance(x, torch.Tensor) else x for x in inputs))
        except Exception:
            return False
        return True


def _has_nonzero(case: Case) -> bool:
    return any(isinstance(target, Target) and bool(target.values.ne(0).any()) for target in case.targets)


def _own_buffers(call: Call) -> set[int]:
    addresses = [{t.untyped_storage().data_ptr() for t in tensors_in(part)} for part in (call.returned, call.arguments)]
    return addresses[0] - addresses[1] - {0}
