"""python -m benchmarks.published SOL GPUMODE FOLDER [NAME...]: whether exports pass the benchmarks' own programs.

SOL and GPUMODE are clones of NVIDIA/SOL-ExecBench and gpu-mode/reference-kernels. Each problem is searched for 60 s in
FOLDER, unless it has been already.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import yaml

from benchmarks.common import cold_run

# The example `rmsnorm` has another epsilon than its definition, which shows on tiny inputs.
_SOL = {"nemotron_rms_norm": (), "olmo3_post_norm": (), "rmsnorm": ("--waive", "tiny")}
_GPUMODE = dict.fromkeys(("vectoradd", "vectorsum", "grayscale", "histogram"), "pmpp_v2")
_GPUMODE |= {"causal_conv1d": "helion"}


def _sol_passes(clone: Path, problem: Path, run: Path) -> bool:
    subprocess.run([sys.executable, "-m", "khone", "export", run, "-o", run / "solution.json"], check=True)
    script = "from sol_execbench.cli.main import cli; cli()"
    command: list[str | Path] = [sys.executable, "-c", script, problem, "--solution", run / "solution.json"]
    path = os.pathsep.join([str(clone / "src"), os.environ.get("PYTHONPATH", "")])
    return not subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, stdout=sys.stderr).returncode


def _gpumode_passes(problem: Path, run: Path) -> bool:
    task, stage = yaml.safe_load((problem / "task.yml").read_text()), run / "submitted"
    stage.mkdir(exist_ok=True)
    for file in task["files"]:
        shutil.copy(
            run / "best.py" if file["source"] == "@SUBMISSION@" else problem / file["source"], stage / file["name"]
        )
    cases = (
        "; ".join(f"{name}: {value}" for name, value in case.items()) for case in task["tests"] + task["benchmarks"]
    )
    (stage / "cases.txt").write_text("\n".join(cases))
    command, environment = [sys.executable, "eval.py", "test", "cases.txt"], os.environ | {"POPCORN_FD": "2"}
    return not subprocess.run(command, cwd=stage, env=environment).returncode


def _row(name: str, problem: Path, run: Path, options: tuple[str, ...], passes: Callable[[Path, Path], bool]) -> str:
    if not (run / "summary.json").exists():
        cold_run(run, str(problem), "--time", "60", *options)
    shapes = json.loads((run / "summary.json").read_text())["shapes"]
    gains = [
        geometric_mean(at[side]["latency_us"] / at["best"]["latency_us"] for at in shapes) for side in ("seed", "eager")
    ]
    return f"| {name} | {gains[0]:.2f}× | {gains[1]:.2f}× | {'passes' if passes(problem, run) else 'FAILS'} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for path in ("sol", "gpumode", "folder"):
        parser.add_argument(path, type=lambda text: Path(text).resolve())
    parser.add_argument("names", nargs="*", default=[*_SOL, *_GPUMODE])
    given = parser.parse_args()
    print("| problem | over the seed | over torch eager | its own check |\n| --- | --- | --- | --- |")
    for name in given.names:
        if name in _SOL:
            problem = given.sol / "examples" / "triton" / name
            print(_row(name, problem, given.folder / name, _SOL[name], partial(_sol_passes, given.sol)), flush=True)
        else:
            problem, seed = given.gpumode / "problems" / _GPUMODE[name] / f"{name}_py", Path(__file__).with_stem(name)
            print(_row(name, problem, given.folder / name, ("--kernel", str(seed)), _gpumode_passes), flush=True)


if __name__ == "__main__":
    main()
