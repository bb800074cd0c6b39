"""Arguments that several verbs share."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from harness import Status, Task, UsageError, load_task
from harness.source import read_source
from harness.verdict import Shape

TaskName = Annotated[
    str, typer.Argument(metavar="TASK", help="A built-in task's name, a task folder, or a KernelBench problem file.")
]
File = Annotated[Path, typer.Argument(metavar="FILE", help="A Python file with Triton kernels.")]
Kernel = Annotated[Path | None, typer.Option(help="The kernel file. Default: the task's kernel.py.")]
Entry = Annotated[str, typer.Option(help="The function to call in the kernel file.")]
Shapes = Annotated[list[str] | None, typer.Option("--shape", help="Time this shape, such as 4096x1024. Repeatable.")]
Device = Annotated[str, typer.Option(help="auto, cuda, or cpu for Triton's interpreter.")]
Target = Annotated[str, typer.Option(help="The architecture to compile for when there is no GPU.")]
Timeout = Annotated[float, typer.Option(help="Seconds that one candidate may take.")]
Lossy = Annotated[bool, typer.Option("--allow-lossy", help="Allow moves that give up accuracy, such as TF32.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]


def task_and_source(name: str, kernel: Path | None, entry: str, shapes: list[str] | None) -> tuple[Task, str]:
    task = replace(load_task(name), entry=entry, shapes=tuple(dict.fromkeys(map(_shape, shapes or ()))))
    source = read_source(kernel) if kernel else task.seed
    if source is None:
        raise UsageError(f"{name} has no kernel.py of its own; pass --kernel FILE")
    return task, source


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def _shape(text: str) -> Shape:
    sizes = re.split(r"\s*[x×X,]\s*", text.strip("()[], "))
    if not all(re.fullmatch(r"0*[1-9][0-9]{0,17}", size) for size in sizes):
        raise UsageError(f"--shape takes positive sizes such as 4096x1024, not {text!r}")
    return tuple(map(int, sizes))


def exit_status(status: Status) -> int:
    """A broken task is bad input, not a failure of the kernel."""
    return {Status.OK: 0, Status.TASK_ERROR: 2}.get(status, 1)
