"""The tables and lines that the verbs end with."""

import re
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from harness import Figures, Verdict
from harness.values.verdict import PASSES, shape_name
from search.export.header import NO_GAIN, NOTHING_TO_TUNE
from search.record.summary import Standing, Summary

_STOPPED = {
    "trials": "reached --trials",
    "time": "reached the time limit; the same command goes on",
    "converged": "the gains ended",
    "interrupted": "interrupted; the same command resumes",
}
_TIMED_HEADINGS = (
    "shape",
    "seed",
    "best",
    "gain",
    "torch eager",
    "torch.compile",
    "ceiling",
    "of ceiling",
    "best µs",
    "spread",
)
# `torch.compile` is not timed in turns with the winner, so a smaller lead may be the card's drift.
_CLEAR_LEAD = 1.02
_UNTIMED = "Nothing was timed: there is no GPU in use. Estimates come from a static model."


def console(to_stderr: bool = False) -> Console:
    """Reasons and paths are the user's text, so nothing is read as markup."""
    is_terminal = (sys.stderr if to_stderr else sys.stdout).isatty()
    return Console(stderr=to_stderr, markup=False, emoji=False, highlight=False, width=None if is_terminal else 200)


def table(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> Table:
    # On a narrow terminal a cell folds, since cutting it short would lose digits or the word "estimated".
    made = Table(
        *(Column(heading, overflow="fold") for heading in headings),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    for row in rows:
        made.add_row(*map(str, row))
    return made


def print_rows(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    console().print(table(headings, rows))


def print_verdict(verdict: Verdict, title: str = "") -> None:
    outcome = f"{verdict.status}: {verdict.reason}" if verdict.reason else f"{verdict.status} on {verdict.device}"
    print(plain(title + outcome))
    if not verdict.ok:
        if verdict.official == PASSES:
            print("The benchmark's own check passes it.")
        return
    for line in filter(None, (verdict.weights, verdict.note)):
        print(plain(line))
    for speedup in filter(None, (figures.speedup for figures in verdict.shapes)):
        print(f"{speedup:.2f}× the speed of the problem's own model")
    for share in (figures.triton_share for figures in verdict.shapes if figures.triton_share is not None):
        print(f"Triton kernels take {share:.0%} of the time")
    if verdict.reward is None:
        rows = [
            (shape_name(f.shape), number(f.estimate), _or_dash(f.registers), _or_dash(f.spills)) for f in verdict.shapes
        ]
        print_rows(("shape", "estimate µs", "registers", "spills"), rows)
        print(_UNTIMED)
    else:
        rows = [(shape_name(f.shape), number(f.latency_us), number(f.throughput), _spread(f)) for f in verdict.shapes]
        print_rows(("shape", "µs", verdict.metric, "spread"), rows)
        print(f"reward {number(verdict.reward)} {verdict.metric}")


def print_summary(summary: Summary, to_stderr: bool) -> None:
    out = console(to_stderr)
    if summary.stopped == "failed":
        print(*map(plain, (*summary.notes, f"khone: {summary.status}: {summary.reason}")), sep="\n", file=sys.stderr)
        return
    if summary.timed:
        out.print(f"{summary.task} on {summary.device}, in {summary.metric}")
        out.print(table(_TIMED_HEADINGS, map(_timed_row, summary.shapes)))
        for line in filter(None, map(_behind_torch, summary.shapes)):
            out.print(line, soft_wrap=True)
    elif summary.shapes:
        rows = [
            (shape_name(s.shape), number(s.seed.estimate), number(s.best.estimate), s.trial) for s in summary.shapes
        ]
        out.print(table(("shape", "seed estimate µs", "best estimate µs", "trial"), rows))
        out.print(_UNTIMED)
    has_searched = NOTHING_TO_TUNE not in summary.notes
    is_unbeaten = has_searched and summary.verified and not summary.improved
    for note in (*summary.domains, *summary.notes, *[NO_GAIN] * is_unbeaten):
        out.print(plain(note).replace("so this is", "so best.py is"), soft_wrap=True)
    why = _STOPPED[summary.stopped] if has_searched else "nothing else to try"
    trials = f"{summary.trials} trial{'s' * (summary.trials != 1)}"
    out.print(f"{trials} ({counts(summary.statuses)}) in {summary.elapsed_s:.0f} s: {why}.")
    gated = "passed the full gate" if summary.verified else "is written, but has not been gated as one file"
    out.print(f"{summary.folder}/best.py {gated}.", soft_wrap=True)


def counts(statuses: dict[str, int]) -> str:
    return (
        ", ".join(f"{count} {status}" for status, count in sorted(statuses.items(), key=lambda item: -item[1]))
        or "none"
    )


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}" if value >= 1000 else f"{value:.4g}"


def _timed_row(standing: Standing) -> Sequence[str]:
    columns = standing.seed, standing.best, standing.eager, standing.compiled, standing.ceiling
    seed, best, eager, compiled, ceiling = (figures.throughput if figures else None for figures in columns)
    gain = f"{best / seed:.2f}×" if best and seed else "-"
    share = f"{best / ceiling:.3f}" if best and ceiling else "-"
    latency, spread = number(standing.best.latency_us), _spread(standing.best)
    return (
        shape_name(standing.shape),
        number(seed),
        number(best),
        gain,
        number(eager),
        number(compiled),
        number(ceiling),
        share,
        latency,
        spread,
    )


def _behind_torch(standing: Standing) -> str:
    rivals = {"torch eager": standing.eager, "torch.compile": standing.compiled}
    times = {name: figures.latency_us for name, figures in rivals.items() if figures and figures.latency_us}
    name, best_us = min(times, key=times.__getitem__, default=""), standing.best.latency_us
    if not (name and best_us and best_us > _CLEAR_LEAD * times[name]):
        return ""
    lead = f"{best_us / times[name]:.2f}× as fast as best.py"
    return f"{name} is still faster on {shape_name(standing.shape)}: {number(times[name])} µs, {lead}."


def _spread(figures: Figures) -> str:
    return "-" if figures.spread is None else f"{figures.spread:.1%}"


def _or_dash(value: int | None) -> str:
    return "-" if value is None else str(value)


def plain(text: str) -> str:
    """A candidate's error message must not drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)
