"""What every worker that checks candidates does, and the one that does it on Triton's interpreter."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from weakref import WeakSet

import torch
import triton

from harness.candidate.layouts import pack_layouts
from harness.candidate.module import Candidate
from harness.candidate.no_gpu import PretendCard
from harness.candidate.ranks import RANKS
from harness.candidate.settings import use_exact_settings
from harness.candidate.shelf import Shelf
from harness.candidate.watch import tensors_in
from harness.check.arithmetic import chosen_precisions
from harness.check.gate import Gate
from harness.check.memory import Inputs
from harness.check.official import official_verdict
from harness.check.problem import Problem
from harness.hooks import autotuners, internals
from harness.hooks.interpreter import tap_interpreter
from harness.probe.holdings import holdings_of
from harness.probe.prober import Prober
from harness.probe.variations import has_integers
from harness.task import Survey, Task
from harness.timing.stopwatch import Stopwatch
from harness.values.card import Card
from harness.values.draft import Holdings
from harness.values.leniency import Leniency
from harness.values.precision import Precision
from harness.values.probe import Comparison, Probe, Signature
from harness.values.verdict import Figures, Shape, Status, Verdict

_STRICT = Leniency()


class Judge:
    device: str

    def __init__(self) -> None:
        use_exact_settings()
        self._gates = lru_cache(maxsize=4)(lambda task: Gate(Problem(task, self.device)))
        self._problems, self._shelf = WeakSet[Problem](), Shelf()
        self._prober = Prober(self._fresh, self._shelf)

    def is_healthy(self) -> bool:
        return True

    def signatures(
        self, task: Task, card: Card, source: str, like: Shape, shapes: tuple[Shape, ...]
    ) -> dict[Shape, Signature]:
        self._stand_in(card)
        return self._prober.signatures(self._gate(task).problem, task, source, like, shapes)

    def compare(
        self, task: Task, card: Card, seed: str, others: tuple[str, ...], probe: Probe, rounds: int
    ) -> tuple[Comparison, ...]:
        """Whether each of the others agrees with the seed on this call; on a GPU also its time, over so many rounds."""
        self._stand_in(card)
        problem = self._gate(task).problem
        problem.admit(probe.shape, probe.like)
        return self._prober.compare(
            problem, task, seed, others, probe, rounds, self._stopwatch_for(problem, probe.shape)
        )

    def precisions(self, task: Task, card: Card, source: str) -> tuple[Precision, ...]:
        self._stand_in(card)
        if not (gate := self._gate(task)).problem.has_torch_reference or RANKS.size > 1:
            return ()
        candidate = self._fresh(task, source)
        autotuners.hasten_autotuners(vars(candidate.module))
        shape = gate.problem.timed_shapes[0] if self.device == "cuda" else gate.middle
        return chosen_precisions(gate.problem, candidate, shape)

    def official(self, task: Task, card: Card, source: str) -> str:
        self._stand_in(card)
        return official_verdict(self._gate(task).problem, self._fresh(task, source))

    def holdings(self, task: Task, card: Card, source: str, shape: Shape) -> Holdings:
        self._stand_in(card)
        gate, candidate = self._gate(task), self._fresh(task, source)
        autotuners.hasten_autotuners(vars(candidate.module))
        return holdings_of(candidate, gate.fresh_case(shape))

    def _with_config(self, task: Task, source: str, number: int) -> Candidate:
        candidate = self._fresh(task, source)
        autotuners.prefer_config(vars(candidate.module), number)
        return candidate

    def _stand_in(self, card: Card) -> None:
        """Only a judge without a card needs to."""

    def _stopwatch_for(self, problem: Problem, shape: Shape) -> Stopwatch | None:
        return None

    def _gate(self, task: Task) -> Gate:
        gate = self._gates(replace(task, leniency=_STRICT))
        gate.problem.leniency = task.leniency
        self._problems.add(gate.problem)
        return gate

    def _fresh(self, task: Task, source: str) -> Candidate:
        return self._gate(task).load(source)

    def _survey(self, task: Task, card: Card, name: str, inputs_for: Callable[[Problem, Shape], Inputs]) -> Survey:
        gate = self._gate(task)
        problem = gate.problem
        layouts, sizes, integers = {}, {}, False
        for shape in problem.timed_shapes + problem.check_shapes:
            inputs = inputs_for(problem, shape)
            layouts[shape] = pack_layouts(inputs)
            sizes[shape] = tuple(tuple(tensor.shape) for tensor in tensors_in(inputs))
            integers = integers or has_integers(inputs)
        del inputs
        # A broken reference is reported before any candidate could take the blame.
        gate.fresh_case(gate.by_size[-1]).tensors()
        return Survey(
            device=name + f", {RANKS.size} ranks" * (RANKS.size > 1),
            timed=self.device == "cuda",
            card=card,
            torch_version=str(torch.__version__),
            triton_version=str(triton.__version__),
            timed_shapes=problem.timed_shapes,
            check_shapes=problem.check_shapes,
            work=problem.work,
            layouts=layouts,
            sizes=sizes,
            model_arguments=pack_layouts(problem.recipe.arguments) if problem.recipe else b"",
            operators=problem.operators,
            # Ranks that were given different lengths would not agree on the sizes of their messages.
            has_integers=integers and RANKS.size == 1,
            training=not problem.recipe or problem.recipe.training,
        )


class InterpreterJudge(Judge):
    device = "cpu"

    def __init__(self) -> None:
        super().__init__()
        self._pretend = PretendCard()
        tap_interpreter()

    def survey(self, task: Task, card: Card) -> Survey:
        self._stand_in(card)
        return self._survey(task, card, f"cpu ({card.target})", self._without_data)

    def trial(self, task: Task, card: Card, source: str, shape: Shape, to_beat_us: float | None) -> Verdict:
        self._gate(task).quick(self._candidate(task, card, source))
        return Verdict(Status.OK, shapes=(Figures(shape),))

    def gate(self, task: Task, card: Card, source: str, shapes: tuple[Shape, ...], small: bool, full: bool) -> Verdict:
        candidate = self._candidate(task, card, source)
        note = self._gate(task).full(candidate, partial(self._fresh, task, source)) if small else ""
        return Verdict(Status.OK, shapes=tuple(map(Figures, shapes)), weights=candidate.weights, note=note)

    def errors(self, task: Task, card: Card, source: str) -> dict[str, float]:
        candidate = self._candidate(task, card, source)
        return self._gate(task).errors(candidate, partial(self._fresh, task, source))

    def config(self, task: Task, card: Card, source: str, number: int) -> Verdict:
        self._stand_in(card)
        self._gate(task).brief(self._with_config(task, source, number))
        return Verdict(Status.OK)

    def _candidate(self, task: Task, card: Card, source: str) -> Candidate:
        self._stand_in(card)
        return self._fresh(task, source)

    def _stand_in(self, card: Card) -> None:
        self._pretend.card = card
        internals.stand_in_for(card)

    @staticmethod
    def _without_data(problem: Problem, shape: Shape) -> Inputs:
        return problem.inputs(shape) if shape in problem.check_shapes else problem.outlined_inputs(shape)
