"""The workers of this machine: a pool that compiles, and a judge for each card."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from harness.errors import UsageError
from harness.task import Survey
from harness.values.seat import Seat
from harness.values.verdict import Figures, Verdict
from harness.workers.cache import cache_directory, prune_cache
from harness.workers.cards import card_ids
from harness.workers.confinement import say_what_is_missing
from harness.workers.environment import cores, has_cuda_driver, memory_bytes
from harness.workers.executor import commonest, platform
from harness.workers.forking import fork_server
from harness.workers.group import seated, too_many
from harness.workers.line import Line
from harness.workers.pool import Pool
from harness.workers.requests import (
    CompileReference,
    LoadTask,
    Prepare,
    R,
    Rehearse,
    ReleaseMemory,
    Request,
    RunTrial,
    TimeReference,
)
from harness.workers.worker import Worker

_BUILDS_BETWEEN_PRUNINGS = 1_000
_BUILDERS_PER_CARD = 32
_LONGEST_HOLD_S = 15


class LocalExecutor:
    def __init__(
        self,
        device: str,
        gpus: Sequence[int] = (),
        env: Mapping[str, str] | None = None,
        builders: int | None = None,
        is_bulk: bool = False,
    ) -> None:
        """`gpus` count among the visible cards. `env` is added to the workers' environment.

        With `is_bulk` the candidates are strangers, whose times are never compared, so any card may take any request.
        """
        self._is_bulk = is_bulk
        self.notes: list[str] = []
        self._device, self._gpus, self._env, self._memory = device, gpus, env, memory_bytes()
        cards = len(gpus) or 1
        # The driver and each GPU worker keep a core busy.
        size = builders or min(max(cores() - 1 - cards, 2) if cores() > 4 else cores(), _BUILDERS_PER_CARD * cards)
        self._builders = Pool(partial(Worker, "builder", False, min(self._memory // 4, 8 << 30), env), size)
        self._judges: list[Line] = []
        self._first_cards: tuple[int, ...] = ()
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

    @property
    def judges(self) -> int:
        return len(self._judges) or 1

    def open(self) -> None:
        """torch takes seconds to import, so the fork servers start before anything waits on them."""
        say_what_is_missing()
        fork_server(False, self._env)
        if not self._tries_gpu():
            fork_server(True, self._env)

    def close(self) -> None:
        for pool in (self._builders, *(line.pool for line in self._judges)):
            pool.close()

    async def start(self, survey: LoadTask) -> Survey | Verdict:
        found, ranks = None, survey.task.gpus
        if refused := too_many(ranks):
            return refused
        self.open()
        if self._tries_gpu() and ranks > 1 and 0 < (cards := len(self._gpus or card_ids())) < ranks:
            self.notes.append(f"The task needs {ranks} GPUs and has {cards}, so its ranks ran on the CPU, untimed.")
        elif self._tries_gpu():
            rehearsals = [Rehearse(limit_s=survey.limit_s)] * self.parallelism * survey.task.is_model
            found, *_ = await asyncio.gather(self._survey("gpu", survey), *map(self.compile, rehearsals))
        if found is None and self._device == "cuda" and not self.notes:
            raise UsageError("no usable CUDA GPU was found; pass --device cpu to check on Triton's interpreter")
        found = found or await self._survey("interpreter", survey)
        assert found
        return found

    async def warm_up(self, requests: Sequence[Prepare]) -> None:
        self._builders.fill()
        await asyncio.gather(*(line.call(request) for line in self._judges for request in requests))
        for line in self._judges:
            line.pool.fill(spares=1)

    async def compile(self, request: Request[R], is_wanted: Callable[[], bool] = lambda: True) -> R | Verdict | None:
        if self._builds % _BUILDS_BETWEEN_PRUNINGS == 0:
            prune_cache()
        self._builds += 1
        async with self._builders.lease(request.urgent) as worker:
            return await worker.call(request) if is_wanted() else None

    async def judge(self, request: Request[R]) -> R | Verdict:
        lines = self._judges if isinstance(request, RunTrial) or self._is_bulk else self._judges[:1]
        return await min(lines, key=lambda line: line.waiting).call(request)

    async def baseline(self, request: CompileReference) -> tuple[Figures, ...] | Verdict:
        worker = Worker("baseline", False, min(self._memory // 2, 32 << 30), self._env, Seat(self._first_cards))
        try:
            found: tuple[Figures, ...] | Verdict | None = await worker.call(request)
            while found is None:
                async with self._judges[0].held() as judge:
                    await judge.call(ReleaseMemory())
                    found = await worker.call(TimeReference(limit_s=_LONGEST_HOLD_S))
                if found is None:
                    # It compiles in this stretch, so the judge need not wait.
                    found = await worker.call(TimeReference(limit_s=request.limit_s))
            return found
        finally:
            worker.kill()

    async def stop(self) -> None:
        self.close()

    def _tries_gpu(self) -> bool:
        return self._device != "cpu" and has_cuda_driver()

    async def _survey(self, role: str, request: LoadTask) -> Survey | Verdict | None:
        """Start a judge on each card, or each set of cards for a task's ranks, and keep those that are alike."""
        ranks = request.task.gpus
        start = partial(Worker, role, role == "interpreter", min(self._memory // (1 + ranks), 32 << 30), self._env)
        cards = tuple(self._gpus or range(ranks * (ranks > 1 and role == "gpu")))
        sets = [cards[first : first + ranks] for first in range(0, len(cards) - ranks + 1, ranks)] or [()]
        # The interpreter times nothing, so in bulk every core can run one.
        sets *= cores() if self._is_bulk and role == "interpreter" and not cards else 1
        for line in self._judges:
            line.pool.close()
        self._judges = lines = [Line(Pool(partial(seated, start, ranks, own), 1), self._is_bulk) for own in sets]
        answers = await asyncio.gather(*(line.call(request) for line in lines))
        surveys = {line: found for line, found in zip(lines, answers, strict=True) if isinstance(found, Survey)}
        if not surveys:
            return next(filter(None, answers), None)
        chosen = commonest(surveys)
        self._judges = [line for line, found in surveys.items() if platform(found) == platform(chosen)]
        self._first_cards = sets[lines.index(self._judges[0])]
        for own, line, found in zip(sets, lines, answers, strict=True):
            if line not in self._judges:
                line.pool.close()
                why = (
                    f"it is {platform(surveys[line])}"
                    if line in surveys
                    else getattr(found, "reason", "it is not usable")
                )
                gpu = ",".join(map(str, own))
                self.notes.append(f"GPU {gpu} was refused: {why}, and the run is on {platform(chosen)}.")
        return chosen
