"""One command's worth of a run: open the folder, resume, search until told to stop, and leave the results."""

import asyncio
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

from harness import DiskFull, Harness, Status, Task, UsageError, Verdict
from harness.admission import advise, fit_to_seed
from harness.client import DEFAULT_TARGET, DEFAULT_TIMEOUT_S
from harness.source import inspect_source
from search.evolve import SAMPLERS, SamplerFactory
from search.evolve.openings import pinned_seeds
from search.finish import Summary, best_source, settle, standings
from search.moves import Move, allowed
from search.record.folder import RunFolder
from search.record.trial import Trial

if TYPE_CHECKING:
    from search.loop import Loop

_FLUSH_S = 0.25
_GRACE_S = 2.0
# For a run that was given no limit. Matrix kernels take several times as long to compile and have more to tune.
_DEFAULT_LIMIT_S = {"GB/s": 50.0, "TFLOP/s": 110.0}
_UNTIMED_LIMIT_S = 90.0


@dataclass(frozen=True)
class Options:
    out: Path
    trials: int | None = None
    time: float | None = None
    device: str = "auto"
    target: str = DEFAULT_TARGET
    timeout: float = DEFAULT_TIMEOUT_S
    random_seed: int = 0
    sampler: SamplerFactory = SAMPLERS["evolve"]
    moves: tuple[Move, ...] = field(default_factory=allowed)
    began: float = field(default_factory=lambda: time.monotonic())
    origin: Path | None = None
    """The seed's file, for `khone export --patch`."""

    def __post_init__(self) -> None:
        if self.time is not None and not 0 < self.time < math.inf:
            raise UsageError(f"--time must be a positive number of seconds, not {self.time}")
        if self.trials is not None and self.trials < 1:
            raise UsageError(f"--trials must be at least 1, not {self.trials}")


@dataclass(frozen=True)
class Progress:
    """What a display is shown a few times a second. Every trial it counts is on disk."""

    phase: str
    timed: bool = False
    statuses: dict[str, int] = field(default_factory=dict)
    leaders: tuple[tuple[Trial, Trial], ...] = ()
    """The seed and the best so far, for each shape."""


