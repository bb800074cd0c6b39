"""Requests to a pool of one worker. The next one waits in the worker's socket, so it never waits for the driver."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from harness.values.verdict import Status, Verdict
from harness.workers.pool import Member, Pool
from harness.workers.requests import R, Request
from harness.workers.semaphore import PrioritySemaphore
from harness.workers.worker import Worker


class Line:
    def __init__(self, pool: Pool, doubts_deaths: bool = False) -> None:
        """With `doubts_deaths`, a used worker that dies may have been spoilt by an earlier candidate's stray write."""
        self.pool, self.waiting, self._doubts_deaths = pool, 0, doubts_deaths
        self._places = PrioritySemaphore(2)
        self._serving: Member | None = None

    async def call(self, request: Request[R]) -> R | Verdict:
        """A verdict's `seconds` count from when the worker was free for it."""
        self.waiting += 1
        try:
            result, worker = await self._once(request)
            # Earlier candidates may have used up the worker's memory, so only a new worker's word on that counts.
            starved = isinstance(result, Verdict) and result.status in (Status.TASK_ERROR, Status.OUT_OF_RESOURCES)
            starved |= self._doubts_deaths and isinstance(worker, Worker) and worker.has_died
            return (await self._once(request))[0] if starved and worker.calls > 2 and not worker.alive else result
        finally:
            self.waiting -= 1

    @asynccontextmanager
    async def held(self) -> AsyncIterator[Member]:
        """The worker, idle until the block ends."""
        async with self._places.take(rank=0), self.pool.lease() as worker:
            yield worker

    async def _once(self, request: Request[R]) -> tuple[R | Verdict, Member]:
        async with self._places.take(rank=not request.urgent):
            ahead = self._serving if self._serving and self._serving.post(request) else None
            try:
                async with self.pool.lease() as worker:
                    # If the call ahead ended that worker, this request was never read, and goes to the next one.
                    self._serving, is_posted, ahead = worker, worker is ahead, None
                    try:
                        return await (worker.reply(request) if is_posted else worker.call(request)), worker
                    finally:
                        self._serving = None
            finally:
                if ahead:
                    # Cancelled while it waited: the worker's next reply would be taken for another call's.
                    ahead.is_spent = True
