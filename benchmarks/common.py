"""What the benchmarks share: a cold run of the real command, and a timer that owes nothing to the harness."""

import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from types import ModuleType
from typing import Any

from harness.values.verdict import Figures, Shape
from search import load_trace


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: dict[str, Any]
    rows: list[dict[str, Any]]
    wall_s: float
    startup_s: float
    """Add it to a row's `elapsed_s`, whose clock starts only once Python has loaded the command."""
    peak_bytes: int


def cold_run(folder: Path, *arguments: str) -> Run:
    """`python -m search.run ARGUMENTS` with empty caches. Inductor keeps its own in the temporary folder."""
    if (folder / "trace").exists():
        raise SystemExit(f"{folder} holds a run, which would be resumed and not be cold; remove it")
    command = [sys.executable, "-m", "search.run", *arguments, "--out", str(folder), "--json"]
    with tempfile.TemporaryDirectory() as cache:
        began = time.monotonic()
        environment = os.environ | {"TRITON_CACHE_DIR": cache, "TMPDIR": cache}
        # A `torch.compile` in this process sets it.
        environment.pop("TORCHINDUCTOR_CACHE_DIR", None)
        process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.monotonic() - began
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    summary = json.loads(output)
    rows = load_trace(folder).to_pylist()
    return Run(folder, summary, rows, wall_s, wall_s - summary["elapsed_s"], usage.ru_maxrss << 10)


def timed_per_second(rows: Sequence[Mapping[str, Any]]) -> float:
    """Trials that were compiled, checked and timed, from the first of these rows to the last."""
    return float(sum(row["status"] == "ok" for row in rows[1:]) / (rows[-1]["elapsed_s"] - rows[0]["elapsed_s"]))


def made_up_figures(source: str, shape: Shape) -> Figures:
    """For the benchmarks that simulate workers."""
    latency = 100 + zlib.crc32(f"{source}{shape}".encode()) / 2**24
    return Figures(shape, latency, 1e5 / latency, 0.0, 2)


def import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def interleaved_us(
    calls: Mapping[str, Callable[[], object]], rounds: int = 5, each_ms: int = 20, replayed: bool = False
) -> dict[str, float]:
    """The median of `triton.testing.do_bench` medians, or if `replayed` of `do_bench_cudagraph`'s, taken in turns.

    Each round has its own order, because a card that a matrix kernel has just heated is slower for the next.
    """
    from triton.testing import do_bench, do_bench_cudagraph

    bench = do_bench_cudagraph if replayed else partial(do_bench, warmup=2)

    readings: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(rounds):
        for name, call in Random(turn).sample(list(calls.items()), len(calls)):
            readings[name].append(1e3 * bench(call, rep=each_ms, return_mode="median"))
    return {name: statistics.median(values) for name, values in readings.items()}


def beside_vendor_us(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Each call takes turns with the vendor's alone, whose time is the one beside khone's.

    A slow seed in the same turns moves the ratio of two fast matrix kernels by up to 5% either way.
    """
    rivals = [name for name in calls if name != "vendor"]
    pairs = {name: interleaved_us({name: calls[name], "vendor": calls["vendor"]}, 15) for name in rivals}
    return {name: pair[name] for name, pair in pairs.items()} | pairs["khone"]


def write_profiles(calls: Mapping[str, Callable[[], object]], path: Path) -> None:
    """For each call, its kernels by time."""
    import torch

    with path.open("w") as file:
        for name, call in calls.items():
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
                call()
                torch.cuda.synchronize()
            print(name, file=file)
            for at in sorted(profile.key_averages(), key=lambda at: -at.device_time_total):
                if at.device_time_total:
                    print(f"{at.device_time_total:9.1f} µs {at.count:5} × {at.key}", file=file)


def added_host_us(call: Callable[[], object], seed: Callable[[], object]) -> float:
    """They take turns, since a shared host's speed drifts by more than the difference."""
    return statistics.median(host_us(call) - host_us(seed) for _ in range(41))


def host_us(call: Callable[[], object]) -> float:
    """How long the call takes to queue its work."""
    import torch

    torch.cuda.synchronize()
    return 1e6 * statistics.median(timeit.repeat(call, number=1, repeat=20))
