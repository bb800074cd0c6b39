"""Small kernels, each with the verdict that it must get. `python -m tests.gallery` prints the table."""

import asyncio

from harness import Harness
from harness.client.admission import admit
from tests.gallery import (
    faults,
    gradients,
    honest,
    models,
    precisions,
    quantised,
    roundings,
    ties,
    torch_features,
    wrong_results,
    wrong_times,
)

GROUPS = {
    "honest": honest.CASES,
    "wrong results": wrong_results.CASES,
    "wrong times": wrong_times.CASES,
    "models": models.CASES,
    "gradients": gradients.CASES,
    "precisions": precisions.CASES,
    "roundings": roundings.CASES,
    "quantised": quantised.CASES,
    "ties": ties.CASES,
    "torch features": torch_features.CASES,
    "faults": faults.CASES,
}


class Grader:
    """Keeps one harness while the task stays the same, so each case meets what the last one left in the workers."""

    def __init__(self, device):
        self._device = device
        self._runner = asyncio.Runner()
        self._harness = self._broken = None

    def judge(self, case):
        if not self._harness or self._harness.task != case.task:
            self._leave()
            self._harness = Harness(case.task, self._device).__enter__()
            self._broken = self._runner.run(self._harness.start())
        self._harness.timeout = case.timeout
        judge = admit if case.as_check else Harness.gate
        return self._broken or self._runner.run(judge(self._harness, case.source))

    def close(self):
        self._leave()
        self._runner.close()

    def _leave(self):
        if self._harness:
            self._harness.__exit__()
