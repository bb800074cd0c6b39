"""Tunes a captured program's kernels one after another, and gives the most time to those that took the most."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness import Task, UsageError
from harness.values.leniency import Leniency
from search.driver.options import Options
from search.program.folder import Captured, kernels_in, run_folder, task_of
from search.program.served import publish
from search.record.folder import RunFolder
from search.record.summary import Summary

# Starting, judging the seed and confirming take about this long, whatever the search gets.
_LEAST_S = 10.0
_UNLIMITED_S = 45.0
"""For each kernel, on average, where the command gives no limit."""


@dataclass(frozen=True)
class Result:
    entry: Captured
    summary: Summary | None
    """None if the time ran out before its turn."""
    is_interrupted: bool = False
    """In this command."""

    @property
    def gain(self) -> float:
        """Over the package's own settings, at the size where most of its time went."""
        is_served = self.summary and self.summary.verified and self.summary.domains
        return self.summary.shapes[0].gain if self.summary and is_served else 1.0


async def tune_program(
    folder: Path, options: Options, search: Callable[[Task, Options], Awaitable[Summary]]
) -> list[Result]:
    """`options.time` is for all of them together, and `options.trials` for each."""
    if options.shapes:
        raise UsageError("a captured kernel is tuned at the sizes that the program had; capture it at the others")
    entries = [entry for entry in kernels_in(folder) if not entry.obstacle]
    earlier = {entry.name: RunFolder(run_folder(folder, entry)).last_summary() for entry in entries}
    has_limit = bool(options.time or options.trials)
    end = options.began + (options.time or _UNLIMITED_S * len(entries))
    waiting = _in_turn(entries, earlier, has_limit)
    summaries, stopped_at = dict(earlier), None
    while waiting:
        left = end - time.monotonic()
        if options.time and left < _LEAST_S / 2 and summaries != earlier:
            break
        # Those that the time cannot cover wait for the next command.
        chosen = waiting[: max(int(left // _LEAST_S), 1)] if options.time else waiting
        entry = waiting.pop(0)
        limit = None if options.trials and not options.time else _share(entry, chosen, left)
        own = replace(options, out=run_folder(folder, entry), time=limit, began=time.monotonic())
        task = replace(task_of(folder, entry), leniency=Leniency.of(options.tolerance, options.waive))
        summaries[entry.name] = summary = await search(task, own)
        publish(folder)
        if summary.stopped == "interrupted":
            stopped_at = entry
            break
    publish(folder)
    return [Result(entry, summaries[entry.name], entry is stopped_at) for entry in entries]


def overall_gain(results: Sequence[Result], entries: Sequence[Captured]) -> float:
    """Of the time in Triton kernels, as the capture saw it shared out."""
    gains = {result.entry.name: result.gain for result in results}
    after = sum(entry.seconds / gains.get(entry.name, 1.0) for entry in entries)
    return sum(entry.seconds for entry in entries) / after if after else 1.0


def _in_turn(entries: Sequence[Captured], earlier: dict[str, Summary | None], has_limit: bool) -> list[Captured]:
    """Those that have no result come first. Without a limit, those that have one are done."""
    done = [entry for entry in entries if (own := earlier[entry.name]) and (own.verified or own.stopped == "failed")]
    return [entry for entry in entries if entry not in done] + done * has_limit


def _share(entry: Captured, among: Sequence[Captured], left: float) -> float:
    total, spare = sum(at.seconds for at in among), max(left - _LEAST_S * len(among), 0)
    return max(min(left, _LEAST_S), 1.0) + spare * (entry.seconds / total if total else 1 / len(among))
