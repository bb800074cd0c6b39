"""The worker that checks candidates on a GPU, and times them."""

import gc
import math
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch

from harness.candidate.module import Candidate
from harness.candidate.ranks import RANKS
from harness.check.call import checked_call
from harness.check.gate import Gate, note_error
from harness.check.memory import poison
from harness.check.problem import Problem
from harness.hooks import internals
from harness.judges.judge import Judge
from harness.source.text import may_autotune
from harness.task import Survey, Task
from harness.timing.contestants import Ceiling, Contestant, Eager, Entrant
from harness.timing.fixture import Fixtures
from harness.timing.stopwatch import Stopwatch
from harness.values.card import Card
from harness.values.leniency import INPLACE, MAX_ERROR, ORDINARY, Leniency
from harness.values.verdict import LONG_US, Refusal, Shape, Status, Verdict

T = TypeVar("T")

# After so many samples, stop if their lower median is this many times the time to beat.
_GIVE_UP = {2: 1.01, 4: 0.999, 8: 0.0}
_GIVE_UP_ON_LONG = {1: 1.25, 2: 0.0}
_GATE_SAMPLES = 3
_VERDICT_SAMPLES = 30
_STEADY_SPREAD = 0.005
_SLOW_US = 20_000
_EAGER_SAMPLES = 7
_MOST_LOADED = {"timed": 8, "autotuned": 2}


