"""`khone run`"""

import asyncio
import math
from pathlib import Path
from typing import Annotated

import typer

from harness import Status, UsageError
from harness.client import DEFAULT_TARGET, DEFAULT_TIMEOUT_S
from harness.task import built_in_tasks
from search.cli import options
from search.cli.display import progress_display
from search.cli.tables import print_summary
from search.driver import Driver, Options
from search.evolve import SAMPLERS
from search.moves import allowed


def run(
    tasks: Annotated[
        list[str] | None, typer.Argument(metavar="TASK...", help="Built-in tasks or task folders.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Run every built-in task.")] = False,
    kernel: options.Kernel = None,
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
) -> None:
    """Search for a faster correct kernel. The same command resumes.

    Without --trials or --time, it stops when the gains end. With several tasks, the limits hold for each, and
    --out names the folder that holds their run folders.
    """
    if sampler not in SAMPLERS:
        raise UsageError(f"unknown sampler {sampler!r}; choose {' or '.join(SAMPLERS)}")
    if time is not None and not 0 < time < math.inf:
        raise UsageError(f"--time must be a positive number of seconds, not {time}")
    names = [*(tasks or ()), *(built_in_tasks() if every else ())]
    jobs = [options.task_and_source(name, kernel, entry, shapes) for name in dict.fromkeys(names)]
    _require_usable([task.name for task, _ in jobs], for_one=bool(kernel or shapes))
    several, summaries = every or len(names) > 1, []
    for task, source in jobs:
        folder = out if out and not several else (out or Path("runs")) / task.name
        moves = allowed(structural=not knobs_only, lossy=lossy)
        chosen = Options(folder, trials, time, device, target, timeout, seed, SAMPLERS[sampler], moves)
        with progress_display(task, chosen) as show:
            summaries.append(asyncio.run(Driver(task, source, chosen, show).run()))
        print_summary(summaries[-1], to_stderr=json)
        if summaries[-1].stopped == "interrupted":
            break
    if json:
        options.print_json([summary.to_dict() for summary in summaries] if several else summaries[0].to_dict())
    if summaries[-1].stopped == "interrupted":
        raise typer.Exit(130)
    raise typer.Exit(max(options.exit_status(Status(summary.status)) for summary in summaries))


def _require_usable(names: list[str], for_one: bool) -> None:
    if not names:
        raise UsageError(f"name a task, or pass --all; the built-in ones are {', '.join(built_in_tasks())}")
    if len(names) > 1 and for_one:
        raise UsageError("--kernel and --shape apply to one task; run the tasks one at a time")
    if len(set(names)) < len(names):
        raise UsageError("two of the tasks have one name, and would share a run folder; run them one at a time")
