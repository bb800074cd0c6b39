"""Sorts what a program's processes recorded into variants: the launches of one kernel that one file can serve."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.values.captured import Sample, Tally, View
from harness.values.verdict import Shape

_MOST_SAMPLES, _REPEATS = 48, 3
_MOST_TIMED, _APART = 8, 3


@dataclass(frozen=True)
class Variant:
    samples: tuple[Sample, ...]
    """From the smallest to the largest."""
    seconds: tuple[float, ...]
    """Of all the launches that were most like each."""
    launches: int

    @property
    def first(self) -> Sample:
        return self.samples[0]

    @cached_property
    def shapes(self) -> tuple[Shape, ...]:
        """Each sample's name: its `sizes`, and a number if another has the same."""
        numbered = [(*shape, self.sizes[:at].count(shape) + 1) for at, shape in enumerate(self.sizes)]
        return tuple(self.sizes if len(set(self.sizes)) == len(self.sizes) else numbered)

    @cached_property
    def sizes(self) -> list[Shape]:
        """In each sample, the shape of the tensor that varies most, or else of the largest."""
        tensors = zip(*map(_views, self.samples), strict=True)
        columns = [[tuple(view["shape"]) or (1,) for view in own] for own in tensors]
        return max(columns, key=lambda column: (len(set(column)), math.prod(column[-1])))

    def timed(self, is_interpreted: bool) -> tuple[Shape, ...]:
        """Where most of the time went, and then sizes far from those."""
        if is_interpreted:
            # Its clock reads the machine's load, and the largest launch shows faults that a few programs hide.
            return self.shapes[-1:]
        chosen: dict[Shape, int] = {}
        for _, shape, sizes in sorted(zip(self.seconds, self.shapes, self.sizes, strict=True), reverse=True):
            size = max(math.prod(sizes), 1)
            if all(max(size, other) > _APART * min(size, other) for other in chosen.values()):
                chosen[shape] = size
        return tuple(chosen)[:_MOST_TIMED]


def read_records(folder: Path) -> tuple[list[Variant], list[Tally]]:
    """The variants, and the launches that could not be taken."""
    tallies = [pair for path in sorted(folder.glob("*.json")) for pair in json.loads(path.read_bytes()).items()]
    counted = dict(tallies)
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in _samples(folder):
        groups[_key(sample)].append(sample)
    refused: dict[str, Tally] = {}
    for key, tally in (pair for pair in tallies if pair[1]["obstacle"]):
        if (total := refused.setdefault(key, tally)) is not tally:
            for field in ("launches", "timed", "seconds"):
                total[field] += tally[field]  # type: ignore[literal-required]
    return [_variant(samples, counted) for samples in groups.values()], list(refused.values())


def seconds_of(tally: Tally | None) -> float:
    return tally["seconds"] * tally["launches"] / tally["timed"] if tally and tally["timed"] else 0.0


def _samples(folder: Path) -> Iterator[Sample]:
    for path in sorted(folder.glob("*.jsonl")):
        for line in path.read_bytes().splitlines():
            # A process that was killed may have left half of its last.
            with suppress(ValueError):
                yield json.loads(line)


def _key(sample: Sample) -> str:
    return json.dumps(
        [sample["kernel"]["identity"], sample["form"], sample["extents"] is None, len(sample["grid"]), _kinds(sample)]
    )


def _kinds(sample: Sample) -> list[object]:
    """All that a guard tests for equality."""
    views = _views(sample)
    places = [(view["storage"], view["offset"]) for view in views]
    scalars = [at if type(at) is bool else type(at).__name__ for at in sample["operands"]]
    layouts = [(at["dtype"], len(at["shape"]), _is_contiguous(at), _misalignment(at), at["storage"]) for at in views]
    return [scalars, layouts, list(map(places.index, places))]


def _variant(samples: Sequence[Sample], tallies: dict[str, Tally]) -> Variant:
    """Several processes, such as a job's ranks, record the same launches."""
    kept: dict[str, list[Sample]] = defaultdict(list)
    seconds: dict[str, float] = defaultdict(float)
    for sample in samples:
        alike = kept[json.dumps([sample["operands"], sample["grid"]])]
        is_new = not any(at["storages"] == sample["storages"] for at in alike)
        alike += [sample] * (is_new and len(alike) < (_REPEATS if _has_indices(sample) else 1))
        seconds[alike[0]["id"]] += seconds_of(tallies.get(sample["id"]))
    ordered = sorted((at for own in kept.values() for at in own), key=_bulk)
    if len(ordered) > _MOST_SAMPLES:
        ordered = [ordered[at * (len(ordered) - 1) // (_MOST_SAMPLES - 1)] for at in range(_MOST_SAMPLES)]
    launches = sum(tallies[at["id"]]["launches"] if at["id"] in tallies else 1 for at in samples)
    return Variant(tuple(ordered), tuple(seconds[at["id"]] for at in ordered), launches)


def _bulk(sample: Sample) -> tuple[int, int]:
    return sum(math.prod(view["shape"]) for view in _views(sample)), math.prod(sample["grid"])


def _has_indices(sample: Sample) -> bool:
    return any("float" not in view["dtype"] for view in _views(sample))


def _views(sample: Sample) -> list[View]:
    return [operand for operand in sample["operands"] if isinstance(operand, dict)]


def _is_contiguous(view: View) -> bool:
    sizes = view["shape"]
    steps = ((math.prod(sizes[axis + 1 :]), stride) for axis, stride in enumerate(view["strides"]) if sizes[axis] > 1)
    return 0 in sizes or all(dense == stride for dense, stride in steps)


def _misalignment(view: View) -> int:
    bits = next((int(at) for at in ("128", "64", "32", "16") if view["dtype"].endswith(at)), 8)
    return view["offset"] * bits // 8 % 16
