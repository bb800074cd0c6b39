"""python -m benchmarks.suite [--keep FOLDER] [--time SECONDS] [TASK...]: the wider suite, each task beside its peers.

Each task is searched from cold caches. The seed, the winner, torch eager, `torch.compile` and a library's kernel are
then timed in turns by `do_bench`, or in a CUDA graph where the task says so, in µs. A peer that is wrong, fails, or
takes over a minute to get ready leaves its cell empty, and the reason goes to stderr. With --keep the run folders stay,
each with a profile of the calls, and a search that is there is not repeated.
"""

import argparse
import json
import signal
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import torch

from benchmarks.common import cold_run, import_file, interleaved_us, write_profiles
from benchmarks.peers.specialists import SPECIALISTS, Call
from benchmarks.tasks import CLASSICS
from harness import Task, load_task
from harness.candidate.watch import tensors_in
from harness.hooks.internals import device_card
from harness.suite.roofline import Peak
from harness.task import built_in_tasks
from harness.values.verdict import Shape, shape_name

_COLUMNS = ("seed", "khone", "eager", "torch.compile", "library")
_READY_S = 60


class _Late(BaseException):
    """No `except Exception` in a compiler may swallow it."""


def _late(*_: object) -> NoReturn:
    raise _Late(f"it was not ready after {_READY_S} s")


def calls_for(task: Task, shape: Shape, folder: Path, device: str = "cuda") -> dict[str, Call]:
    """Those that are right, by a loose check."""
    module = import_file(Path(task.path))
    inputs = module.make_inputs(shape, getattr(torch, task.dtype), device)
    torch.compiler.reset()
    makers: dict[str, Callable[..., Call]] = {
        "eager": partial(partial, module.reference),
        "seed": partial(partial, import_file(folder / "seed.py").run),
        "khone": partial(partial, import_file(folder / "best.py").run),
        "torch.compile": partial(partial, torch.compile(module.reference, dynamic=False)),
    }
    if task.name in SPECIALISTS:
        makers["library"] = partial(SPECIALISTS[task.name][1], module.reference)
    calls: dict[str, Call] = {}
    expected: list[torch.Tensor] = []
    signal.signal(signal.SIGALRM, _late)
    for name, make in makers.items():
        own = [value.clone() if at in task.inplace else value for at, value in enumerate(inputs)]
        signal.alarm(_READY_S)
        try:
            call = make(*own)
            got = [at.clone() for at in tensors_in([call(), *(own[at] for at in task.inplace)])]
            expected = expected or got
            # From the end, since a library may leave out the first.
            if not all(map(_is_near, reversed(got), reversed(expected))):
                raise ValueError("its result is wrong")
            calls[name] = call
        except (Exception, _Late) as error:
            print(f"{task.name} {shape_name(shape)}, {name}: {error!r:.300}", file=sys.stderr)
        finally:
            signal.alarm(0)
    return calls


def _is_near(got: torch.Tensor, expected: torch.Tensor) -> bool:
    return bool((got.float() - expected.float()).norm() <= 0.05 * expected.float().norm())


def main(tasks: list[Task], seconds: int, scratch: Path) -> None:
    print(f"| task | shape | {' | '.join(_COLUMNS)} | roofline | trials |\n|{' --- |' * (len(_COLUMNS) + 4)}")
    card = device_card()
    peak = Peak(card.name, card.flops_per_s / 1e12, card.bytes_per_s / 1e9)
    for task in tasks:
        folder, work = scratch / task.name, import_file(Path(task.path)).canonical_work
        try:
            if not (folder / "summary.json").exists():
                cold_run(folder, task.name, "--time", str(seconds))
        except SystemExit as failure:
            print(failure, file=sys.stderr)
            continue
        summary: dict[str, Any] = json.loads((folder / "summary.json").read_bytes())
        for shape in (tuple(standing["shape"]) for standing in summary["shapes"]):
            calls = calls_for(task, shape, folder)
            times = interleaved_us(calls, rounds=3, replayed=task.cuda_graph)
            write_profiles(calls, folder / f"kernels-{shape_name(shape)}.txt")
            del calls
            cells = [f"{times[name]:,.0f}" if name in times else "" for name in _COLUMNS]
            cells[-1] += cells[-1] and f", {SPECIALISTS[task.name][0]}"
            cells += [f"{peak.roofline_us(task, work(*shape)):,.0f}", str(summary["trials"])]
            print(f"| {task.name} | {shape_name(shape)} | {' | '.join(cells)} |", flush=True)
            torch.cuda.empty_cache()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[name for name in built_in_tasks() if name not in CLASSICS])
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--time", type=int, default=60)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        main([task for task in map(load_task, given.tasks) if task.gpus == 1], given.time, given.keep or Path(folder))
