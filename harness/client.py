"""The driver's view of the harness: compile, check and time candidates for one task, in workers."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

from harness.card import typical_card
from harness.compile.build import Build, Configs
from harness.errors import UsageError
from harness.source import inspect_source
from harness.task import Survey, Task
from harness.verdict import Figures, Shape, Status, Verdict
from harness.workers.cache import cache_directory, prune_cache, require_space
from harness.workers.environment import cores, has_cuda_driver, memory_bytes
from harness.workers.line import Line
from harness.workers.pool import Pool
from harness.workers.spawner import spawner
from harness.workers.worker import Worker

T = TypeVar("T")

DEVICES = ("auto", "cuda", "cpu")
DEFAULT_TARGET = "sm_90"
DEFAULT_TIMEOUT_S = 120.0
_TRIAL_LIMIT_S = 15
_BUILDS_BETWEEN_PRUNINGS = 1_000


class Harness:
    """Use it in `with`, and await `start` first. Its methods may be awaited concurrently."""

    survey: Survey

    def __init__(
        self, task: Task, device: str = "auto", target: str = DEFAULT_TARGET, timeout: float = DEFAULT_TIMEOUT_S
    ) -> None:
        if device not in DEVICES:
            raise UsageError(f"unknown device {device!r}; choose one of {', '.join(DEVICES)}")
        if not 0 < timeout < math.inf:
            raise UsageError(f"the timeout must be a positive number of seconds, not {timeout}")
        self.task, self.timeout = task, timeout
        self._device, self._target = device, typical_card(target)
        self._memory = memory_bytes()
        # The GPU worker and the driver each keep a core busy.
        size = cores() - 2 if cores() > 4 else cores()
        self._builders = Pool(partial(Worker, "builder", False, min(self._memory // 4, 8 << 30)), min(size, 32))
        self._helpers = Pool(partial(Worker, "helper", False, self._memory), 2 if cores() > 4 else 0)
        self._judges = self._judge_pool("gpu")
        self._builds = 0
        try:
            cache_directory().mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"cannot make Triton's cache ({error}); set TRITON_CACHE_DIR to a writable folder"
            ) from error

    def __enter__(self) -> Self:
        # torch takes seconds to import, so the zygotes start before anything waits on them.
        spawner(interpret=False)
        if not self._tries_gpu():
            spawner(interpret=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._builders.close()
        self._helpers.close()
        self._judges.pool.close()

    @property
    def parallelism(self) -> int:
        return self._builders.size

    async def start(self) -> Verdict | None:
        """Choose the device and load the task. Returns the verdict if the task cannot be used."""
        found = await self._judge("survey", self._target) if self._tries_gpu() else None
        if found is None:
            if self._device == "cuda":
                raise UsageError("no usable CUDA GPU was found; pass --device cpu to check on Triton's interpreter")
            self._judges = self._judge_pool("interpreter")
            found = await self._judge("survey", self._target)
        if isinstance(found, Verdict):
            return replace(found, metric=self.task.metric)
        self.survey = found
        return None

    async def warm_up(self, seed: str) -> None:
        """Get ready for many candidates: the compile workers, the inputs and answers, and a spare judge."""
        self._builders.fill()
        shapes, timed = self.survey.timed_shapes, self.survey.timed
        # A worker's first compile is its slowest, and the seed is about to be needed on every shape.
        ahead = self._build_all(seed, shapes[1:] + self.survey.check_shapes * timed, urgent=False)
        await asyncio.gather(ahead, *(self._judge("prepare", shape) for shape in shapes if timed))
        self._judges.pool.fill(spares=1)

    async def aside(self, function: Callable[[str], T], argument: str) -> T:
        """A pure function's result, from a spare core if there is one: while the driver computes, the GPU waits."""
        if self._helpers.size:
            async with self._helpers.lease() as worker:
                result: T | Verdict = await worker.call("apply", (function, argument), self.timeout)
            if not isinstance(result, Verdict):
                return result
        return function(argument)

    async def build(self, source: str, shape: Shape, limit_s: float = math.inf) -> Build | Verdict:
        """Compile the candidate's launches for one shape into the cache."""
        return inspect_source(source) or (await self._build_all(source, (shape,), limit_s, urgent=False))[shape]

    async def trial(self, source: str, shape: Shape, build: Build, to_beat_us: float | None = None) -> Verdict:
        """The quick gate: check the output on the shape it is timed on, and time it."""
        limit = self.timeout
        if self.survey.timed and build.binary_hash and to_beat_us:
            # It is compiled already, and an endless kernel keeps the GPU from every other trial.
            limit = min(limit, _TRIAL_LIMIT_S + 1e-3 * to_beat_us)
        verdict = await self._judge("trial", self.survey.card, source, shape, to_beat_us, limit_s=limit)
        return await self._complete(verdict, source, {shape: build})

    async def gate(
        self, source: str, shapes: tuple[Shape, ...] | None = None, *, small: bool = True, full_timing: bool = True
    ) -> Verdict:
        """The full gate, on the check shapes (unless `small` is off) and on these timed shapes (default: all)."""
        shapes = self.survey.timed_shapes if shapes is None else shapes
        if refused := inspect_source(source):
            return self._stamp(refused)
        extra = self.survey.check_shapes if small and self.survey.timed and not self.task.leniency.own_size else ()
        built = await self._build_all(source, tuple(dict.fromkeys(shapes + extra)))
        if failed := _first_failure(built):
            return self._stamp(failed)
        spent = max((build.seconds for build in built.values()), default=0)
        limit = max(self.timeout - spent, self.timeout / 10)
        verdict = await self._judge("gate", self.survey.card, source, shapes, small, full_timing, limit_s=limit)
        return await self._complete(verdict, source, {s: b for s in shapes if isinstance(b := built[s], Build)})

    async def at_check_shapes(self, source: str) -> Verdict:
        """Whether it is right there on ordinary inputs, give or take precision."""
        failed = _first_failure(await self._build_all(source, self.survey.check_shapes))
        verdict: Verdict = failed or await self._judge("at_check_shapes", source)
        return verdict

    async def errors(self, source: str) -> dict[str, float] | None:
        """The tolerance that it needs on each kind of input where the task's own will not do. None if it fails."""
        found = await self._judge("errors", self.survey.card, source)
        return None if isinstance(found, Verdict) else found

    async def configs(self, source: str) -> Configs:
        """What the file's autotuners hold once it is imported, however it computes them."""
        if "autotune" not in source:
            return {}
        async with self._builders.lease(urgent=True) as worker:
            found = await worker.call("configs", (self.task, self.survey, source), self.timeout)
        return {} if isinstance(found, Verdict) else found

    async def compile_configs(self, source: str, configs: Configs) -> None:
        """Share an autotuner's configs among the compile workers. It would compile them one after another."""
        parts = min(self.parallelism, max(map(len, configs.values()), default=0))

        async def compile_part(shape: Shape, part: int) -> None:
            async with self._builders.lease() as worker:
                await worker.call("build", (self.task, self.survey, source, shape, (part, parts)), self.timeout)

        shapes = self.survey.timed_shapes + self.survey.check_shapes
        if parts > 1 and self.survey.timed:
            await asyncio.gather(*(compile_part(shape, at) for shape in dict.fromkeys(shapes) for at in range(parts)))

    async def race(self, sources: tuple[str, ...], shape: Shape, rounds: int, baselines: bool = False) -> Verdict:
        """Interleaved timings: one entry of `shapes` for each source, then torch eager and the ceiling if asked."""
        return self._stamp(await self._judge("race", sources, shape, rounds, baselines))

    def _tries_gpu(self) -> bool:
        return self._device != "cpu" and has_cuda_driver()

    def _judge_pool(self, role: str) -> Line:
        return Line(Pool(partial(Worker, role, role == "interpreter", min(self._memory // 2, 32 << 30)), 1))

    async def _judge(self, method: str, *arguments: object, limit_s: float | None = None) -> Any:
        for _ in range(2):
            # A leader steers the search only once it is confirmed, so duels and gates go ahead of trials.
            request = method, (self.task, *arguments), limit_s or self.timeout
            result, worker, seconds = await self._judges.call(*request, urgent=method in ("race", "gate"))
            result = replace(result, seconds=seconds) if isinstance(result, Verdict) else result
            # Earlier candidates may have used up the worker's memory, so only a new worker's word on that counts.
            starved = isinstance(result, Verdict) and result.status in (Status.TASK_ERROR, Status.OUT_OF_RESOURCES)
            if not (starved and worker.calls > 2 and not worker.alive):
                break
        return _unless_disk_is_full(result)

    async def _build_all(
        self, source: str, shapes: tuple[Shape, ...], limit_s: float = math.inf, urgent: bool = True
    ) -> dict[Shape, Build | Verdict]:
        """Build in parallel, until one shape fails."""
        built: dict[Shape, Build | Verdict] = {}

        async def build(shape: Shape) -> None:
            async with self._builders.lease(urgent) as worker:
                if not _first_failure(built):
                    arguments = (self.task, self.survey, source, shape)
                    built[shape] = await _timed_call(worker, "build", arguments, min(limit_s, self.timeout))

        if self._builds % _BUILDS_BETWEEN_PRUNINGS == 0:
            prune_cache()
        self._builds += 1
        await asyncio.gather(*map(build, shapes))
        return {shape: _unless_disk_is_full(built[shape]) for shape in shapes if shape in built}

    async def _complete(self, verdict: Verdict, source: str, builds: dict[Shape, Build]) -> Verdict:
        """Add what only the compiler knows."""
        if verdict.status is Status.UNSUPPORTED and not self.survey.timed:
            # The interpreter cannot tell its own gaps from a fault in the kernel.
            verdict = _first_failure(await self._build_all(source, self.survey.check_shapes)) or verdict
        if verdict.ok and not self.survey.timed:
            verdict = next((build.broken_rule for build in builds.values() if build.broken_rule), verdict)
        figures = tuple(_with_build(figures, builds[figures.shape]) for figures in verdict.shapes)
        return self._stamp(replace(verdict, shapes=figures))

    def _stamp(self, verdict: Verdict) -> Verdict:
        return replace(verdict, metric=self.task.metric, device=self.survey.device)


async def _timed_call(worker: Worker, method: str, arguments: tuple[object, ...], limit_s: float) -> Any:
    began = time.monotonic()
    result = await worker.call(method, arguments, limit_s)
    return replace(result, seconds=time.monotonic() - began) if isinstance(result, Verdict | Build) else result


def _first_failure(built: dict[Shape, Build | Verdict]) -> Verdict | None:
    return next((result for result in built.values() if isinstance(result, Verdict)), None)


def _unless_disk_is_full(result: Any) -> Any:
    if isinstance(result, Verdict) and result.status not in (Status.OK, Status.WRONG, Status.REJECTED):
        require_space()
    return result


def _with_build(figures: Figures, build: Build) -> Figures:
    facts = {name: getattr(build, name) for name in ("estimate", "registers", "spills", "shared_bytes")}
    return replace(figures, **facts)
