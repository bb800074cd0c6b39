"""Which knobs mattered: the share of the variance in log time that each knob's value explains."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from search.offline.run import Row, Run

_SAMPLE = 5_000
_SHOWN = 5


@dataclass(frozen=True)
class Knob:
    name: str
    importance: float
    times: dict[object, list[float]]
    """The microseconds of the trials with each value."""


def ranked_knobs(run: Run, shape: str) -> list[Knob]:
    """Those that took more than one value, the most important first."""
    rows = np.flatnonzero(run.where("shape", shape) & np.isfinite(run.cost))
    rows = rows[:: max(1, len(rows) // _SAMPLE)]
    found: dict[str, dict[object, list[float]]] = defaultdict(lambda: defaultdict(list))
    for knobs, cost in zip(run.table["knobs"].take(rows).to_pylist(), run.cost[rows].tolist(), strict=True):
        for name, value in json.loads(knobs or "{}").items():
            found[name][value].append(cost)
    # A knob that only a few trials have cannot explain the others.
    total = _squares(run.cost[rows].tolist()) if len(rows) else 0
    ranked = [Knob(name, _explained(list(at.values()), total), at) for name, at in found.items() if len(at) > 1]
    return sorted(ranked, key=lambda knob: -knob.importance)


def importance(run: Run) -> Iterator[Row]:
    for shape in run.shapes:
        for knob in ranked_knobs(run, shape)[:_SHOWN]:
            best = min(knob.times.items(), key=lambda item: min(item[1]))[0]
            row = {"run": run.name, "shape": shape, "knob": knob.name, "importance": knob.importance}
            yield row | {"values_tried": len(knob.times), "best_value": best}


def _explained(groups: list[list[float]], total: float) -> float:
    """Omega squared, which takes off what chance would explain with so many values and so few trials."""
    every = [time for group in groups for time in group]
    if len(every) <= len(groups) or total < 1e-12:
        return 0.0
    within = sum(map(_squares, groups))
    noise = within / (len(every) - len(groups))
    return max(0.0, (_squares(every) - within - (len(groups) - 1) * noise) / (total + noise))


def _squares(times: list[float]) -> float:
    return float(np.log(times).var() * len(times))
