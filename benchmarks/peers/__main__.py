"""python -m benchmarks.peers FOLDER [TASK...]: khone and each peer tune one shape, and their kernels then race.

Every tuner is a new process with empty caches, and its time counts from the start of that process. FOLDER keeps each
finished step. The command stops before a step that could take it past --seconds, and the same command goes on.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.common import cold_run, import_file, interleaved_us
from benchmarks.peers.libraries import Workload
from benchmarks.peers.tuners import HELION_LIMIT_S, SHAPES, tuned
from harness import load_task
from harness.values.verdict import shape_name

Results = dict[str, Any]
Step = tuple[str, float, Callable[[], Any]]
"""A name, the most seconds that it may take, and the work."""

_SEEDS = (0, 1, 2)
_LONGEST_S = {"Helion": HELION_LIMIT_S + 60, "Helion, quick": 150, "triton.autotune": 120, "torch.compile": 60}
_CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "HELION_CACHE_DIR")


def peer(tuner: str, task: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        began, file = time.monotonic(), Path(scratch, "chosen.json")
        environment = os.environ | {name: f"{scratch}/{name}" for name in _CACHES}
        command = [sys.executable, "-m", "benchmarks.peers.tuners", tuner, task, str(file)]
        subprocess.run(command, env=environment, stdout=sys.stderr, check=True)
        return {"seconds": time.monotonic() - began, "chosen": json.loads(file.read_text())}


def khone(task: str, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        run = cold_run(Path(scratch), task, "--shape", shape_name(SHAPES[task]), "--seed", str(seed))
        leaders = [(row["elapsed_s"] + run.startup_s, row["source"]) for row in run.rows if row["leader"]]
        return {"seconds": run.wall_s, "best": (run.folder / "best.py").read_text(), "leaders": leaders}


def race(task: str, results: Results) -> list[tuple[str, float | None, float]]:
    """Each contestant's name, seconds of tuning and throughput."""
    workload, tenth = Workload.of(load_task(task), SHAPES[task]), results["Helion"]["seconds"] / 10
    field = {name: (results[name]["seconds"], tuned(name, workload, results[name]["chosen"])) for name in _LONGEST_S}
    sources = {"the seed": (None, workload.task.seed)}
    for name in (f"khone, seed {seed}" for seed in _SEEDS):
        sources[name] = results[name]["seconds"], results[name]["best"]
        # With no leader by then, the user has only the seed.
        early = [sources["the seed"], *(leader for leader in results[name]["leaders"] if leader[0] <= tenth)]
        sources[f"{name}, within a tenth of Helion's time"] = early[-1]
    with tempfile.TemporaryDirectory() as scratch:
        for number, (name, (seconds, source)) in enumerate(sources.items()):
            (path := Path(scratch, f"kernel{number}.py")).write_text(str(source))
            field[name] = seconds, import_file(path).run
        field |= {name: (None, at) for name, at in {"Liger": workload.liger(), "vendor": workload.vendor}.items() if at}
        for name, (_, function) in field.items():
            workload.require_right(name, function)
        calls: dict[str, Callable[[], object]] = {
            name: partial(at, *workload.inputs) for name, (_, at) in field.items()
        }
        calls |= {"copy_": workload.copy()} if workload.task.metric == "GB/s" else {}
        timed = interleaved_us(calls, rounds=9) if "copy_" in calls else _beside_helion_us(calls)
    return [(name, field[name][0] if name in field else None, workload.rate(us)) for name, us in timed.items()]


def _beside_helion_us(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Matrix kernels slow each other down, so each takes turns with Helion's alone. The ratios are kept."""
    pairs = {name: interleaved_us({"own": calls[name], "Helion": calls["Helion"]}, 15) for name in calls}
    usual = pairs["Helion"]["Helion"]
    return {name: usual * pair["own"] / pair["Helion"] if name != "Helion" else usual for name, pair in pairs.items()}


def steps(task: str, results: Results) -> Iterator[Step]:
    yield from ((name, seconds, partial(peer, name, task)) for name, seconds in _LONGEST_S.items())
    yield from ((f"khone, seed {seed}", 120, partial(khone, task, seed)) for seed in _SEEDS)
    yield "race", 90, partial(race, task, results)


def table(task: str, raced: list[tuple[str, float | None, float]]) -> str:
    helion = next(rate for name, _, rate in raced if name == "Helion")
    lines = [
        f"| {task} {shape_name(SHAPES[task])} | seconds | {load_task(task).metric} | of Helion's |",
        "| --- " * 4 + "|",
    ]
    for name, seconds, rate in raced:
        lines.append(f"| {name} | {f'{seconds:.0f}' if seconds else ''} | {rate:.0f} | {rate / helion:.3f} |")
    return "\n".join(lines) + "\n"


def main(folder: Path, tasks: list[str], seconds: float) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + seconds
    for task in tasks:
        kept = folder / f"{task}.json"
        results: Results = json.loads(kept.read_text()) if kept.exists() else {}
        for name, longest_s, work in steps(task, results):
            is_ready = name != "race" or len(results) == len(_LONGEST_S) + len(_SEEDS)
            if name not in results and is_ready and time.monotonic() + longest_s < deadline:
                results[name] = work()
                kept.write_text(json.dumps(results))
        print(table(task, results["race"]) if "race" in results else f"{task} is not done; the same command goes on.\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(SHAPES))
    parser.add_argument("--seconds", type=float, default=470)
    given = parser.parse_args()
    if unknown := set(given.tasks) - SHAPES.keys():
        parser.error(f"there are no peers' kernels for {', '.join(sorted(unknown))}; choose among {', '.join(SHAPES)}")
    with torch.no_grad():
        main(given.folder, given.tasks, given.seconds)