class Driver:
    def __init__(self, task: Task, seed: str, options: Options, show: Callable[[Progress], None] | None = None) -> None:
        self.task, self.seed, self.options = task, seed, options
        self.harness = Harness(task, options.device, options.target, options.timeout)
        self.folder = RunFolder(options.out)
        self.summary = Summary(task.name, task.metric, str(options.out), stopped="interrupted")
        self._show = show or (lambda progress: None)
        self._loop: Loop | None = None
        self._phase = "starting"
        self._published: list[int] | None = None

    async def run(self) -> Summary:
        """SIGINT and SIGTERM end it early, with everything written."""
        with self.folder:
            self.folder.require_same_inputs(self.task, self.seed)
            if refused := inspect_source(self.seed):
                return self._failed(refused, "the seed")
            with self.harness:
                work = asyncio.create_task(self._work())
                _on_signals(work.cancel)
                try:
                    while not work.done():
                        self._publish()
                        await asyncio.wait([work], timeout=_FLUSH_S)
                finally:
                    work.cancel()
                    await asyncio.wait([work])
            if work.cancelled():
                self.summary = replace(self.summary, stopped="interrupted")
            elif error := work.exception():
                with suppress(DiskFull):
                    self._publish()
                raise error
            return self._close()

    async def _work(self) -> None:
        starting = asyncio.create_task(self.harness.start())
        await asyncio.sleep(0)
        # Optuna and Arrow take a second to import, which now overlaps with torch's import in the zygote.
        from search.loop import Loop
        from search.record.recorder import Recorder

        if broken := await starting:
            self.summary = self._failed(broken, "the seed" if self.task.examples else "the task")
            return
        options, survey = self.options, self.harness.survey
        self.folder.begin(survey, self.seed, options.origin)
        self.folder.describe(survey)
        recorder, random = Recorder(self.folder, self.task, survey, options.began, survey.operators), Random()
        has_limit = options.trials is not None or options.time is not None
        loop = Loop(self.harness, options.sampler(random, options.moves), recorder, options.trials, go_on=has_limit)
        recorder.resume()
        random.seed(f"{options.random_seed} {recorder.count}")
        self._loop, self._phase = loop, "judging the seed"
        if failed := await self._plant(loop):
            self.summary = self._failed(failed, "the seed")
            return
        self._phase = "searching"
        default = _DEFAULT_LIMIT_S[self.task.metric] if survey.timed else _UNTIMED_LIMIT_S
        limit = options.time if has_limit else default
        stopped = await self._search(loop, math.inf if limit is None else options.began + limit)
        self._phase = "confirming the winners"
        self._publish()
        confirmed = await settle(self.harness, loop.leaders, self.seed)
        if isinstance(confirmed, Verdict):
            self.summary = self._failed(confirmed, "best.py, which now holds the seed instead,")
            self.folder.write_best(self.seed)
        else:
            self.summary = replace(self.summary, stopped=stopped, verified=True, shapes=tuple(confirmed))
            self.folder.write_best(best_source(self.harness, loop.leaders, self.seed, confirmed))

    async def _plant(self, loop: "Loop") -> Verdict | None:
        """Judge the seed. Returns its verdict if it fails, with what would admit it."""
        harness, seed = self.harness, self.seed
        configs = await harness.configs(seed)
        await harness.compile_configs(seed, configs)
        pinned = pinned_seeds(seed, configs) if configs else []
        # An autotuner's benchmark takes seconds and changes no result, so a pinned seed is the quicker to ask.
        await fit_to_seed(harness, next(iter(pinned), seed), exactly=not any(at.lossy for at in self.options.moves))
        if not loop.has_room():
            return None
        _, failed = await asyncio.gather(harness.warm_up(seed), loop.plant(seed, pinned))
        return await advise(harness, seed, Verdict(failed.status, failed.reason)) if failed else None

    async def _search(self, loop: "Loop", deadline: float) -> str:
        """Search, and say why it stopped."""
        if time.monotonic() >= deadline:
            return "time"
        search = asyncio.create_task(loop.search())
        try:
            await asyncio.wait([search], timeout=None if deadline == math.inf else deadline - time.monotonic())
            # Trials in flight get a moment to finish: cancelling one costs its worker.
            loop.stopping = not search.done()
            await asyncio.wait([search], timeout=_GRACE_S)
        finally:
            search.cancel()
            await asyncio.wait([search])
        if not search.cancelled():
            search.result()
        return "time" if loop.stopping else "converged" if loop.has_room() else "trials"

    def _publish(self) -> None:
        if not (loop := self._loop):
            self._show(Progress(self._phase))
            return
        loop.recorder.flush()
        leaders = loop.leaders
        numbers = [trial.trial for trial in leaders.best.values()]
        if numbers and numbers != self._published and not (self.summary.verified or self.summary.stopped == "failed"):
            self.folder.write_best(best_source(self.harness, leaders, self.seed))
            self._published = numbers
        pairs = tuple((leaders.seeds[shape], best) for shape, best in leaders.best.items())
        self._show(Progress(self._phase, self.harness.survey.timed, dict(loop.recorder.statuses), pairs))

    def _failed(self, verdict: Verdict, what: str) -> Summary:
        what = "the task" if verdict.status is Status.TASK_ERROR else what
        failed = replace(self.summary, stopped="failed", tolerance=verdict.tolerance, waive=verdict.waive)
        return replace(failed, status=verdict.status.value, reason=f"{what} failed: {verdict.reason}")

    def _close(self) -> Summary:
        self._publish()
        if self.summary.stopped != "failed" and not self.folder.best.exists():
            self.folder.write_best(f"# The seed, unchanged: khone stopped before it had judged anything.\n{self.seed}")
        if not (loop := self._loop):
            return self.summary
        survey = self.harness.survey
        summary = replace(
            self.summary,
            device=survey.device,
            timed=survey.timed,
            trials=loop.recorder.count,
            statuses=dict(loop.recorder.statuses),
            elapsed_s=loop.recorder.elapsed_s,
            versions={"torch": survey.torch_version, "triton": survey.triton_version},
            shapes=self.summary.shapes or tuple(standings(loop.leaders)),
            improved=loop.leaders.best != loop.leaders.seeds,
            notes=tuple(self._notes(loop)),
        )
        self.folder.write_summary(summary.to_dict())
        if summary.verified:
            # Merging needs room for a second copy, and the run is whole without it.
            with suppress(DiskFull):
                loop.recorder.compact()
        return summary

    def _notes(self, loop: "Loop") -> Iterator[str]:
        if self.harness.task.leniency.own_size:
            yield "The seed is right at the problem's own size alone, so nothing was checked at another."
        for move in dict.fromkeys(first.move for first in loop.leaders.seeds.values() if first.parents):
            yield f"The seed fails as it is written, and {move} cures it. Gains count from the cured seed."


def _on_signals(handler: Callable[[], object]) -> None:
    """Until the event loop closes."""
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, handler)
