"""A fixed number of workers of one role, started on demand and replaced when they end."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from harness.workers.group import Group
from harness.workers.semaphore import PrioritySemaphore
from harness.workers.worker import Worker

# Neither Triton nor CUDA gives back all that a compiled kernel took.
_CALLS_PER_WORKER = 1_500

Member = Worker | Group


class Pool:
    def __init__(self, start: Callable[[], Member], size: int) -> None:
        self.size = size
        self._start = start
        self._wanted = 0
        self._semaphore = PrioritySemaphore(size)
        self._idle: list[Member] = []
        self._busy: set[Member] = set()

    def fill(self, spares: int = 0) -> None:
        """Start workers ahead of their first call. A spare is ready the moment another worker ends."""
        self._wanted = self.size + spares
        self._top_up()

    @asynccontextmanager
    async def lease(self, urgent: bool = False) -> AsyncIterator[Member]:
        async with self._semaphore.take(rank=not urgent):
            while self._idle and self._idle[-1].is_spent:
                self._idle.pop().kill()
            worker = self._idle.pop() if self._idle else self._start()
            self._busy.add(worker)
            try:
                await worker.ready()
                yield worker
            except BaseException:
                worker.kill()
                raise
            finally:
                self._busy.discard(worker)
            if worker.alive and worker.calls < _CALLS_PER_WORKER and not worker.is_spent:
                self._idle.append(worker)
            else:
                worker.kill()
                self._top_up()

    def close(self) -> None:
        self._wanted = 0
        for worker in (*self._idle, *self._busy):
            worker.kill()
        self._idle.clear()

    def _top_up(self) -> None:
        # The most recently used worker goes first: it holds the inputs and references.
        while len(self._idle) + len(self._busy) < self._wanted:
            self._idle.insert(0, self._start())
