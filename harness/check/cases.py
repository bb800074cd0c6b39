"""The hard cases of a task: those kinds of hard input that lie in its domain, with their answers."""

from collections.abc import Iterator
from functools import partial

from harness.candidate.ranks import RANKS
from harness.check.compare import Target
from harness.check.hard import KINDS, harden
from harness.check.memory import Inputs, checksum
from harness.check.operators import are_scores, softmaxes
from harness.check.oracle import Case
from harness.check.problem import Problem
from harness.check.rehearsal import may_assert, survives
from harness.check.ties import picks_by_value
from harness.values.verdict import Shape


class HardCases:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._accepted: dict[str, bool] = {}
        self._kept: dict[tuple[Shape, str], tuple[Case | None, list[int]]] = {}

    def of(self, shape: Shape) -> Iterator[Case]:
        kinds = (kind for kind in KINDS if kind not in self._problem.leniency.waived and self._may_apply(kind))
        return filter(None, (self._case(shape, kind) for kind in kinds))

    def drop_damaged(self) -> bool:
        """A wild write by one candidate must not make the next one look wrong."""
        damaged = [key for key, (case, sums) in self._kept.items() if case and checksum(case.tensors()) != sums]
        for key in damaged:
            del self._kept[key]
        return bool(damaged)

    def _may_apply(self, kind: str) -> bool:
        if kind == "ties":
            return picks_by_value(self._problem.operators)
        return kind != "masked" or bool(softmaxes(self._problem.operators))

    def _applies(self, case: Case) -> bool:
        problem = self._problem
        if case.kind == "ties":
            return case.picks().can_judge_ties(case.targets)
        if case.kind == "masked":
            with problem.running(f"running the reference on {case.where}"):
                return are_scores(case.inputs, lambda: problem.solve(case.inputs), problem.operators)
        if not case.kind.endswith("-row"):
            return True
        # In a constant row every index ties for the maximum.
        if any(isinstance(at, Target) and at.exact for at in case.targets):
            return False
        return not (picks_by_value(problem.operators) and case.picks().hides_level_row(case.targets))

    def _case(self, shape: Shape, kind: str) -> Case | None:
        if (shape, kind) in self._kept:
            return self._kept[shape, kind][0]
        case = self._make(shape, kind)
        if case is None and kind == "signed":
            # A small input, such as a variance, may have to stay positive where the data need not.
            case = self._make(shape, kind, signs_all=False)
        # Making them is half of a small gate's time, and every leader faces them.
        if self._problem.device == "cuda" and not (case and case.is_large):
            self._kept[shape, kind] = case, checksum(case.tensors()) if case else []
        return case

    def _make(self, shape: Shape, kind: str, signs_all: bool = True) -> Case | None:
        """None where such inputs are outside the task's domain."""
        # An error on hard inputs can differ tenfold between draws, and a seed's is the measure for its mutants.
        ordinary = self._problem.inputs(shape, seed=list(KINDS).index(kind))
        change = partial(harden, kind=kind, signs_all=signs_all, has_buffers=bool(self._problem.task.published))
        inputs = self._problem.altered(ordinary, change)
        if RANKS.any(inputs is None) or inputs is None or not self._problem.accepts(inputs):
            return None
        if not RANKS.all(self._is_accepted(shape, kind, ordinary, inputs)):
            return None
        del ordinary
        case = Case(self._problem, shape, inputs, kind)
        return case if RANKS.all(case.is_in_domain()) and RANKS.all(self._applies(case)) else None

    def _is_accepted(self, shape: Shape, kind: str, ordinary: Inputs, hard: Inputs) -> bool:
        """On a GPU, a reference that checks its domain would ruin the CUDA context."""
        problem = self._problem
        if problem.device != "cuda" or not (problem.has_torch_reference and may_assert(problem.operators)):
            return True
        if kind not in self._accepted and not problem.is_huge(shape):
            with problem.running(f"running the reference on {kind} inputs"):
                hard_call, ordinary_call = partial(problem.solve, hard), partial(problem.solve, ordinary)
                self._accepted[kind] = survives(hard_call) or not survives(ordinary_call)
        return self._accepted.get(kind, False)
