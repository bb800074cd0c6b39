"""Calls to a pool of one worker. The next request waits in the worker's socket, so it never waits for the driver."""

import time
from typing import Any

from harness.workers.pool import Pool
from harness.workers.turns import Turns
from harness.workers.worker import Worker


class Line:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._places = Turns(2)
        self._serving: Worker | None = None

    async def call(
        self, method: str, arguments: tuple[Any, ...], limit_s: float, urgent: bool
    ) -> tuple[Any, Worker, float]:
        """The result, the worker that gave it, and the seconds since that worker was free for it."""
        async with self._places.take(rank=not urgent):
            ahead = self._serving if self._serving and self._serving.post(method, arguments) else None
            try:
                async with self.pool.lease() as worker:
                    # If the call ahead ended that worker, this request was never read, and goes to the next one.
                    began, self._serving, is_posted, ahead = time.monotonic(), worker, worker is ahead, None
                    try:
                        result = await (worker.reply(limit_s) if is_posted else worker.call(method, arguments, limit_s))
                    finally:
                        self._serving = None
                    return result, worker, time.monotonic() - began
            finally:
                if ahead:
                    # Cancelled while it waited: the worker's next reply would be taken for another call's.
                    ahead.is_spent = True
