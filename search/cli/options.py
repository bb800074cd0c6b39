"""Arguments that several verbs share."""

import json
from pathlib import Path
from typing import Annotated

import typer

from harness import Status
from harness.values.leniency import WAIVABLE

TASK_HELP = "Built-in tasks such as rmsnorm, task folders, or benchmarks' problems."
File = Annotated[Path, typer.Argument(metavar="FILE", help="A Python file with Triton kernels.")]
Kernels = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE", help="Your kernel file: one for each task, or a folder of them. Default: the task's own."
    ),
]
Tolerance = Annotated[float | None, typer.Option(help="The relative error to allow, in place of the task's.")]
Waive = Annotated[
    list[str] | None, typer.Option(metavar="CHECK", help=f"Leave out a check: {', '.join(WAIVABLE)}. Repeatable.")
]
Entry = Annotated[str, typer.Option(help="The function to call in the kernel file, if it is not found by itself.")]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="SHAPE", help="Time this shape or range, such as 4096x1024 or 1..8192x4096. Repeatable."
    ),
]
Device = Annotated[
    str, typer.Option(help="auto, cuda, or cpu, which checks on Triton's interpreter and times nothing.")
]
Target = Annotated[str, typer.Option(help="The architecture to compile for when there is no GPU.")]
Timeout = Annotated[float, typer.Option(help="Seconds that one candidate may take.")]
Lossy = Annotated[bool, typer.Option("--allow-lossy", help="Allow moves that give up accuracy, such as TF32.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def exit_status(status: Status) -> int:
    """A broken task is bad input, not a failure of the kernel."""
    return {Status.OK: 0, Status.TASK_ERROR: 2}.get(status, 1)
