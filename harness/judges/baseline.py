"""The worker that times `torch.compile` of a task's reference. It runs no candidate."""

import os
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from harness.candidate.settings import Settings, use_exact_settings
from harness.check.memory import Arguments
from harness.check.problem import Problem
from harness.hooks import internals
from harness.judges.stretches import Stretches
from harness.task import UNITS, Task
from harness.timing.contestants import is_replayed
from harness.timing.stopwatch import Stopwatch
from harness.values.precision import allows_tf32
from harness.values.verdict import LONG_US, Figures, Shape, shape_name

_SAMPLES, _LONG_SAMPLES = 15, 5


class _Compiled(BaseException):
    """Ends a call before it runs a kernel."""


class _NoEagerWork(TorchDispatchMode):
    """Dynamo leaves to eager torch what it cannot trace, such as a loop in which a size depends on the data."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        raise _Compiled


class Compiled:
    """`torch.compile` of a function. It calls `pause` each time that it begins or ceases to need the card."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self._is_dry = torch.compile(function, backend=self._backend, dynamic=False), False
        self.pause: Callable[[], None] = lambda: None

    def prepare(self, *args: Any, **kwargs: Any) -> None:
        """Compile it up to its first graph break. Nothing runs, so the tensors need no memory."""
        self._is_dry = True
        try:
            with suppress(_Compiled), _NoEagerWork():
                self.function(*args, **kwargs)
        finally:
            self._is_dry = False

    @contextmanager
    def _between_pauses(self) -> Iterator[None]:
        self.pause()
        try:
            yield
        finally:
            self.pause()

    def _backend(self, graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        from torch._inductor.compile_fx import compile_fx
        from torch._inductor.runtime.benchmarking import benchmarker

        # Inductor times a product of odd sizes while it compiles, to see whether padding it pays.
        timing = mock.patch.object(benchmarker, "benchmark_gpu", self._between_pauses()(benchmarker.benchmark_gpu))
        with nullcontext() if self._is_dry else self._between_pauses(), timing:
            compiled: Any = compile_fx(graph, inputs, config_patches={"compile_threads": 1})

        def run(*given: Any) -> Any:
            if self._is_dry:
                raise _Compiled
            return compiled(*given)

        return run


class Baseline:
    def __init__(self) -> None:
        os.nice(10)

    def is_healthy(self) -> bool:
        return True

    def compile(self, task: Task, shapes: tuple[Shape, ...]) -> None:
        """It may run beside the judge, since its inputs have no memory and nothing is launched on them."""
        self._timing = Stretches(partial(self._work, task, shapes))
        self._timing.advance()

    def time(self) -> tuple[Figures, ...] | None:
        """As a candidate is timed. None until it has ended.

        The first call needs the card to itself, and so does every other one after it. Those between them compile.
        """
        return self._timing.advance()

    def _work(self, task: Task, shapes: tuple[Shape, ...]) -> tuple[Figures, ...]:
        # Each thread has its own gradient mode.
        use_exact_settings()
        self._prepare(task, shapes)
        self._pause()
        stopwatch = Stopwatch(internals.device_card())
        return tuple(self._timed(stopwatch, shape) for shape in shapes)

    def _prepare(self, task: Task, shapes: tuple[Shape, ...]) -> None:
        self._problem = problem = Problem(task, "cuda")
        if problem.recipe:
            problem.recipe.weights.clear()
        self._settings = Settings(on_gpu=True)
        with self._settings:
            torch.backends.cuda.matmul.allow_tf32 = allows_tf32(task.leniency.precisions)
        torch._dynamo.config.recompile_limit = 8 * len(shapes)
        for number, shape in enumerate(shapes):
            inputs = tree_map_only(torch.Tensor, _hollow, problem.outlined_inputs(shape))
            torch.cuda.empty_cache()
            function, args, kwargs = problem.bare_call(inputs)
            if not number:
                self._compiled = Compiled(function)
                self._compiled.pause = self._pause
            with problem.running(f"compiling it on shape {shape_name(shape)}"), self._settings:
                self._compiled.prepare(*args, **kwargs)

    def _pause(self) -> None:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        self._timing.pause()

    def _timed(self, stopwatch: Stopwatch, shape: Shape) -> Figures:
        problem, function = self._problem, self._compiled.function
        inputs = problem.inputs(shape)
        # Beside such inputs, the judge would have no room to work.
        self._compiled.pause = (lambda: None) if problem.is_huge(shape) else self._pause
        prepare = partial(Arguments().load, inputs) if problem.inplace else lambda: inputs

        def call(*given: Any) -> Any:
            _, args, kwargs = problem.bare_call(given)
            return function(*args, **kwargs)

        def alone() -> float:
            return stopwatch.time(prepare, lambda given: call(*given))[2]

        with problem.running(f"timing it on shape {shape_name(shape)}"), self._settings:
            call(*prepare())
            first_us = alone()
            is_short = is_replayed(stopwatch.card, problem, shape, inputs)
            replay = stopwatch.recorder.record(call, prepare(), first_us) if is_short else None
            samples = [
                replay.time() if replay else alone() for _ in range(_LONG_SAMPLES if first_us > LONG_US else _SAMPLES)
            ]
        latency = statistics.median(samples)
        return Figures(
            shape, latency, problem.work[shape] / (latency * 1e-6) / UNITS[problem.task.metric], samples=len(samples)
        )


def _hollow(tensor: torch.Tensor) -> torch.Tensor:
    hollow = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda")
    hollow.untyped_storage().resize_(0)
    return hollow
