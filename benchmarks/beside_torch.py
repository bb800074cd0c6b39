"""python -m benchmarks.beside_torch CLONE [--from WHAT] [--keep FOLDER] [PATTERN]: khone against plain torch.

CLONE is a clone of Alisehen/LLMKernel at d078a38. Thirty of its solutions to even-numbered problems are drawn with a
fixed seed, and each gets 60 s. The solution, the export, eager and `torch.compile` are then timed in turns by
`do_bench`, in a process of their own. Torch gets the solution's precision. With --keep, the runs stay there,
each with its output and a profile of the four calls, and nothing is measured twice.
"""

import argparse
import importlib
import json
import multiprocessing
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.admission import drawn, name_of, problem_of
from benchmarks.common import import_file, interleaved_us, write_profiles

_COUNT, _SEED, _SEARCH_S = 30, 29, 60
_STARTS = ("solution", "solution-alone", "problem")
_COLUMNS = ("solution", "khone", "eager", "torch.compile")


def search(solution: Path, start: str, folder: Path) -> dict[str, Any]:
    command = ["run", str(problem_of(solution)), "--time", str(_SEARCH_S), "--out", str(folder), "--json"]
    command += ["--kernel", str(solution)] * (start != "problem") + ["--no-draft"] * (start == "solution-alone")
    done = subprocess.run([sys.executable, "-m", "search", *command], capture_output=True, text=True)
    (folder / "output.txt").write_text(done.stderr)
    return json.loads(done.stdout or "{}") or {"verified": False, "reason": done.stderr[-300:]}


def times_us(problem: Path, folder: Path, notes: str) -> dict[str, float]:
    import torch

    from harness.candidate.model import built
    from harness.candidate.settings import CUDNN_OPERATORS
    from harness.candidate.watch import Watch

    module = import_file(problem)
    with torch.device("cuda"):
        inputs = [x.cuda() if isinstance(x, torch.Tensor) else x for x in module.get_inputs()]
    kinds = [import_file(folder / name).ModelNew for name in ("seed.py", "best.py")] + [module.Model]
    seed, best, eager = (built(kind, tuple(module.get_init_inputs()), "cuda") for kind in kinds)
    is_narrow = bool(re.search(r"TF32 products|float16 arithmetic", notes))
    with torch.no_grad():
        with Watch() as watch:
            seed(*inputs)
        calls_cudnn = any(map(CUDNN_OPERATORS.search, watch.elements))

        def at_that_precision(model: Any) -> Any:
            torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = is_narrow, is_narrow or calls_cudnn
            try:
                return model(*inputs)
            finally:
                torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = False, True

        torches = (partial(at_that_precision, at) for at in (eager, torch.compile(eager, dynamic=False)))
        calls = dict(zip(_COLUMNS, [partial(seed, *inputs), partial(best, *inputs), *torches], strict=True))
        times = interleaved_us(calls, rounds=3, each_ms=50)
        write_profiles(calls, folder / "kernels.txt")
    return times


def measure(solution: Path, start: str, folder: Path) -> dict[str, Any]:
    with multiprocessing.get_context("spawn").Pool(1, importlib.import_module, ("torch",)) as pool:
        summary = search(solution, start, folder)
        if not summary["verified"]:
            return {"reason": summary["reason"] or "best.py was not confirmed"}
        return pool.apply(times_us, (problem_of(solution), folder, " ".join(summary["notes"])))


def main(solutions: list[Path], start: str, scratch: Path) -> None:
    print(f"| solution | {' µs | '.join(_COLUMNS)} µs | over the seed | over torch |\n|" + " --- |" * 7)
    gains, leads = [], []
    for solution in solutions:
        kept = scratch / f"{start}-{name_of(solution).replace('/', '-').replace(' ', '-')}.json"
        if not kept.exists():
            with tempfile.TemporaryDirectory() as folder:
                found = measure(solution, start, Path(folder))
                shutil.copytree(folder, kept.with_suffix(""), dirs_exist_ok=True)
                kept.write_text(json.dumps(found))
        if "reason" in (us := json.loads(kept.read_text())):
            print(f"| {name_of(solution)} | {us['reason']} |", flush=True)
            continue
        gains.append(us["solution"] / us["khone"])
        leads.append(min(us["eager"], us["torch.compile"]) / us["khone"])
        cells = " | ".join(f"{us[name]:,.0f}" for name in _COLUMNS)
        print(f"| {name_of(solution)} | {cells} | {gains[-1]:.2f} | {leads[-1]:.2f} |", flush=True)
    if leads:
        means = f"{statistics.geometric_mean(gains):.2f}× the seed and {statistics.geometric_mean(leads):.2f}× torch"
        ahead = f"{sum(at >= 1 for at in leads)} at 1 or more, the least {min(leads):.2f}"
        print(f"{len(leads)} of {len(solutions)}: {means}; {ahead}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--from", dest="start", choices=_STARTS, default=_STARTS[0])
    parser.add_argument("--keep", type=Path)
    given = parser.parse_args()
    chosen = [at for at in drawn(given.clone, _COUNT, _SEED) if re.search(given.pattern, name_of(at))]
    with tempfile.TemporaryDirectory() as own:
        (given.keep or Path(own)).mkdir(parents=True, exist_ok=True)
        main(chosen, given.start, given.keep or Path(own))
