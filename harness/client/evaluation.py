"""`evaluate`: one verdict on one file."""

import asyncio
import os
from collections.abc import Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from harness.client.admission import admit
from harness.client.harness import DEFAULT_TARGET, Harness
from harness.client.solutions import opened
from harness.source.text import code_in, inspect_source
from harness.task import Task, load_task
from harness.values.leniency import Leniency
from harness.values.verdict import Verdict
from harness.workers.requests import DEFAULT_TIMEOUT_S

T = TypeVar("T")


def evaluate(
    task: Task | str | os.PathLike[str],
    source: str,
    *,
    device: str = "auto",
    timeout: float = DEFAULT_TIMEOUT_S,
    target: str = DEFAULT_TARGET,
    entry: str | None = None,
    tolerance: float | None = None,
    waive: Iterable[str] = (),
) -> Verdict:
    """Put the text of a kernel file through the full gate, in new workers, and time it if there is a GPU.

    Whatever the file does, the result is a verdict. Only bad arguments raise, with `UsageError`.
    """
    task, source, refused = prepared(task, source, entry, tolerance, waive)
    harness = Harness(task, device, target, timeout)
    if refused:
        return refused

    async def judge() -> Verdict:
        with harness:
            verdict = await harness.start() or await admit(harness, source)
        return replace(verdict, note="; ".join(filter(None, (verdict.note, *harness.executor.notes))))

    return run_to_end(judge())


def prepared(
    task: Task | str | os.PathLike[str], source: str, entry: str | None, tolerance: float | None, waive: Iterable[str]
) -> tuple[Task, str, Verdict | None]:
    """The task with these options, the Python in the text, and the verdict if that needs no worker."""
    if not isinstance(source, str):
        raise TypeError(f"expected source text, got {type(source).__name__}; read the file first")
    task = task if isinstance(task, Task) else load_task(task)
    if tolerance is not None or waive:
        task = replace(task, leniency=Leniency.of(tolerance, waive))
    task, source = replace(task, entry=entry or task.entry), code_in(source)
    if not isinstance(found := opened(task, source), Verdict):
        task, source = found
    refused = found if isinstance(found, Verdict) else inspect_source(source)
    return task, source, refused and replace(refused, metric=task.metric)


def fast_p(speedups: Sequence[float | None], p: float) -> float:
    """KernelBench's score: the share of problems solved more than `p` times as fast as torch. None is unsolved."""
    return sum(speedup is not None and speedup > p for speedup in speedups) / len(speedups)


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, also from a notebook or a server whose own loop is running."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(work)
