"""python -m benchmarks.driver: the driver's own time and memory over 10,000 trials. It needs no GPU.

The sampler, khash, the study and the trace are real. The workers are replaced by answers that take no time, so
nothing hides a driver that slows down as the run grows.
"""

import asyncio
import resource
import tempfile
import time
import zlib
from dataclasses import replace
from pathlib import Path

from harness import Figures, Harness, Status, Verdict, load_task
from harness.compile.build import Build
from harness.verdict import Shape
from search import load_trace
from search.driver import Driver, Options

_TRIALS = 10_000
_WINDOW = 900


def _figures(source: str, shape: Shape) -> Figures:
    latency = 100 + zlib.crc32(f"{source}{shape}".encode()) / 2**24
    return Figures(shape, latency, 1e5 / latency, 0.0, 2)


class Instant(Harness):
    async def start(self) -> Verdict | None:
        failed = await super().start()
        self.survey = replace(self.survey, timed=True, device="no device")
        return failed

    async def warm_up(self) -> None:
        pass

    async def build(self, source: str, shape: Shape, limit_s: float = 0) -> Build:
        return Build()

    async def trial(self, source: str, shape: Shape, build: Build, to_beat_us: float | None = None) -> Verdict:
        return Verdict(Status.OK, shapes=(_figures(source, shape),))

    async def gate(self, source: str, shapes: tuple[Shape, ...] | None = None, **_: bool) -> Verdict:
        return Verdict(Status.OK)

    async def race(self, sources: tuple[str, ...], shape: Shape, rounds: int, baselines: bool = False) -> Verdict:
        return Verdict(Status.OK, shapes=tuple(_figures(source, shape) for source in sources))


def run(folder: Path, trials: int) -> None:
    task = load_task("rmsnorm")
    driver = Driver(task, str(task.seed), Options(folder, trials, device="cpu"))
    driver.harness = Instant(task, "cpu")
    asyncio.run(driver.run())


def main(folder: Path) -> None:
    run(folder, _TRIALS)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    elapsed = load_trace(folder)["elapsed_s"].to_pylist()
    early, late = (1e3 * (elapsed[at - 1] - elapsed[at - 1 - _WINDOW]) / _WINDOW for at in (1_000, _TRIALS))
    print(f"a trial costs {early:.1f} ms at 1,000 trials and {late:.1f} ms at {_TRIALS:,}: {late / early:.2f}×")
    print(f"the driver peaked at {peak / 1e6:.0f} MB")
    began = time.monotonic()
    run(folder, _TRIALS + 1)
    print(f"resuming took {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
