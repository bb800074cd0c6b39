"""A judge's answers about calls other than the task's own."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial

import torch

from harness.candidate.layouts import pack_layouts
from harness.candidate.module import Candidate
from harness.candidate.shelf import Shelf
from harness.check.adapter import bytes_in
from harness.check.guard import Guard
from harness.check.memory import Arguments
from harness.check.problem import Problem
from harness.hooks import autotuners
from harness.hooks.internals import TAP
from harness.probe.describe import describe
from harness.probe.differential import Differential
from harness.probe.state import state_of
from harness.task import Task
from harness.timing.stopwatch import Stopwatch
from harness.values.leniency import INPLACE
from harness.values.probe import RUNNING_SEED, TURNS, Comparison, Probe, Signature
from harness.values.verdict import Refusal, Shape, Status, shape_name

_MOST_LOADED = 24


class Prober:
    def __init__(self, load: Callable[[Task, str], Candidate], shelf: Shelf) -> None:
        self._fresh, self._shelf = load, shelf
        self._state = lru_cache(maxsize=4)(self._find_state)

    def signatures(
        self, problem: Problem, task: Task, source: str, like: Shape, shapes: tuple[Shape, ...]
    ) -> dict[Shape, Signature]:
        """For each of these shapes that the task can make inputs of."""
        state, found = self._state(problem, task, source), {}
        for shape in shapes:
            try:
                found[shape] = self._signature(problem, self._load(task, source), like, shape, state)
            except Refusal as refusal:
                if refusal.retire or shape == like:
                    raise
        return found

    def compare(
        self,
        problem: Problem,
        task: Task,
        seed: str,
        others: tuple[str, ...],
        probe: Probe,
        rounds: int,
        stopwatch: Stopwatch | None,
    ) -> tuple[Comparison, ...]:
        try:
            differential = Differential(problem, self._load(task, seed), probe, stopwatch)
            if probe.variation == TURNS:
                return tuple(differential.in_turns(partial(self._hastened, task, source)) for source in others)
            return differential.compare([self._load(task, source) for source in others], rounds)
        except torch.OutOfMemoryError as error:
            raise Refusal(
                Status.OUT_OF_RESOURCES, f"GPU memory ran out while {RUNNING_SEED} on {probe}", retire=True
            ) from error

    def _load(self, task: Task, source: str) -> Candidate:
        return self._shelf.get("probed", _MOST_LOADED, (task, source), partial(self._hastened, task, source))

    def _hastened(self, task: Task, source: str) -> Candidate:
        candidate = self._fresh(task, source)
        autotuners.hasten_autotuners(vars(candidate.module))
        return candidate

    def _signature(
        self, problem: Problem, candidate: Candidate, like: Shape, shape: Shape, state: Signature
    ) -> Signature:
        problem.admit(shape, like)
        draws = []
        for _ in range(1 if problem.adapter else 2):
            inputs = problem.outlined_inputs(shape, like)
            written = inputs if INPLACE in problem.leniency.waived else [inputs[at] for at in problem.inplace]
            draws.append(describe(candidate, inputs, written))
        # The gate has tried many values of whatever the task draws anew for each call.
        first, last = draws[0], draws[-1]
        values = {path: text for path, text in first.values.items() if last.values.get(path) == text}
        numbers = {path: number for path, number in first.numbers.items() if last.numbers.get(path) == number}
        drawn = {path: (at, last.numbers.get(path, at)) for path, at in first.numbers.items() if path not in numbers}
        own = {name: getattr(first, name) for name in ("tests", "operands", "passed", "obstacle")}
        sizes = {"layouts": pack_layouts(inputs), "work": problem.work[shape], "input_bytes": bytes_in(inputs)}
        return replace(state, **own, **sizes, values=values, numbers=numbers, drawn=drawn)  # type: ignore[arg-type]

    def _find_state(self, problem: Problem, task: Task, source: str) -> Signature:
        candidate, guard = self._hastened(task, source), Guard(problem.device, zeros=True)
        shapes = problem.timed_shapes if problem.leniency.own_size else problem.check_shapes
        shape = max(shapes, key=problem.work.__getitem__)

        def call() -> None:
            arguments = Arguments().load(problem.inputs(shape))
            # No kernel need run, and host code that fails without their results has mostly shown its state.
            TAP.suppress = True
            try:
                with suppress(Refusal):
                    guard.call(candidate, arguments, f"looking at a call on shape {shape_name(shape)}")
            finally:
                TAP.suppress = False

        state = state_of(candidate, call)
        if task.gpus > 1:
            state = replace(state, state=(*state.state, f"torch.distributed.get_world_size() == {task.gpus}"))
        return replace(state, heeds_autocast=bool(guard.elements) or bool(re.search(r"autocast|\bamp\b", source)))
