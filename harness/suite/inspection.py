"""The driver's end of the inspector."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from harness.client.evaluation import run_to_end
from harness.values.verdict import Verdict
from harness.workers.environment import memory_bytes
from harness.workers.group import seated, too_many
from harness.workers.pool import Pool
from harness.workers.requests import R, Request
from harness.workers.worker import Worker


class TaskFailed(Exception):
    """The task's code raised, crashed or hung."""


class Inspection:
    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._pools: dict[int, Pool] = {}

    def ask(self, request: Request[R]) -> R:
        ranks = task.gpus if (task := request.arguments.get("task")) else 1
        if refused := too_many(ranks):
            raise TaskFailed(refused.reason)
        if ranks not in self._pools:
            start = partial(Worker, "inspector", ranks > 1 or not self._on_gpu, memory_bytes() // 2, None)
            self._pools[ranks] = Pool(partial(seated, start, ranks), 1)

        async def call() -> R | Verdict:
            async with self._pools[ranks].lease() as worker:
                return await worker.call(request)

        if isinstance(result := run_to_end(call()), Verdict):
            raise TaskFailed(result.reason)
        return result

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()


@contextmanager
def inspection(on_gpu: bool = False) -> Iterator[Inspection]:
    """Its worker starts on the first question."""
    made = Inspection(on_gpu)
    try:
        yield made
    finally:
        made.close()
