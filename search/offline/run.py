"""One run, opened for analysis: the trace's small columns in memory, and any row whole on demand."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from harness import UsageError
from search.record.layout import MANIFEST, SUMMARY, WRITE_AGAIN, is_failed_attempt
from search.record.summary import read_summary
from search.record.trace import parts_of, read_trace

Row = dict[str, Any]
STAGES = ("propose", "hash", "compile", "judge", "gate")
_SMALL = (
    *(
        "trial",
        "parents",
        "generation",
        "move",
        "action",
        "shape",
        "status",
        "reason",
        "duplicate_by",
        "leader",
        "knobs",
    ),
    *("latency_us", "throughput", "spread", "estimate", "flags", "spatial_state", "moved_bytes", "elapsed_s"),
    *("task", "metric", "device", "l1", "l2", *(f"{stage}_s" for stage in STAGES)),
)


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder, self.name = folder, str(folder)
        self.table, self.damaged = read_trace(folder, _SMALL)
        summary, facts = read_summary(folder / SUMMARY), _facts(folder / MANIFEST)
        self.summary, self.manifest = summary.to_dict() if summary else {}, facts or {}
        self.unread: list[str] = []
        """A line for each damaged file beside the trace."""
        if summary is None and (folder / SUMMARY).exists():
            self.unread.append(f"{folder / SUMMARY} is damaged, so the figures are the trials' own; {WRITE_AGAIN}")
        if facts is None and (folder / MANIFEST).exists():
            self.unread.append(f"{folder / MANIFEST} is damaged, so a report has no roofline; restore it")
        self.trial: NDArray[np.int64] = self.table["trial"].to_numpy()
        self._codes: dict[str, tuple[NDArray[np.int32], list[Any]]] = {}

    def __len__(self) -> int:
        return len(self.table)

    def first(self, column: str) -> Any:
        """The value of a column that is the same in every row."""
        return self.table[column][0].as_py() if len(self) else None

    def numbers(self, column: str) -> NDArray[np.float64]:
        """Null is NaN."""
        return np.asarray(self.table[column].cast(pa.float64()).to_numpy(), dtype=float)

    def codes(self, column: str) -> tuple[NDArray[np.int32], list[Any]]:
        """Each row's value as an index, and the values in the order they first appear."""
        if column not in self._codes:
            encoded = pc.dictionary_encode(self.table[column], null_encoding="encode").combine_chunks()
            self._codes[column] = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
        return self._codes[column]

    def where(self, column: str, value: object) -> NDArray[np.bool_]:
        codes, values = self.codes(column)
        return np.asarray(codes == (values.index(value) if value in values else -1))

    @property
    def shapes(self) -> list[str]:
        return self.codes("shape")[1]

    @cached_property
    def timed(self) -> bool:
        return bool(self.table["latency_us"].null_count < len(self))

    @cached_property
    def cost(self) -> NDArray[np.float64]:
        """Microseconds of each right trial: measured, or in a run with no GPU estimated. NaN for the rest."""
        return np.where(self.where("status", "ok"), self.numbers("latency_us" if self.timed else "estimate"), np.nan)

    @cached_property
    def parent(self) -> NDArray[np.int64]:
        """The row of each row's first parent; -1 if it has none, or that row is lost."""
        parents = self.table["parents"].combine_chunks()
        has_one = np.diff(parents.offsets.to_numpy()) > 0
        numbers = np.full(len(self), -1)
        numbers[has_one] = parents.values.to_numpy()[parents.offsets.to_numpy()[:-1][has_one]]
        rows = np.minimum(np.searchsorted(self.trial, numbers), max(len(self) - 1, 0))
        return np.where(self.trial[rows] == numbers, rows, -1)

    @cached_property
    def gain(self) -> NDArray[np.float64]:
        """Each trial's speed over its parent's; NaN unless both are right and on one shape."""
        shape = self.codes("shape")[0]
        return np.where((self.parent >= 0) & (shape[self.parent] == shape), self.cost[self.parent] / self.cost, np.nan)

    def leaders(self, shape: str) -> NDArray[np.intp]:
        return np.flatnonzero(self.where("leader", True) & self.where("shape", shape))

    def standing(self, shape: str) -> Row:
        """The shape's entry in the summary, unless the run has gone on since that was written."""
        is_current = len(self) and self.summary.get("trials") == self.trial[-1] + 1
        entries = self.summary.get("shapes", []) if is_current else []
        return next((entry for entry in entries if "x".join(map(str, entry["shape"])) == shape), {})

    def winner(self, shape: str) -> int | None:
        """Its row."""
        leaders = self.leaders(shape)
        named = leaders[self.trial[leaders] == self.standing(shape).get("trial")]
        return int([*leaders, *named][-1]) if len(leaders) else None

    def ancestry(self, row: int) -> list[int]:
        """From the seed down to this row."""
        chain = [row]
        while 0 <= (above := int(self.parent[chain[-1]])) < chain[-1]:
            chain.append(above)
        return chain[::-1]

    def row(self, row: int) -> Row:
        return {name: self.table[name][row].as_py() for name in self.table.column_names}

    def whole(self, trials: Sequence[int]) -> dict[int, Row]:
        """With their sources and errors."""
        rows = read_trace(self.folder, trials=trials)[0].to_pylist() if trials else []
        found = {row["trial"]: row for row in rows}
        if missing := [trial for trial in trials if trial not in found]:
            raise UsageError(f"{self.folder} has no trial {missing[0]}")
        return found


def open_runs(folders: Sequence[Path]) -> list[Run]:
    """A folder that is no run stands for the runs below it."""
    found = [run.resolve() for folder in folders for run in _runs_in(folder)]
    return [Run(run.relative_to(Path.cwd()) if run.is_relative_to(Path.cwd()) else run) for run in dict.fromkeys(found)]


def _runs_in(folder: Path) -> Iterator[Path]:
    if parts_of(folder):
        yield folder.parent if folder.name == "trace" and not (folder / "trace").exists() else folder
        return
    below = sorted(trace.parent for trace in folder.glob("**/trace") if parts_of(trace))
    below = [run for run in below if not is_failed_attempt(run)]
    if not below:
        raise UsageError(f"{folder} holds no trace; give the folder that `khone run` wrote")
    yield from below


def _facts(manifest: Path) -> Row | None:
    """What a roofline needs, which the first release did not keep. None if the file cannot be read."""
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
        if "card" not in (stored := dict(json.loads(manifest.read_bytes()))):
            return {}
        return {
            "card": {rate: float(stored["card"][rate]) for rate in ("bytes_per_s", "flops_per_s")},
            "work": {shape: float(work) for shape, work in stored["work"].items()},
            "operations_per_work": float(stored["operations_per_work"]),
        }
    return None
