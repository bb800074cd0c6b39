"""The driver's end of the inspector."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from harness.client import DEFAULT_TIMEOUT_S
from harness.evaluation import run_to_end
from harness.verdict import Verdict
from harness.workers.environment import memory_bytes
from harness.workers.pool import Pool
from harness.workers.worker import Worker


class TaskFailed(Exception):
    """The task's code raised, crashed or hung."""


class Inspection:
    def __init__(self, on_gpu: bool) -> None:
        self.pool = Pool(partial(Worker, "inspector", not on_gpu, memory_bytes() // 2), 1)

    def ask(self, method: str, *arguments: object) -> Any:
        async def call() -> Any:
            async with self.pool.lease() as worker:
                return await worker.call(method, arguments, DEFAULT_TIMEOUT_S)

        if isinstance(result := run_to_end(call()), Verdict):
            raise TaskFailed(result.reason)
        return result


@contextmanager
def inspection(on_gpu: bool = False) -> Iterator[Inspection]:
    """Its worker starts on the first question."""
    made = Inspection(on_gpu)
    try:
        yield made
    finally:
        made.pool.close()
