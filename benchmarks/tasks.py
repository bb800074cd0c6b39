"""python -m benchmarks.tasks [--keep FOLDER] [TASK...]: each task searched from cold caches, and timed beside peers.

The search runs twice, with and without the structural moves. Both winners, `torch.compile` with max-autotune, Liger,
the vendor's kernel and the ceiling are then timed in turns by `do_bench`. The output is rows of a Markdown table.
With --keep the run folders stay, and a knobs-only search that is there already is not repeated.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from benchmarks.common import added_host_us, beside_vendor_us, cold_run, import_file, interleaved_us
from benchmarks.peers.libraries import Workload
from harness import Task, load_task
from harness.values.verdict import Shape, shape_name

CLASSICS = (
    *("rmsnorm", "sum", "layernorm", "softmax", "swiglu", "rope", "cross_entropy", "cumsum", "kv_gather", "avg_pool"),
    *("topk", "matmul", "attention", "conv2d"),
)
"""`benchmarks.suite` has the other built-in tasks."""
_COLUMNS = ("seed", "knobs only", "khone", "torch.compile", "Liger", "vendor", "copy_", "added host µs")


def compare(task: Task, shape: Shape, files: dict[str, Path]) -> dict[str, float]:
    """Each contestant's throughput, and the host time that `best.py` adds to the seed's."""
    workload, is_memory_bound = Workload.of(task, shape), task.metric == "GB/s"
    field = {name: import_file(path).run for name, path in files.items()}
    field |= {
        "vendor": workload.vendor,
        "Liger": workload.liger(),
        "torch.compile": is_memory_bound and workload.compiled(),
    }
    calls: dict[str, Callable[[], object]] = {name: partial(at, *workload.inputs) for name, at in field.items() if at}
    for name in calls:
        workload.require_right(name, field[name])
    calls |= {"copy_": workload.copy()} if is_memory_bound else {}
    times = interleaved_us(calls) if is_memory_bound else beside_vendor_us(calls)
    rates = {name: workload.rate(us) for name, us in times.items()}
    return rates | {"added host µs": added_host_us(calls["khone"], calls["seed"])}


def main(names: list[str], scratch: Path) -> None:
    print(f"| task | shape | {' | '.join(_COLUMNS)} | search s |\n|{' --- |' * (len(_COLUMNS) + 3)}")
    shares, knobs = [], scratch / "knobs-only"
    # One command for them all, since these searches' times are not reported.
    if missing := [name for name in names if not (knobs / name / "summary.json").exists()]:
        out = knobs if len(missing) > 1 else knobs / missing[0]
        command = [sys.executable, "-m", "search.run", *missing, "--knobs-only", "--out", str(out)]
        subprocess.run(command, stdout=sys.stderr, check=True)
    for task in map(load_task, names):
        full = cold_run(scratch / task.name, task.name)
        files = {"seed": full.folder / "seed.py", "knobs only": knobs / task.name / "best.py"}
        files["khone"] = full.folder / "best.py"
        for shape in (tuple(standing["shape"]) for standing in full.summary["shapes"]):
            rates = compare(task, shape, files)
            cells = " | ".join(f"{rates[name]:.0f}" if name in rates else "" for name in _COLUMNS)
            print(f"| {task.name} | {shape_name(shape)} | {cells} | {full.wall_s:.0f} |", flush=True)
            shares += [rates["khone"] / rates["copy_"]] if "copy_" in rates and task.name != "topk" else []
        torch.cuda.empty_cache()
    if shares:
        print(f"{statistics.geometric_mean(shares):.3f} of copy_, by geometric mean over {len(shares)} shapes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=CLASSICS)
    parser.add_argument("--keep", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        main(given.tasks, given.keep or Path(folder))
