"""Progress on stderr: a live view on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live

from harness import Task
from harness.values.verdict import shape_name
from search.cli.tables import console, counts, number, table
from search.driver.driver import Options, Progress
from search.record.trial import Trial

_LINE_EVERY_S = 5


@contextmanager
def progress_display(task: Task, options: Options) -> Iterator[Callable[[Progress], None]]:
    if not sys.stderr.isatty():
        yield _Lines(task, options).show
        return
    with Live(console=console(to_stderr=True), auto_refresh=False, transient=True, redirect_stdout=False) as live:

        def show(progress: Progress) -> None:
            rows = [(shape_name(b.shape), _score(s), _score(b), b.trial, b.move) for s, b in progress.leaders]
            view = Group(_headline(task, options, progress), table(("shape", "seed", "best", "trial", "move"), rows))
            live.update(view, refresh=True)

        yield show


class _Lines:
    def __init__(self, task: Task, options: Options) -> None:
        self._task, self._options = task, options
        self._announced: set[int] = set()
        self._phase, self._last = "", 0.0

    def show(self, progress: Progress) -> None:
        for _, best in progress.leaders:
            if best.trial not in self._announced:
                self._announced.add(best.trial)
                print(
                    f"trial {best.trial} ({best.move}) leads {shape_name(best.shape)}: {_score(best)}", file=sys.stderr
                )
        if progress.phase != self._phase or time.monotonic() - self._last >= _LINE_EVERY_S:
            self._phase, self._last = progress.phase, time.monotonic()
            print(_headline(self._task, self._options, progress), file=sys.stderr)


def _headline(task: Task, options: Options, progress: Progress) -> str:
    elapsed = f"{time.monotonic() - options.began:.0f}" + (f"/{options.time:.0f}" if options.time else "")
    trials = f"{sum(progress.statuses.values())}" + (f"/{options.trials}" if options.trials else "")
    return f"{task.name}: {progress.phase}, {elapsed} s" + (
        f", {trials} trials ({counts(progress.statuses)})" if progress.statuses else ""
    )


def _score(trial: Trial) -> str:
    return f"{number(trial.throughput)} {trial.metric}" if trial.throughput else f"estimate {number(trial.estimate)} µs"
