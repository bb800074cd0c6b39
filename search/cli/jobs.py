"""Pairs each task that a command names with its kernel file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness import Task, UsageError, fast_p, load_task
from harness.source.text import read_source
from harness.values.leniency import Leniency
from harness.values.ranges import parse_range
from search.draft.frames import NO_KERNEL

_FAST_P = (0, 0.5, 1, 1.5, 2)


@dataclass(frozen=True)
class Job:
    task: Task
    source: str
    path: Path


def jobs(
    names: Sequence[str],
    kernels: Sequence[Path],
    entry: str,
    shapes: Sequence[str],
    leniency: Leniency,
    needs_seed: bool = True,
) -> list[Job]:
    """Without `needs_seed`, a task that has no kernel starts from an empty file."""
    sizes = list(map(parse_range, shapes))
    if len(names) > 1 and sizes:
        raise UsageError("--shape applies to one task; run the tasks one at a time")
    tasks = [replace(load_task(name), entry=entry, leniency=leniency).at(sizes) for name in names]
    if len(kernels) == 1 and kernels[0].is_dir():
        kernels = [_solution(task, kernels[0]) for task in tasks]
    if kernels and len(kernels) != len(tasks):
        raise UsageError("a kernel file is for one task; give --kernel once for each, in order, or give it a folder")
    if not kernels and not needs_seed:
        return [Job(task, task.seed or NO_KERNEL, Path(task.seed_path)) for task in tasks]
    if not kernels and (bare := next((name for name, task in zip(names, tasks, strict=True) if task.seed is None), "")):
        raise UsageError(f"{bare} has no kernel.py of its own; pass --kernel FILE")
    paths = kernels or [Path(task.seed_path) for task in tasks]
    return [Job(task, read_source(path), path) for task, path in zip(tasks, paths, strict=True)]


def scores(speedups: Sequence[float | None], timed: bool) -> dict[str, float | None]:
    """`fast_p` for each usual p. Without a GPU only `fast_0`, the share that is right, is known."""
    return {f"fast_{p:g}": fast_p(speedups, p) if timed or not p else None for p in _FAST_P}


def scores_line(found: dict[str, float | None]) -> str:
    return ", ".join(f"{name} {value:.2f}" for name, value in found.items() if value is not None)


def _solution(task: Task, folder: Path) -> Path:
    """The file with the task's name, or else with its number, as in `19_mine.py` or `level_1_problem_19_kernel.py`."""
    files = sorted(path for path in folder.iterdir() if path.suffix.lower() in (".py", ".md", ".ipynb"))
    found = [path for path in files if path.stem == task.name]
    if not found and (number := re.match(r"\d+", task.name)):
        found = [path for path in files if re.search(rf"(^|problem_)0*{int(number[0])}(?!\d)", path.stem)]
    # A notebook beside a file is where that file was drafted.
    found = [path for path in found if path.suffix.lower() != ".ipynb"] or found
    if len(found) != 1:
        raise UsageError(f"{folder} has {len(found) or 'no'} files for {task.name}; name one {task.name}.py")
    return found[0]
