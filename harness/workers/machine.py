"""The workers of this machine: a pool that compiles, and a judge for each card."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from harness.compile.build import Build
from harness.errors import UsageError
from harness.task import Survey
from harness.verdict import Status, Verdict
from harness.workers.cache import cache_directory, prune_cache, require_space
from harness.workers.environment import cores, has_cuda_driver, memory_bytes
from harness.workers.fleet import Request, commonest, platform
from harness.workers.line import Line
from harness.workers.pool import Pool
from harness.workers.spawner import spawner
from harness.workers.worker import Worker

_BUILDS_BETWEEN_PRUNINGS = 1_000
_BUILDERS_PER_CARD = 32


class Machine:
    def __init__(
        self, device: str, gpus: Sequence[int] = (), env: Mapping[str, str] | None = None, builders: int | None = None
    ) -> None:
        """`gpus` count among the visible cards. `env` is added to the workers' environment."""
        self.notes: list[str] = []
        self._device, self._gpus, self._env, self._memory = device, gpus, env, memory_bytes()
        cards = len(gpus) or 1
        # The driver and each GPU worker keep a core busy.
        size = builders or min(max(cores() - 1 - cards, 2) if cores() > 4 else cores(), _BUILDERS_PER_CARD * cards)
        self._builders = Pool(partial(Worker, "builder", False, min(self._memory // 4, 8 << 30), env), size)
        self._judges: list[Line] = []
        self._waiting: Counter[Line] = Counter()
        self._builds = 0
        try:
            cache_directory().mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"cannot make Triton's cache ({error}); set TRITON_CACHE_DIR to a writable folder"
            ) from error

    @property
    def parallelism(self) -> int:
        return self._builders.size

    def open(self) -> None:
        """torch takes seconds to import, so the zygotes start before anything waits on them."""
        spawner(False, self._env)
        if not self._tries_gpu():
            spawner(True, self._env)

    def close(self) -> None:
        for pool in (self._builders, *(line.pool for line in self._judges)):
            pool.close()

    async def start(self, survey: Request) -> Survey | Verdict:
        self.open()
        found = None
        if self._tries_gpu():
            rehearsals = [Request("rehearse", (), survey.limit_s)] * self.parallelism * survey.arguments[0].is_model
            found, *_ = await asyncio.gather(self._survey("gpu", survey), *map(self.compile, rehearsals))
        if found is None and self._device == "cuda":
            raise UsageError("no usable CUDA GPU was found; pass --device cpu to check on Triton's interpreter")
        found = found or await self._survey("interpreter", survey)
        assert found
        return found

    async def warm_up(self, requests: Sequence[Request]) -> None:
        self._builders.fill()
        await asyncio.gather(*(self._ask(line, request) for line in self._judges for request in requests))
        for line in self._judges:
            line.pool.fill(spares=1)

    async def compile(self, request: Request, is_wanted: Callable[[], bool] = lambda: True) -> Any:
        if self._builds % _BUILDS_BETWEEN_PRUNINGS == 0:
            prune_cache()
        self._builds += 1
        async with self._builders.lease(request.urgent) as worker:
            began = time.monotonic()
            result = await worker.call(request.method, request.arguments, request.limit_s) if is_wanted() else None
        return _finished(result, time.monotonic() - began)

    async def judge(self, request: Request) -> Any:
        line = min(self._judges, key=self._waiting.__getitem__) if request.any_card else self._judges[0]
        return await self._ask(line, request)

    async def stop(self) -> None:
        self.close()

    def _tries_gpu(self) -> bool:
        return self._device != "cpu" and has_cuda_driver()

    async def _survey(self, role: str, request: Request) -> Survey | Verdict | None:
        """Start a judge on each card, and keep those that are alike."""
        start = partial(Worker, interpret=role == "interpreter", memory_limit=min(self._memory // 2, 32 << 30))
        roles = [f"{role}:{gpu}" for gpu in self._gpus] or [role]
        self._judges = lines = [Line(Pool(partial(start, name, env=self._env), 1)) for name in roles]
        answers = await asyncio.gather(*(self._ask(line, request) for line in lines))
        surveys = {line: found for line, found in zip(lines, answers, strict=True) if isinstance(found, Survey)}
        if not surveys:
            return next(filter(None, answers), None)
        chosen = commonest(surveys)
        self._judges = [line for line, found in surveys.items() if platform(found) == platform(chosen)]
        for gpu, line, found in zip(self._gpus, lines, answers, strict=False):
            if line not in self._judges:
                line.pool.close()
                why = f"it is {platform(found)}" if line in surveys else getattr(found, "reason", "it is not usable")
                self.notes.append(f"GPU {gpu} was refused: {why}, and the run is on {platform(chosen)}.")
        return chosen

    async def _ask(self, line: Line, request: Request) -> Any:
        self._waiting[line] += 1
        try:
            for _ in range(2):
                result, worker, seconds = await line.call(
                    request.method, request.arguments, request.limit_s, request.urgent
                )
                # Earlier candidates may have used up the worker's memory, so only a new worker's word on that counts.
                starved = isinstance(result, Verdict) and result.status in (Status.TASK_ERROR, Status.OUT_OF_RESOURCES)
                if not (starved and worker.calls > 2 and not worker.alive):
                    break
        finally:
            self._waiting[line] -= 1
        return _finished(result, seconds)


def _finished(result: Any, seconds: float) -> Any:
    if isinstance(result, Verdict) and result.status not in (Status.OK, Status.WRONG, Status.REJECTED):
        require_space()
    return replace(result, seconds=seconds) if isinstance(result, Verdict | Build) else result
