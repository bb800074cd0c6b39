"""`khone run`"""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from harness import Status, UsageError
from harness.client import DEFAULT_TARGET, DEFAULT_TIMEOUT_S
from harness.leniency import Leniency
from harness.task import built_in_tasks
from search.cli import options
from search.cli.display import progress_display
from search.cli.jobs import jobs, scores, scores_line
from search.cli.tables import console, print_summary
from search.driver import Driver, Options
from search.evolve import SAMPLERS
from search.finish import Summary
from search.moves import allowed


def run(
    tasks: Annotated[list[str] | None, typer.Argument(metavar="TASK...", help=options.TASK_HELP)] = None,
    every: Annotated[bool, typer.Option("--all", help="Run every built-in task.")] = False,
    kernel: options.Kernels = None,
    entry: options.Entry = "run",
    trials: Annotated[
        int | None, typer.Option(min=1, help="Stop at this many trace rows, earlier ones included.")
    ] = None,
    time: Annotated[
        float | None, typer.Option(help="Stop searching this many seconds after the command starts.")
    ] = None,
    shapes: options.Shapes = None,
    device: options.Device = "auto",
    target: options.Target = DEFAULT_TARGET,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    out: Annotated[Path | None, typer.Option(help="The run folder. Default: runs/<task>.")] = None,
    seed: Annotated[int, typer.Option(help="Seeds the sampler's random choices.")] = 0,
    sampler: Annotated[str, typer.Option(help=" or ".join(SAMPLERS) + ".")] = "evolve",
    knobs_only: Annotated[bool, typer.Option("--knobs-only", help="Leave the kernel's structure alone.")] = False,
    lossy: options.Lossy = False,
    json: options.Json = False,
    tolerance: options.Tolerance = None,
    waive: options.Waive = None,
) -> None:
    """Search for a faster correct kernel. The same command resumes.

    Without --trials or --time, it stops when the gains end. With several tasks, the limits hold for each, and
    --out names the folder that holds their run folders.
    """
    if sampler not in SAMPLERS:
        raise UsageError(f"unknown sampler {sampler!r}; choose {' or '.join(SAMPLERS)}")
    names = [*(tasks or ()), *(built_in_tasks() if every else ())]
    work = jobs(list(dict.fromkeys(names)), kernel or (), entry, shapes or (), Leniency.of(tolerance, waive or ()))
    _require_usable([job.task.name for job in work])
    several, summaries = every or len(names) > 1, []
    for job in work:
        task, source = job.task, job.source
        folder = out if out and not several else (out or Path("runs")) / task.name
        moves = allowed(structural=not knobs_only, lossy=lossy)
        chosen = Options(folder, trials, time, device, target, timeout, seed, SAMPLERS[sampler], moves, origin=job.path)
        with progress_display(task, chosen) as show:
            summaries.append(asyncio.run(Driver(task, source, chosen, show).run()))
        print_summary(summaries[-1], to_stderr=json)
        if summaries[-1].stopped == "interrupted":
            break
    document: object = [summary.to_dict() for summary in summaries] if several else summaries[0].to_dict()
    if several and all(job.task.is_model for job in work):
        found = scores(list(map(_speedup, summaries)), timed=any(summary.timed for summary in summaries))
        console(to_stderr=json).print(scores_line(found))
        document = {"runs": document, "fast_p": found}
    if json:
        options.print_json(document)
    if summaries[-1].stopped == "interrupted":
        raise typer.Exit(130)
    raise typer.Exit(max(options.exit_status(Status(summary.status)) for summary in summaries))


def _speedup(summary: Summary) -> float | None:
    if not (summary.verified and summary.shapes):
        return None
    best, eager = summary.shapes[0].best, summary.shapes[0].eager
    return eager.latency_us / best.latency_us if eager and eager.latency_us and best.latency_us else 1


def _require_usable(names: list[str]) -> None:
    if not names:
        raise UsageError(f"name a task, or pass --all; the built-in ones are {', '.join(built_in_tasks())}")
    if len(set(names)) < len(names):
        raise UsageError("two of the tasks have one name, and would share a run folder; run them one at a time")
