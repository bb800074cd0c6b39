"""From a kernel to the CUB algorithm that it is most like, and from that algorithm's tunings to Triton's terms."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.task import Survey, Task
from search.ir.errors import NotApplicable
from search.ir.kernel import launched
from search.ir.operations import REDUCTIONS, SCANS
from search.spaces.tunings import SHIPPED, space_of
from taxonomy import label_task
from taxonomy.vocabulary import Label

PRIORS = ("auto", "none", "cccl")
HINTS: dict[str, str | None] = {"LOAD_DEFAULT": None, "LOAD_CA": ".ca", "LOAD_CG": ".cg", "LOAD_CS": "evict_first"}
"""`LOAD_LDG` is missing, since Triton has no way to ask for the read-only cache."""

# CUB has nothing like a matrix product or a convolution.
_BY_LABEL: dict[str, str | None] = {
    **dict.fromkeys(("reduction", "normalization", "softmax", "attention", "loss", "pooling"), "reduce"),
    **dict.fromkeys(("activation", "elementwise"), "transform"),
    **dict.fromkeys(("matmul", "conv")),
    "memory_movement": "batch_memcpy",
}
_BY_OPERATION = {"topk": ("sort", "topk"), "scan": tuple(SCANS)}
# A word of the task's keywords decides only within these classes: a softmax for sampling is still a reduction.
_BY_WORD = (
    ("for", {"rope", "rotary"}, {"elementwise", "memory_movement", "other"}),
    ("topk", {"topk", "sampling"}, {"reduction", "other"}),
    ("scan", {"cumsum", "cumprod", "cumulative", "paged"}, {"reduction", "attention", "other"}),
)
_TYPES = {"float32": ("float", "float32"), "float64": ("double", "float64")}
_MOST = 4


@dataclass(frozen=True)
class Prior:
    num_warps: int
    tile: int
    hint: str | None = None


def steering_label(task: Task, survey: Survey) -> Label:
    """The trace's label may come from the task's name, but renaming a task must not change its search."""
    return label_task("", task.keywords, survey.operators).main


def algorithm_for(source: str, l1: str, l2: str, keywords: tuple[str, ...] = ()) -> str | None:
    """What the kernels do counts most, then the task's labels and keywords."""
    try:
        found = launched(source)
    except NotApplicable:
        found = ()
    for algorithm, operations in _BY_OPERATION.items():
        if any(kernel.values(*operations) for kernel in found):
            return algorithm
    words = set(re.findall("[a-z]+", " ".join((l2, *keywords)).lower()))
    for algorithm, telling, classes in _BY_WORD:
        if l1 in classes and words & telling:
            return algorithm
    if l1 in _BY_LABEL:
        return _BY_LABEL[l1]
    if not found or any(kernel.multiplies for kernel in found):
        return None
    return "reduce" if any(kernel.values(*REDUCTIONS) for kernel in found) else "transform"


def priors_for(algorithm: str, capability: int, dtype: str, folder: Path = SHIPPED) -> tuple[Prior, ...]:
    """The tunings that could hold for this card and element type, the most specific first."""
    tunings, size = space_of(algorithm, folder)["reference_tunings"], element_bytes(dtype)
    rows = [
        row for name in architectures(tunings, capability) for row in tunings[name] if _could_hold(row, size, dtype)
    ]
    rows.sort(key=lambda row: (row["kind"] != "specialisation", "when" in row, -len(row.get("keys", ()))))
    return tuple(dict.fromkeys(_translated(row, size) for row in rows))[:_MOST]


def architectures(names: Iterable[str], capability: int) -> list[str]:
    """The newest of these that is no newer than the card, or else the oldest. Empty if there are none."""
    known = sorted(names, key=lambda name: int(name[2:]))
    return [*known[:1], *(name for name in known if int(name[2:]) <= capability)][-1:]


def element_bytes(dtype: str) -> int:
    return next((bits // 8 for bits in (128, 64, 32, 16) if str(bits) in dtype), 1)


def nearest_power(value: float) -> int:
    return int(2 ** max(0, math.floor(math.log2(value) + 0.5)))


def _could_hold(row: dict[str, Any], size: int, dtype: str) -> bool:
    for key, value in row.get("keys", {}).items():
        is_size = key.endswith("_size") and not key.startswith(("offset", "counter"))
        is_type = key in ("accum_t", "accum_type", "input_type")
        # Bitwise reproducible sums are another algorithm.
        if key == "determinism" or (is_size and value != size) or (is_type and value not in _TYPES.get(dtype, ())):
            return False
    return True


def _translated(row: dict[str, Any], size: int) -> Prior:
    """Triton needs powers of two, where CUB takes any count."""
    threads, items = (row.get(f"{name}_by_size", {}).get(size, row[name]) for name in ("threads", "items"))
    tile = threads * items / (size if "bytes_per_thread" in row else 1)
    return Prior(nearest_power(threads / 32), nearest_power(tile), HINTS.get(row.get("load_modifier", "")))