class GpuJudge(Judge):
    device = "cuda"

    def __init__(self) -> None:
        super().__init__()
        self._card = internals.device_card() if torch.cuda.is_available() else None
        if self._card:
            internals.tap_gpu()
            self._stopwatch = Stopwatch(self._card)
            self._fixtures = Fixtures(budget=self._card.memory_bytes // 4)
            self._shelf.budget = self._card.memory_bytes // 5

    def is_healthy(self) -> bool:
        """An illegal access ruins the CUDA context, and memory that candidates hold on to starves the next."""
        if not self._card or self._stopwatch.recorder.is_spoiled:
            return False
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            return False
        if self._stray_bytes() <= (most := self._card.memory_bytes // 4):
            return True
        self._shelf.clear()
        gc.collect()
        return self._stray_bytes() <= most

    def _stray_bytes(self) -> int:
        # `memory_allocated` sorts every statistic first.
        allocated: int = torch.cuda.memory_stats_as_nested_dict()["allocated_bytes"]["all"]["current"]
        models = sum(problem.adapter.held_bytes for problem in self._problems if problem.adapter)
        return allocated - self._fixtures.size - self._shelf.size - models

    def survey(self, task: Task, card: Card) -> Survey | None:
        if not self._card:
            return None
        found = self._survey(task, self._card, self._card.name, Problem.inputs)
        return replace(found, copied_bytes_per_s=self._stopwatch.copied_bytes_per_s)

    def prepare(self, task: Task, shape: Shape) -> None:
        """Make a shape's inputs and answers, and the kernel that compares with them, while the seed compiles."""
        self._fixtures.get(self._gate(task).problem, shape).cases[0].compile_screen()

    def release(self) -> None:
        """Give back the memory that torch keeps for later, which another process is about to need."""
        torch.cuda.empty_cache()

    def trial(self, task: Task, card: Card, source: str, shape: Shape, to_beat_us: float | None) -> Verdict:
        """Check the candidate on one shape and time it, with few samples if it is a clear loser."""

        def attempt() -> Verdict:
            entrant = self._entrant(task, source, shape)
            entrant.check(entrant.fixture.cases[0])
            for count, ratio in (_GIVE_UP_ON_LONG if (to_beat_us or 0) > LONG_US else _GIVE_UP).items():
                while len(entrant.samples) < count:
                    entrant.sample()
                if to_beat_us and statistics.median_low(entrant.samples) > ratio * to_beat_us:
                    break
            entrant.require_possible(card)
            return Verdict(Status.OK, shapes=(entrant.figures(),))

        return self._fairly(task, attempt)

    def gate(self, task: Task, card: Card, source: str, shapes: tuple[Shape, ...], small: bool, full: bool) -> Verdict:
        """The full gate: on the check shapes if `small`, then on these timed shapes. `full` times them in earnest."""

        def attempt() -> Verdict:
            load = partial(self._fresh, task, source)
            # A fresh module: what goes wrong only on a first call, as under an autotuner, must be seen.
            note = self._roomy_gate(task).full(load(), load) if small else ""
            figures = []
            for shape in shapes:
                entrant = self._entrant(task, source, shape)
                entrant.check(entrant.fixture.cases[0])
                self._sample([entrant], _VERDICT_SAMPLES if full else _GATE_SAMPLES)
                if full and (entrant.spread or 0) > _STEADY_SPREAD:
                    self._sample([entrant], 4 * _VERDICT_SAMPLES)
                entrant.require_no_overrun()
                entrant.require_possible(card)
                entrant.require_same_speed_on_fresh_data()
                entrant.check(entrant.fixture.cases[1])
                speedup = self._eager_us(entrant) / entrant.median if full and task.is_model else None
                figures.append(replace(entrant.profile(), speedup=speedup))
            return Verdict(Status.OK, shapes=tuple(figures), weights=self._load(task, source).weights, note=note)

        return self._fairly(task, attempt)

    def config(self, task: Task, card: Card, source: str, number: int) -> Verdict:
        def attempt() -> Verdict:
            candidate, gate = self._with_config(task, source, number), self._roomy_gate(task)
            gate.brief(candidate)
            for shape in gate.problem.timed_shapes:
                fixture = self._fixtures.get(gate.problem, shape)
                call = checked_call(candidate, fixture.cases[0], fixture.buffers)
                poison(call.returned, spare=call.arguments)
            return Verdict(Status.OK)

        return self._fairly(task, attempt)

    def at_check_shapes(self, task: Task, source: str) -> Verdict:
        candidate = self._load(task, source)
        # An autotuner can spoil a first call, whatever the size.
        for is_last in (False, True):
            try:
                self._gate(replace(task, leniency=Leniency(MAX_ERROR, (INPLACE,)))).quick(candidate)
                break
            except Refusal as refusal:
                if is_last or refusal.verdict.status is not Status.WRONG:
                    raise
        return Verdict(Status.OK)

    def errors(self, task: Task, card: Card, source: str) -> dict[str, float]:
        def attempt() -> dict[str, float]:
            candidate, gate = self._load(task, source), self._roomy_gate(task)
            errors = gate.errors(candidate, partial(self._fresh, task, source))
            for shape in () if errors.get(ORDINARY) == math.inf else gate.problem.timed_shapes:
                fixture = self._fixtures.get(gate.problem, shape)
                for case in fixture.cases:
                    note_error(errors, candidate, case, fixture.buffers)
            return errors

        return self._fairly(task, attempt)

    def race(self, task: Task, sources: tuple[str, ...], shape: Shape, rounds: int, baselines: bool) -> Verdict:
        """Time candidates in turn, so that all see the same clocks; then torch eager and the ceiling if asked."""

        def attempt() -> Verdict:
            entrants = [self._entrant(task, source, shape) for source in sources]
            fixture = entrants[0].fixture
            field: list[Contestant] = [*entrants]
            field += [Eager(fixture, self._stopwatch), Ceiling(fixture, self._stopwatch)] if baselines else []
            for entrant in entrants:
                entrant.check(fixture.cases[0])
            self._sample(field, rounds)
            return Verdict(Status.OK, shapes=tuple(contestant.figures() for contestant in field))

        return self._fairly(task, attempt)

    def _stopwatch_for(self, problem: Problem, shape: Shape) -> Stopwatch:
        if problem.is_huge(shape):
            self._fixtures.clear()
        return self._stopwatch

    def _load(self, task: Task, source: str) -> Candidate:
        # A file with an autotuner takes seconds to get going, so a run of trials must not push it out.
        group = "autotuned" if may_autotune(source) else "timed"
        key = self._gate(task).problem, source
        return self._shelf.get(group, _MOST_LOADED[group], key, partial(self._fresh, task, source))

    def _roomy_gate(self, task: Task) -> Gate:
        gate = self._gate(task)
        if gate.problem.is_huge(gate.by_size[-1]):
            self._fixtures.clear()
        return gate

    def _eager_us(self, entrant: Entrant) -> float:
        eager = Eager(entrant.fixture, self._stopwatch)
        self._sample([eager], _EAGER_SAMPLES)
        return eager.median

    def _entrant(self, task: Task, source: str, shape: Shape) -> Entrant:
        fixture = self._fixtures.get(self._gate(task).problem, shape)
        return Entrant(fixture, self._stopwatch, self._load(task, source))

    @staticmethod
    def _sample(field: list[Contestant], rounds: int) -> None:
        for number in range(rounds):
            # Going first costs a little, so the order turns.
            for contestant in field if number % 2 else reversed(field):
                if number < _GATE_SAMPLES or contestant.median < _SLOW_US:
                    contestant.sample()

    def _fairly(self, task: Task, attempt: Callable[[], T]) -> T:
        """If an earlier candidate's stray write spoiled the stored answers, judge again with new ones."""
        try:
            return attempt()
        except torch.OutOfMemoryError as error:
            reason = "GPU memory ran out during the checks; the kernel holds on to memory, or the task is too large"
            raise Refusal(Status.OUT_OF_RESOURCES, reason, str(error), retire=True) from error
        except Refusal as refusal:
            self._shelf.clear(*_MOST_LOADED)
            stores = (self._fixtures, self._gate(task).hard) if refusal.verdict.status is Status.WRONG else ()
            if RANKS.size > 1 or not sum(store.drop_damaged() for store in stores):
                raise
        return attempt()
