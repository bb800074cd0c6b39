"""python -m benchmarks.scale [WORKERS...]: how many GPU workers one driver keeps busy, simulated with no GPU.

The driver, the sampler, the study and the trace are real. Each simulated worker has 14 compile workers and one judge,
which wait as long as the real ones take on an H100 and answer with made-up times.
"""

import asyncio
import gc
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.common import made_up_figures
from harness import Figures, Harness, Status, Verdict, load_task
from harness.task import Survey
from harness.values.build import Build
from harness.values.probe import Signature
from harness.workers.local import LocalExecutor
from harness.workers.requests import CompileReference, DescribeCalls, LoadTask, Prepare, Request, RunGate, RunTrial
from search.driver.driver import Driver, Options

_BUILDERS = 14
_SECONDS = {"build": 0.25, "trial": 0.025, "race": 0.05, "gate": 0.12}
_WARM_S, _RUN_S = 15, 35


class Simulated:
    def __init__(self, workers: int, survey: Survey) -> None:
        self.notes: list[str] = []
        self.parallelism, self.judged = workers * _BUILDERS, list[tuple[float, float]]()
        self._survey, self._builders = survey, asyncio.Semaphore(self.parallelism)
        self.judges, self._free_at = workers, [0.0] * workers

    async def start(self, survey: LoadTask) -> Survey:
        return replace(self._survey, timed=True, device="simulated")

    async def warm_up(self, requests: Sequence[Prepare]) -> None:
        pass

    async def compile(self, request: Request[Any], is_wanted: Callable[[], bool] = lambda: True) -> Any:
        async with self._builders:
            await asyncio.sleep(_SECONDS["build"])
        return Build()

    async def judge(self, request: Request[Any]) -> Any:
        if isinstance(request, DescribeCalls):
            return dict.fromkeys(request.shapes, Signature(obstacle="nothing is run"))
        card = self._free_at.index(min(self._free_at)) if isinstance(request, RunTrial) else 0
        seconds = _SECONDS[request.method]
        self._free_at[card] = end = max(self._free_at[card], time.monotonic()) + seconds
        self.judged.append((end, seconds))
        await asyncio.sleep(end - time.monotonic())
        if isinstance(request, RunGate):
            return Verdict(Status.OK, shapes=tuple(map(Figures, request.shapes)))
        return Verdict(Status.OK, shapes=tuple(made_up_figures(at.source, at.shape) for at in request.builds))

    async def baseline(self, request: CompileReference) -> tuple[Figures, ...]:
        return ()

    async def stop(self) -> None:
        pass


async def main(scratch: Path, counts: list[int]) -> None:
    task = load_task("rmsnorm")
    with Harness(task, "cpu", executor=LocalExecutor("cpu")) as real:
        await real.start()
    print("| simulated workers | judged a second | busy judges |\n| --- | --- | --- |")
    for workers in counts:
        executor = Simulated(workers, real.survey)
        driver = Driver(task, str(task.seed), Options(scratch / str(workers), time=_RUN_S, no_draft=True))
        driver.harness = Harness(task, executor=executor)
        await driver.run()
        warm = [seconds for end, seconds in executor.judged if _WARM_S < end - driver.options.began <= _RUN_S]
        print(
            f"| {workers} | {len(warm) / (_RUN_S - _WARM_S):.0f} | {sum(warm) / (_RUN_S - _WARM_S):.1f} |", flush=True
        )


if __name__ == "__main__":
    gc.set_threshold(20_000)  # As the command does.
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder), list(map(int, sys.argv[1:])) or [1, 2, 4, 8]))
