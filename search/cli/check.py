"""`khone check`"""

import typer

from harness import evaluate
from harness.client import DEFAULT_TARGET, DEFAULT_TIMEOUT_S
from search.cli import options
from search.cli.tables import print_verdict


def check(
    task: options.TaskName,
    kernel: options.Kernel = None,
    entry: options.Entry = "run",
    shapes: options.Shapes = None,
    device: options.Device = "auto",
    target: options.Target = DEFAULT_TARGET,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    json: options.Json = False,
) -> None:
    """Give one kernel file one verdict, from the full gate."""
    loaded, source = options.task_and_source(task, kernel, entry, shapes)
    verdict = evaluate(loaded, source, device=device, timeout=timeout, target=target)
    if json:
        options.print_json(verdict.to_dict())
    else:
        print_verdict(verdict)
    raise typer.Exit(options.exit_status(verdict.status))
