"""Warm workers that judge kernel files for any number of tasks. All of this runs in one event loop."""

import asyncio
import re
import statistics
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from typing import Generic, TypeVar

from harness import Harness, Status, Task, Verdict
from harness.client.admission import admit
from harness.task import UNITS, Survey
from harness.values.card import typical_card
from harness.values.verdict import Shape
from harness.workers.executor import Executor
from harness.workers.local import LocalExecutor
from harness.workers.requests import LoadTask
from search.source.canonical import khash

T = TypeVar("T")

_MOST_TASKS, _MOST_VERDICTS, _EAGER_ROUNDS = 256, 4096, 10
_PASSING_TROUBLE = (Status.TIMEOUT, Status.TASK_ERROR)


class _Recent(Generic[T]):
    """The latest results by key. Those who ask for one that is under way all wait for it."""

    def __init__(self, most: int, is_lasting: Callable[[T], bool]) -> None:
        self._most, self._is_lasting = most, is_lasting
        self._known: OrderedDict[Hashable, asyncio.Future[T]] = OrderedDict()

    async def get(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        if not (work := self._known.pop(key, None)):
            work = asyncio.ensure_future(make())
            work.add_done_callback(lambda done: self._review(key, done))
        self._known[key] = work
        if len(self._known) > self._most:
            self._known.popitem(last=False)
        return await asyncio.shield(work)

    def _review(self, key: Hashable, done: asyncio.Future[T]) -> None:
        if done.cancelled() or done.exception() or not self._is_lasting(done.result()):
            self._known.pop(key, None)


class Bench:
    def __init__(self, executor: Executor, device: str, target: str, timeout: float, gpus: tuple[int, ...]) -> None:
        self.executor, self._device, self._target, self._timeout, self._gpus = executor, device, target, timeout, gpus
        self._has_started, self._starting = False, asyncio.Lock()
        self._busy, self._changed, self._is_claimed = 0, asyncio.Condition(), False
        self._surveys = _Recent[Survey | Verdict](_MOST_TASKS, lambda found: isinstance(found, Survey))
        self._eager = _Recent[float | None](16 * _MOST_TASKS, bool)
        self._verdicts = _Recent[tuple[int, Verdict]](_MOST_VERDICTS, lambda at: at[1].status not in _PASSING_TROUBLE)
        self.judged = 0
        """How many files went to the workers."""

    async def verdict(self, task: Task, source: str) -> tuple[Verdict, Survey | None]:
        if task.gpus > 1:
            return await self._alone(task, source)
        if isinstance(survey := await self._surveys.get(task, lambda: self._survey(task)), Verdict):
            return replace(survey, metric=task.metric), None

        async def judge() -> tuple[int, Verdict]:
            return hash(source), await self._in_turn(lambda: self._judged(task, survey, source))

        # Only digests are kept, since a task or a source may be a megabyte.
        whose, verdict = await self._verdicts.get((task.digest, hash(task), khash(source)), judge)
        # The same program may be laid out in another way, or use other names.
        if whose != hash(source) and re.search(r"\blines? \d", verdict.reason):
            whose, verdict = await self._verdicts.get((task.digest, hash(task), hash(source)), judge)
        return verdict, survey

    async def survey(self, task: Task) -> Survey | None:
        """None if the task is broken."""
        found = await self._surveys.get(task, lambda: self._survey(task))
        return found if isinstance(found, Survey) else None

    async def _survey(self, task: Task) -> Survey | Verdict:
        request = LoadTask(task, typical_card(self._target), limit_s=self._timeout)
        async with self._starting:
            if not self._has_started:
                if isinstance(first := await self.executor.start(request), Survey):
                    self._has_started = True
                    await self.executor.warm_up(())
                return first
        found = await self._in_turn(lambda: self.executor.judge(request))
        assert found
        return found

    async def _judged(self, task: Task, survey: Survey, source: str) -> Verdict:
        self.judged += 1
        harness = Harness(task, self._device, self._target, self._timeout, self.executor)
        harness.survey = survey
        if not ((verdict := await admit(harness, source, explains=False)).ok and survey.timed):
            return verdict

        async def eager_us(shape: Shape) -> float | None:
            race = await harness.race((source,), shape, _EAGER_ROUNDS, baselines=True)
            return race.shapes[1].latency_us if race.ok else None

        speedups = []
        for at in verdict.shapes:
            # A model's own time is taken in the gate.
            known = at.speedup and at.speedup * (at.latency_us or 0)
            eager = known or await self._eager.get((hash(task), at.shape), lambda: eager_us(at.shape))  # noqa: B023
            speedups.append((eager or 0) / (at.latency_us or 1))
        peak = task.peak_per_s(survey.card)
        speedup = statistics.geometric_mean(speedups) if all(speedups) else None
        return replace(verdict, roofline=(verdict.reward or 0) * UNITS[task.metric] / peak, speedup=speedup)

    async def _in_turn(self, work: Callable[[], Awaitable[T]]) -> T:
        """Enough are in flight to keep every compile worker busy, and so the judges."""
        async with self._changed:
            await self._changed.wait_for(lambda: not self._is_claimed and self._busy <= self.executor.parallelism)
            self._busy += 1
        try:
            return await work()
        finally:
            self._busy -= 1
            await self._wake()

    async def _alone(self, task: Task, source: str) -> tuple[Verdict, Survey | None]:
        """A task for several GPUs has workers of its own, and no other may time anything meanwhile."""
        async with self._changed:
            await self._changed.wait_for(lambda: not self._is_claimed)
            self._is_claimed = True
            await self._changed.wait_for(lambda: not self._busy)
        try:
            own = LocalExecutor(self._device, self._gpus)
            with Harness(task, self._device, self._target, self._timeout, own) as harness:
                if broken := await harness.start():
                    return broken, None
                return await admit(harness, source, explains=False), harness.survey
        finally:
            self._is_claimed = False
            await self._wake()

    async def _wake(self) -> None:
        async with self._changed:
            self._changed.notify_all()
