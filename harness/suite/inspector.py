"""The worker that runs a task's code for the suite's verbs. It never sees a candidate."""

import itertools
import statistics
from collections.abc import Callable
from typing import Any

import torch

from harness.candidate.no_gpu import PretendCard
from harness.candidate.settings import use_exact_settings
from harness.check.problem import Problem
from harness.suite import probes
from harness.suite.model import described
from harness.task import Task
from harness.values.card import typical_card
from harness.values.verdict import Refusal, Shape, Status

_AWKWARD = ((1, 7), (3, 130), (37, 65), (2, 1025))
_SETTING = 8
"""A size up to this is more likely a window or a k than an axis, so a check shape keeps it."""


class Inspector:
    def __init__(self) -> None:
        use_exact_settings()
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        if self._device == "cpu":
            PretendCard().card = typical_card("sm_90")

    def is_healthy(self) -> bool:
        return True

    def probe(self, name: str, task: Task) -> list[str]:
        return list(getattr(probes, name)(Problem(task, self._device)))

    def work(self, task: Task) -> dict[Shape, float]:
        problem = Problem(task, self._device)
        return {shape: problem.work[shape] for shape in problem.timed_shapes}

    def count(self, task: Task) -> dict[Shape, tuple[int, int]]:
        """The bytes and FLOPs of each shape."""
        problem = Problem(task, self._device)
        return {shape: probes.traced(problem, shape) for shape in problem.work}

    def check_shapes(self, task: Task) -> list[Shape]:
        """Small, awkward shapes on which the reference runs."""
        problem, found = Problem(task, self._device), []
        first = problem.timed_shapes[0]
        for others, last in (*_AWKWARD, (16, 16), (2, 64)):
            axes = [at for at, size in enumerate(first) if size > _SETTING]
            others = min(others, 9) if len(axes) > 2 else others
            shape = tuple(last if at == max(axes) else others if at in axes else size for at, size in enumerate(first))
            try:
                with problem.running("trying a check shape"):
                    problem.solve(problem.inputs(shape))
                found.append(shape)
            except Refusal as refusal:
                failure = refusal
        if not found:
            raise failure
        return list(dict.fromkeys(found))[: len(_AWKWARD)]

    def model(self, task: Task) -> dict[str, Any]:
        return described(task)

    def peak(self) -> tuple[str, float, float]:
        """The card's name, the TFLOP/s of a large bfloat16 product, and the GB/s of `copy_`."""
        if self._device != "cuda":
            raise Refusal(Status.UNSUPPORTED, "there is no GPU to measure; name a card instead")
        a, b = torch.randn(2, 8192, 8192, device="cuda", dtype=torch.bfloat16)
        source, destination = torch.randn(2, 1 << 28, device="cuda")
        flops, moved = (
            2 * 8192**3 / _seconds(lambda: a @ b),
            2 * source.nbytes / _seconds(lambda: destination.copy_(source)),
        )
        return torch.cuda.get_device_name(), round(flops / 1e12), round(moved / 1e9)


def _seconds(call: Callable[[], object]) -> float:
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(12)]
    for mark in marks:
        call()
        mark.record()
    torch.cuda.synchronize()
    return statistics.median(float(a.elapsed_time(b)) for a, b in itertools.pairwise(marks)) / 1e3
