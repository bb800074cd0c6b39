"""`khone.Grader`: verdicts on many kernel files, from any thread or event loop."""

import asyncio
import hashlib
import os
import threading
import uuid
from collections import deque
from collections.abc import Coroutine, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from harness import Status, Task, UsageError, Verdict
from harness.client.evaluation import prepared
from harness.client.harness import DEFAULT_TARGET, require_settings
from harness.disk.files import lock, writing
from harness.source.text import code_in
from harness.task import problem_from
from harness.workers.executor import Executor
from harness.workers.local import LocalExecutor
from harness.workers.requests import DEFAULT_TIMEOUT_S
from search.extras import require
from search.grading.bench import Bench

AHEAD = 128
"""How many rollouts are read before the first has its verdict."""


class Grader:
    """Its workers stay warm until `close`, or the end of a `with` block.

    `gpus` are this machine's cards to use, and `cluster` is a Dask scheduler's address. `trace` is a folder in which to
    keep every verdict as Parquet.
    """

    def __init__(
        self,
        *,
        device: str = "auto",
        gpus: Sequence[int] = (),
        cluster: str | None = None,
        timeout: float = DEFAULT_TIMEOUT_S,
        target: str = DEFAULT_TARGET,
        trace: str | os.PathLike[str] | None = None,
    ) -> None:
        require_settings(device, target, timeout)
        if gpus and cluster:
            raise UsageError("gpus names this machine's cards, and a cluster is other machines; choose one")
        self._bench = Bench(_executor(device, gpus, cluster), device, target, timeout, tuple(gpus))
        self._held = ExitStack()
        self._traces = None if trace is None else self._traces_in(Path(trace))
        self._loop, self._is_closed = asyncio.new_event_loop(), False
        self._thread = threading.Thread(target=self._loop.run_forever, name="khone grader", daemon=True)
        self._thread.start()

    @property
    def judged(self) -> int:
        """How many files the workers have seen. The others were equal to one of those, or no Python."""
        return self._bench.judged

    def submit(
        self,
        task: Task | str | os.PathLike[str] | None = None,
        source: str | None = None,
        *,
        problem: str | None = None,
        id: object = None,
        entry: str | None = None,
        tolerance: float | None = None,
        waive: Iterable[str] = (),
    ) -> "Future[Verdict]":
        """Queue one kernel file, for a `task` or for the text of a KernelBench `problem`. `id` goes into the trace."""
        if (task is None) == (problem is None):
            raise UsageError("give either a task or a problem")
        if self._is_closed:
            raise UsageError("the grader is closed")

        def prepare() -> tuple[Task, str, Verdict | None]:
            chosen = _problem(problem) if task is None else task
            return prepared(chosen, source, entry, tolerance, waive)  # type: ignore[arg-type]

        async def in_the_loop() -> tuple[Task, str, Verdict | None]:
            return prepare()

        # Before Python 3.11.8, two threads that parse at once can raise `SystemError`. So this one does it all.
        ready = prepare() if threading.current_thread() is self._thread else self._run(in_the_loop()).result()
        return self._run(self._graded(id, *ready))

    def grade(self, *args: Any, **kwargs: Any) -> Verdict:
        """As `submit`, and wait for the verdict."""
        return self.submit(*args, **kwargs).result()

    async def agrade(self, *args: Any, **kwargs: Any) -> Verdict:
        """As `grade`, for any event loop. Gather many to keep the workers busy."""
        return await asyncio.wrap_future(await asyncio.to_thread(self.submit, *args, **kwargs))

    def map(self, rollouts: Iterable[Mapping[str, Any] | tuple[Any, ...]]) -> Iterator[Verdict]:
        """The verdicts in order. A rollout is `(task, source)`, or a dict of the arguments of `submit`."""
        waiting: deque[Future[Verdict]] = deque()
        for rollout in rollouts:
            waiting.append(self.submit(**rollout) if isinstance(rollout, Mapping) else self.submit(*rollout))
            while waiting and (len(waiting) >= AHEAD or waiting[0].done()):
                yield waiting.popleft().result()
        yield from (verdict.result() for verdict in waiting)

    def close(self) -> None:
        """Verdicts that are still awaited are cancelled."""
        if not self._is_closed:
            self._is_closed = True
            self._run(self._stop()).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    def _run(self, work: Coroutine[Any, Any, Any]) -> "Future[Any]":
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _graded(self, name: object, task: Task, source: str, refused: Verdict | None) -> Verdict:
        if refused and not (self._traces and task.gpus == 1):
            return refused
        verdict, survey = (
            (refused, await self._bench.survey(task)) if refused else await self._bench.verdict(task, source)
        )
        if self._traces and survey and verdict.status is not Status.TASK_ERROR:
            self._traces.add(task, survey, name, source, verdict)
        return verdict

    async def _stop(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for work in others:
            work.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._bench.executor.stop()

    def _traces_in(self, folder: Path) -> Any:
        from search.grading.traces import Traces  # Arrow is slow to import.

        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            held = self._held.enter_context(open(folder / ".lock", "w"))  # noqa: SIM115
        lock(held, f"another khone is writing to {folder}; choose another folder for the trace")
        return Traces(folder)


def _problem(text: object) -> Task:
    if not isinstance(text, str):
        raise UsageError(f"a problem is the text of a KernelBench file, not a {type(text).__name__}")
    name = f"problem-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}"
    return problem_from(code_in(text), name, f"{name}.py")


def _executor(device: str, gpus: Sequence[int], cluster: str | None) -> Executor:
    if not cluster:
        return LocalExecutor(device, gpus, is_bulk=True)
    require("cluster", "a cluster", "distributed")
    from harness.cluster.executor import DaskExecutor

    return DaskExecutor(cluster, device, uuid.uuid4().hex, is_bulk=True)
