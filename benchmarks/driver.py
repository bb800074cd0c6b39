"""python -m benchmarks.driver: the driver's own time and memory over 10,000 trials. It needs no GPU.

The sampler, khash, the study and the trace are real. The workers are replaced by answers that take no time, so
nothing hides a driver that slows down as the run grows. It also does its helpers' work of reading each candidate.
"""

import asyncio
import gc
import resource
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from benchmarks.common import made_up_figures
from harness import Harness, Status, Verdict, load_task
from harness.values.build import Build
from harness.values.probe import Signature
from harness.values.verdict import Shape
from search import load_trace
from search.driver.driver import Driver, Options

T = TypeVar("T")

_STRETCH = 300


class Instant(Harness):
    async def start(self) -> Verdict | None:
        failed = await super().start()
        self.survey = replace(self.survey, timed=True, device="no device")
        return failed

    async def warm_up(self, seed: str) -> None:
        pass

    async def aside(self, function: Callable[[str], T], argument: str) -> T:
        return function(argument)

    async def build(self, source: str, shape: Shape, limit_s: float = 0, urgent: bool = False) -> Build:
        return Build()

    async def trial(
        self, source: str, shape: Shape, build: Build, to_beat_us: float | None = None, urgent: bool = False
    ) -> Verdict:
        return Verdict(Status.OK, shapes=(made_up_figures(source, shape),))

    async def gate(self, source: str, shapes: tuple[Shape, ...] | None = None, **_: object) -> Verdict:
        return Verdict(Status.OK)

    async def signatures(self, source: str, like: Shape, shapes: Sequence[Shape]) -> dict[Shape, Signature]:
        return dict.fromkeys(shapes, Signature(obstacle="nothing is run"))

    async def race(self, sources: tuple[str, ...], shape: Shape, rounds: int, baselines: bool = False) -> Verdict:
        return Verdict(Status.OK, shapes=tuple(made_up_figures(source, shape) for source in sources))


def run(folder: Path, trials: int) -> None:
    task = load_task("rmsnorm")
    driver = Driver(task, str(task.seed), Options(folder, trials=trials, device="cpu", no_draft=True))
    driver.harness = Instant(task, "cpu")
    asyncio.run(driver.run())


def ms_per_trial(folder: Path, trials: int) -> float:
    """Over the next stretch of a copy of the run."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(folder, scratch, dirs_exist_ok=True)
        run(Path(scratch), trials + _STRETCH)
        elapsed = load_trace(scratch)["elapsed_s"].to_pylist()
    return float(1e3 * (elapsed[-1] - elapsed[trials]) / (_STRETCH - 1))


def main(scratch: Path) -> None:
    folders = {count: scratch / str(count) for count in (1_000, 10_000)}
    for count, folder in folders.items():
        run(folder, count)
    print(f"the driver peaked at {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6:.0f} MB")
    # The two take turns, since a shared machine's speed drifts by more than the effect.
    rounds = [[ms_per_trial(folder, count) for count, folder in folders.items()] for _ in range(3)]
    early, late = map(statistics.median, zip(*rounds, strict=True))
    print(f"a trial costs {early:.1f} ms at 1,000 trials and {late:.1f} ms at 10,000: {late / early:.2f}×")
    began = time.monotonic()
    run(folders[10_000], 10_001)
    print(f"resuming at 10,000 took {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    gc.set_threshold(20_000)  # As the command does.
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
