"""`torch.compile`'s times for a run's closing table. They are taken while the search goes on."""

import asyncio
import time
from dataclasses import replace

from harness import Figures, Harness, Status, Verdict
from harness.errors import WorkerError
from search.record.summary import Summary

_PATIENCE_S = 30


class Baseline:
    def __init__(self, harness: Harness) -> None:
        self._harness = harness
        self._timing = asyncio.create_task(self._timed())

    async def _timed(self) -> tuple[Figures, ...] | Verdict:
        """Whatever goes wrong in `torch.compile` must not cost the run its result."""
        try:
            return await self._harness.compiled_times()
        except WorkerError as error:
            return Verdict(Status.CRASH, str(error).strip().rpartition("\n")[2])

    def close(self) -> None:
        self._timing.cancel()

    async def added_to(self, summary: Summary, deadline: float) -> Summary:
        await asyncio.wait([self._timing], timeout=max(0, min(_PATIENCE_S, deadline - time.monotonic())))
        found = self._timing.result() if self._timing.done() else None
        if found is None or isinstance(found, Verdict):
            why = found.reason if found else "it was still compiling when the run ended"
            return replace(summary, notes=(*summary.notes, f"torch.compile was not timed: {why}."))
        times = {figures.shape: figures for figures in found}
        return replace(summary, shapes=tuple(replace(at, compiled=times.get(at.shape)) for at in summary.shapes))
