"""Each parameter's type and range: what CUB's benchmarks sweep if they are at hand, and else what the rows hold."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from search.spaces.cccl.rows import Row

# The benchmark that tunes each algorithm, where its folder is not named after it or holds other algorithms too.
_BENCHMARKS = {
    "batch_memcpy": "copy/memcpy.cu",
    "batched_topk": "segmented_topk/fixed/keys.cu",
    "find": "find_if/*.cu",
    "reduce": "reduce/sum.cu",
    "reduce_by_key": "reduce/by_key.cu",
    "rle_encode": "run_length_encode/encode.cu",
    "rle_non_trivial_runs": "run_length_encode/non_trivial_runs.cu",
    "scan": "scan/exclusive/sum.cu",
    "scan_by_key": "scan/exclusive/by_key.cu",
    "select_if": "select/if.cu",
    "three_way_partition": "partition/three_way.cu",
    "unique_by_key": "select/unique_by_key.cu",
}
_RANGE = re.compile(r"(?m)^//\s*%RANGE%\s+TUNE_(\w+)\s+\w+\s+(-?\d+):(-?\d+):([1-9]\d*)")
_NAMES = {"threads_per_block": "threads", "items_per_thread": "items"}
_NOT_PARAMETERS = ("keys", "when", "kind", "name", "line")


def parameters(algorithm: str, rows: Sequence[Row], benchmarks: Path | None) -> dict[str, dict[str, Any]]:
    seen: dict[str, list[Any]] = {}
    for name, value in (item for row in rows for item in row.items()):
        if name not in _NOT_PARAMETERS:
            values = list(value.values()) if isinstance(value, dict) else [value]
            seen.setdefault(name.removesuffix("_by_size"), []).extend(values)
    found = {name: _observed(values) | {"from": "observed"} for name, values in seen.items()}
    return found | (_swept(algorithm, benchmarks) if benchmarks else {})


def _observed(values: list[Any]) -> dict[str, Any]:
    if all(type(value) is int for value in values):
        return {"type": "int", "range": {"min": min(values), "max": max(values)}}
    if all(type(value) is bool for value in values):
        return {"type": "bool", "values": sorted(set(values))}
    return {"type": "enum", "values": sorted({re.split(r"[<(]", str(value))[0] for value in values})}


def _swept(algorithm: str, benchmarks: Path) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for path in sorted(benchmarks.glob(_BENCHMARKS.get(algorithm, f"{algorithm}/*.cu"))):
        for macro, *numbers in _RANGE.findall(path.read_text(errors="replace")):
            low, high, step = map(int, numbers)
            name, is_power = re.subn(r"_pow2?$", "", macro.lower())
            powers = {"values": [2**power for power in range(max(low, 0), min(high, 62) + 1, step)]}
            swept = powers if is_power else {"range": {"min": low, "max": high, "step": step}}
            origin = {"from": f"%RANGE% in {path.relative_to(benchmarks)}"}
            found.setdefault(_NAMES.get(name, name), {"type": "int", **swept, **origin})
    return found
