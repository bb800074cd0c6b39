"""python -m benchmarks.programs FOLDER [PART...] [--vllm FILE]: whole programs against their packages' own settings.

Each is captured, and then searched for five minutes. Every stage leaves its result in FOLDER and is not repeated, so
the work can be spread over several commands. Each process that is timed from its start has an empty Triton cache.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.quick import Figure

_KHONE = (sys.executable, "-m", "khone")
_TRAINING, _STEPS, _SEARCH_S = ("llama", "gla", "delta"), "20", "300"


def _stage(path: Path, *command: object) -> dict[str, Any]:
    """What the command prints, as `said`, and how long it took."""
    if not path.exists():
        with tempfile.TemporaryDirectory() as cache:
            began, environment = time.monotonic(), os.environ | {"TRITON_CACHE_DIR": cache}
            output = subprocess.run(list(map(str, command)), env=environment, stdout=subprocess.PIPE, check=True).stdout
        path.write_text(json.dumps({"said": json.loads(output or "null"), "wall_s": time.monotonic() - began}))
    stored: dict[str, Any] = json.loads(path.read_text())
    return stored


def _tuned(folder: Path, *program: object) -> float:
    """Returns the seconds of the search."""
    folder.mkdir(parents=True, exist_ok=True)
    _stage(folder / "capture.out", *_KHONE, "capture", "--out", folder / "run", "--", *program)
    return float(_stage(folder / "run.out", *_KHONE, "run", folder / "run", "--time", _SEARCH_S, "--json")["wall_s"])


def _training(folder: Path, name: str, gains: list[float]) -> Iterator[Figure]:
    program = (sys.executable, "-m", "benchmarks.programs.training", name, _STEPS)
    _tuned(folder, *program)
    theirs = _stage(folder / "package.out", *program, "--profile")["said"]
    ours = _stage(folder / "applied.out", *_KHONE, "apply", folder / "run", "--", *program, "--profile")["said"]
    gains.append(sum(theirs["kernel_us"].values()) / sum(ours["kernel_us"].values()))
    print(f"{name}: Triton time {gains[-1]:.3f}×; a step {theirs['step_us']:.0f} to {ours['step_us']:.0f} µs")
    worst = min(
        before / sum(us for own, us in ours["kernel_us"].items() if own == kernel or _is_part(own, kernel, theirs))
        for kernel, before in theirs["kernel_us"].items()
    )
    yield Figure(f"{name}: the least gain of a kernel", worst, 0.99)
    errors = [abs(a - b) / abs(b) for a, b in zip(ours["losses"], theirs["losses"], strict=True)]
    for step in zip(ours["gradients"], theirs["gradients"], strict=True):
        errors += [np.linalg.norm(np.subtract(a, b)) / (np.linalg.norm(b) or 1) for a, b in zip(*step, strict=True)]
    yield Figure(f"{name}: the largest relative error of a loss or a gradient", max(errors), 0.02, is_limit=True)
    if name != "llama":
        share = ours["seconds"][0] / theirs["seconds"][0]
        yield Figure(
            f"{name}: a cold first step, of the package's {theirs['seconds'][0]:.0f} s", share, 0.2, is_limit=True
        )


def _is_part(name: str, kernel: str, theirs: dict[str, Any]) -> bool:
    """A move may rename a kernel, or split it in two."""
    return name not in theirs["kernel_us"] and max(filter(name.startswith, theirs["kernel_us"]), default="") == kernel


def _experts(folder: Path, file: Path) -> Iterator[Figure]:
    program = (sys.executable, "-m", "benchmarks.programs.experts", file)
    yield Figure("experts: seconds of search", _tuned(folder, *program), 1.05 * float(_SEARCH_S), is_limit=True)
    ours = _stage(folder / "applied.out", *_KHONE, "apply", folder / "run", "--", *program, "--time")["said"]
    theirs = _stage(folder / "exhaustive.out", *program, "--search")["said"]
    for batch, us in theirs.items():
        yield Figure(f"experts at {batch}: of the speed after an exhaustive search", us / ours[batch], 0.98)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "parts", nargs="*", help=f"Default: {', '.join(_TRAINING)} and experts. See training.py for more."
    )
    parser.add_argument("--vllm", type=Path, help="vLLM's fused_moe.py, which the part `experts` needs.")
    given, figures, gains = parser.parse_args(), list[Figure](), list[float]()
    for name in given.parts or (*_TRAINING, *["experts"] * bool(given.vllm)):
        folder = given.folder / name
        figures += _experts(folder, given.vllm) if name == "experts" else _training(folder, name, gains)
    if len(gains) >= len(_TRAINING):
        figures.append(Figure("Triton time, by geometric mean", statistics.geometric_mean(gains), 1.2))
    print(*figures, sep="\n")
    sys.exit(not all(figure.holds for figure in figures))


if __name__ == "__main__":
    main()
