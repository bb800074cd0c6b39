"""`khone run`"""

import asyncio
import math
from pathlib import Path
from typing import Annotated

import typer

from harness import Status, UsageError
from harness.client import DEFAULT_TARGET, DEFAULT_TIMEOUT_S
from search.cli import options
from search.cli.display import progress_display
from search.cli.tables import print_summary
from search.driver import Driver, Options
from search.evolve import SAMPLERS


def run(
    task: options.TaskName,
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
    json: options.Json = False,
) -> None:
    """Search for a faster correct kernel. The same command resumes.

    Without --trials or --time, it stops when the gains end.
    """
    if sampler not in SAMPLERS:
        raise UsageError(f"unknown sampler {sampler!r}; choose {' or '.join(SAMPLERS)}")
    if time is not None and not 0 < time < math.inf:
        raise UsageError(f"--time must be a positive number of seconds, not {time}")
    loaded, source = options.task_and_source(task, kernel, entry, shapes)
    chosen = Options(out or Path("runs") / loaded.name, trials, time, device, target, timeout, seed, SAMPLERS[sampler])
    with progress_display(loaded, chosen) as show:
        summary = asyncio.run(Driver(loaded, source, chosen, show).run())
    print_summary(summary, to_stderr=json)
    if json:
        options.print_json(summary.to_dict())
    if summary.stopped == "interrupted":
        raise typer.Exit(130)
    raise typer.Exit(options.exit_status(Status(summary.status)))
