"""The driver's end of a task's ranks. They answer as one worker, and end as one."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from harness.values.seat import ANOTHER_RANK, Seat
from harness.values.verdict import Status, Verdict
from harness.workers.requests import R, Request
from harness.workers.worker import Worker

# The news of a rank's death can arrive after the error that it caused in another rank's collective.
_GRACE_S = 0.3
_MOST_RANKS = 16


class Group:
    def __init__(self, start: Callable[[Seat], Worker], size: int, cards: tuple[int, ...] = ()) -> None:
        meeting = f"ranks-{secrets.token_hex(8)}"
        self._ranks = [start(Seat(cards, rank, size, meeting)) for rank in range(size)]
        self.is_spent = False

    @property
    def alive(self) -> bool:
        return all(rank.alive for rank in self._ranks)

    @property
    def calls(self) -> int:
        return self._ranks[0].calls

    async def ready(self) -> None:
        await self._of_all([rank.ready() for rank in self._ranks])

    async def call(self, request: Request[R]) -> R | Verdict:
        return await self._of_all([rank.call(request) for rank in self._ranks])

    def post(self, request: Request[Any]) -> bool:
        return self.alive and all(rank.post(request) for rank in self._ranks)

    async def reply(self, request: Request[R]) -> R | Verdict:
        return await self._of_all([rank.reply(request) for rank in self._ranks])

    def kill(self) -> None:
        for rank in self._ranks:
            rank.kill()

    async def _of_all(self, calls: Sequence[Awaitable[R | Verdict]]) -> R | Verdict:
        """The first rank's reply, or the failure that caused the others. After one, the ranks are out of step."""
        failures: dict[int, Verdict] = {}

        async def noting(rank: int) -> R | Verdict:
            if isinstance(reply := await calls[rank], Verdict) and not reply.ok:
                failures[rank] = reply
            return reply

        tasks = [asyncio.create_task(noting(rank)) for rank in range(len(calls))]
        try:
            for task in asyncio.as_completed(tasks):
                await task
                if any(failure.reason != ANOTHER_RANK for failure in failures.values()):
                    await asyncio.wait(tasks, timeout=_GRACE_S)
                    break
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            if failures or any(task.cancelled() or task.exception() for task in tasks):
                self.kill()
        if failures:
            return self._cause(failures)
        replies = [task.result() for task in tasks]
        if isinstance(replies[0], list):
            return cast(R, list(dict.fromkeys(item for reply in replies for item in cast(list[object], reply))))
        return replies[0]

    def _cause(self, failures: dict[int, Verdict]) -> Verdict:
        rank = min(failures, key=lambda at: (not self._ranks[at].has_died, failures[at].reason == ANOTHER_RANK))
        failure = failures[rank]
        if failure.status is Status.TIMEOUT:
            # A rank that hangs and one that waits for it look alike.
            return replace(failure, reason=f"a rank hung, or the ranks called different collectives: {failure.reason}")
        is_common = sum(other.reason == failure.reason for other in failures.values()) == len(self._ranks)
        return failure if is_common else replace(failure, reason=f"rank {rank}: {failure.reason}")


def too_many(size: int) -> Verdict | None:
    reason = f"the task needs {size} GPUs, and khone starts at most {_MOST_RANKS} ranks, all on one machine"
    return Verdict(Status.UNSUPPORTED, reason) if size > _MOST_RANKS else None


def seated(start: Callable[[Seat], Worker], size: int, cards: tuple[int, ...] = ()) -> Worker | Group:
    """What judges a task of so many ranks on these cards."""
    return Group(start, size, cards) if size > 1 else start(Seat(cards))
