"""python -m benchmarks.agent_kernels CLONE [--keep FOLDER] [PATTERN]: tune model-written KernelBench solutions.

CLONE is a clone of Alisehen/LLMKernel at d078a38. Each solution in `agent_kernels.tsv` gets 30 s of search. One that
fails the gate is run again with the options that khone says would admit it. The solution and the exported file are
then timed in turns by `do_bench`, in a process of their own. With --keep, a finished problem is not run again, and
--seconds stops the command before a problem that could take it past that.
"""

import argparse
import csv
import importlib
import json
import math
import multiprocessing
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.common import import_file, interleaved_us
from harness.workers.environment import worker_environment

_SEARCH_S = 30
_LONGEST_S = 70


def search(problem: Path, solution: Path, folder: Path, *options: str) -> dict[str, Any]:
    # One that was cut short would be resumed, and so get more than its time.
    shutil.rmtree(folder, ignore_errors=True)
    command = ["run", str(problem), "--kernel", str(solution), "--time", str(_SEARCH_S), "--out", str(folder), "--json"]
    done = subprocess.run([sys.executable, "-m", "search", *command, *options], capture_output=True, text=True)
    summary = json.loads(done.stdout or "{}") or {"verified": False, "status": "error", "reason": done.stderr[-300:]}
    advice = ["--tolerance", str(summary["tolerance"])] if summary.get("tolerance") else []
    advice += [word for name in summary.get("waive", ()) for word in ("--waive", name)]
    if advice and not options:
        return search(problem, solution, folder.with_name(f"{folder.name}-admitted"), *advice)
    return summary | {"options": " ".join(options)}


def gain(problem: Path, solution: Path, best: Path) -> float:
    # With the search's cache, the solution's autotuner need not compile its configs again, one after another.
    os.environ.update(worker_environment(interpret=False))
    import torch

    module, calls = import_file(problem), {}
    with torch.device("cuda"), torch.no_grad():
        inputs = [x.cuda() if isinstance(x, torch.Tensor) else x for x in module.get_inputs()]
        for name, path in {"solution": solution, "best": best}.items():
            torch.manual_seed(0)
            calls[name] = partial(import_file(path).ModelNew(*module.get_init_inputs()).cuda(), *inputs)
    with torch.no_grad():
        us = interleaved_us(calls, rounds=3, each_ms=100)
    return us["solution"] / us["best"]


def measure(problem: Path, solution: Path, folder: Path) -> dict[str, Any]:
    with multiprocessing.get_context("spawn").Pool(1, importlib.import_module, ("torch",)) as pool:
        summary = search(problem, solution, folder)
        result = {name: summary.get(name) for name in ("status", "reason", "options", "trials")}
        if summary["verified"]:
            result["gain"] = pool.apply(gain, (problem, solution, Path(summary["folder"], "best.py")))
    return result


def main(clone: Path, pattern: str, scratch: Path, deadline: float) -> None:
    with open(Path(__file__).with_suffix(".tsv")) as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if re.search(pattern, row["problem"])]
    scratch.mkdir(parents=True, exist_ok=True)
    print("| problem | options | trials | gain | a hill climb's |\n|" + " --- |" * 5)
    gains = []
    for row in rows:
        problem = clone / row["problem"]
        kept = scratch / f"{problem.parent.name}-{problem.stem}.json"
        if not kept.exists():
            if time.monotonic() + _LONGEST_S > deadline:
                raise SystemExit("--seconds ran out; the same command goes on.")
            kept.write_text(json.dumps(measure(problem, clone / row["solution"], kept.with_suffix(""))))
        result = json.loads(kept.read_text())
        outcome = f"{result['gain']:.2f}" if "gain" in result else f"{result['status']}: {result['reason']}"
        cells = problem.stem, result["options"], result["trials"], outcome, row["hill_climb_gain"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        gains += [result.get("gain", 1.0)] if row["hill_climb_gain"] else []
    if gains:
        print(f"{statistics.geometric_mean(gains):.2f}× by geometric mean over {len(gains)}; a failure counts as 1")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--seconds", type=float, default=math.inf)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(given.clone, given.pattern, given.keep or Path(folder), time.monotonic() + given.seconds)
