"""The trace: Parquet parts that can be read whole at any moment. It is the record; the study follows it."""

import json
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from harness.errors import UsageError
from harness.values.verdict import Launch, Status, shape_from, shape_name
from harness.workers.environment import cores
from search.moves.action import Action
from search.record.compact import compact, recover, staged
from search.record.files import FORMAT, write_atomically, writing
from search.record.trial import Trial

# The open part is rewritten at each flush, so its size bounds the cost of one.
ROWS_PER_PART = 500
_FEW_PARTS = 2
SCHEMA = pa.schema(
    [
        ("trial", pa.int64()),
        ("parents", pa.list_(pa.int64())),
        ("generation", pa.int32()),
        *((name, pa.string()) for name in ("move", "shape", "source", "khash", "binary_hash", "knobs")),
        *((name, pa.string()) for name in ("status", "reason", "error")),
        ("duplicate_of", pa.int64()),
        ("duplicate_by", pa.string()),
        ("leader", pa.bool_()),
        *((name, pa.float64()) for name in ("latency_us", "throughput", "spread", "estimate")),
        *((name, pa.int32()) for name in ("samples", "registers", "spills", "shared_bytes")),
        ("flags", pa.list_(pa.string())),
        *((name, pa.string()) for name in ("task", "metric", "l1", "l2", "device")),
        *((f"{stage}_s", pa.float64()) for stage in ("propose", "hash", "compile", "judge", "gate", "elapsed")),
        *((name, pa.string()) for name in ("launches", "spatial_state", "label_source")),
        ("moved_bytes", pa.int64()),
        ("ops", pa.list_(pa.string())),
        *((name, pa.list_(pa.int8())) for name in ("l1_multihot", "l2_multihot")),
        *((name, pa.string()) for name in ("prompt", "reply", "model")),
        *((name, pa.int64()) for name in ("agent_call", "prompt_tokens", "completion_tokens")),
        *((name, pa.string()) for name in ("action", "torch_ops", "rollout")),
    ]
)
_OPTIONAL = {"action", "torch_ops", "rollout"}
"""Release 0.1 did not write these, so they are null in its parts."""


def load_trace(folder: str | os.PathLike[str], columns: Sequence[str] | None = None, strict: bool = True) -> pa.Table:
    """The trace of a run folder, finished or still running, with one row for each trial.

    A damaged part is an error; with `strict` off it is a warning, and its rows are left out.
    """
    table, damaged = read_trace(Path(folder), columns)
    for complaint in damaged:
        if strict:
            raise UsageError(f"{complaint}; restore it, or pass strict=False to read the rest")
        warnings.warn(complaint, stacklevel=2)
    return table


def read_trace(
    folder: Path, columns: Sequence[str] | None = None, trials: Sequence[int] = ()
) -> tuple[pa.Table, list[str]]:
    """The rows that can be read, all or only these trials', and a line for each part that cannot."""
    if unknown := [name for name in columns or () if name not in SCHEMA.names]:
        raise UsageError(f"a trace has no column {unknown[0]!r}; it has {', '.join(SCHEMA.names)}")
    while True:
        if not (parts := parts_of(folder)):
            raise UsageError(f"{folder} holds no trace; give the folder that `khone run` wrote")
        with ThreadPoolExecutor(min(cores(), 8)) as threads:
            found = list(threads.map(partial(_attempt, columns=columns, trials=trials), parts))
        # A run that has just ended may have merged its parts meanwhile.
        if set(parts) <= set(parts_of(folder)):
            tables = [table for table in found if not isinstance(table, str)]
            empty = SCHEMA.empty_table().select(columns or SCHEMA.names)
            return pa.concat_tables(tables or [empty]), [line for line in found if isinstance(line, str)]


def parts_of(folder: Path) -> list[Path]:
    return _parts(folder / "trace") or _parts(staged(folder / "trace")) or _parts(folder)


def _attempt(part: Path, columns: Sequence[str] | None, trials: Sequence[int]) -> pa.Table | str:
    try:
        return _read(part, columns, trials)
    except UsageError as error:
        return str(error).rpartition("; ")[0]


class Trace:
    def __init__(self, folder: Path, versions: dict[str, str]) -> None:
        self._folder = folder
        self._schema = SCHEMA.with_metadata({"khone.format": str(FORMAT), **versions})
        self._open = self._schema.empty_table()
        self._pending: list[dict[str, Any]] = []
        recover(folder)
        with writing(folder):
            folder.mkdir(exist_ok=True)
        self._earlier = _parts(folder)
        self._part = 1 + max((int(part.stem.partition("-")[2]) for part in self._earlier), default=-1)
        if not self._earlier:
            self._write(self._open)

    def earlier(self) -> Iterator[Trial]:
        """The trials that were there when the run resumed."""
        number = 0
        for part in self._earlier:
            for row in (row for batch in _read(part).to_batches(ROWS_PER_PART) for row in batch.to_pylist()):
                if row["trial"] != number:
                    raise UsageError(f"{self._folder} lacks trial {number}; restore its part, or choose another --out")
                number += 1
                yield _to_trial(row)

    def append(self, trial: Trial) -> None:
        as_text = {"knobs": json.dumps(trial.knobs), "launches": json.dumps(list(map(vars, trial.launches)))}
        torch_ops = [{"op": at.kernel, "estimate": at.estimate, "latency_us": at.latency_us} for at in trial.torch_ops]
        as_text["torch_ops"] = json.dumps(torch_ops)
        named = {"shape": shape_name(trial.shape), "action": trial.action and trial.action.to_json()}
        self._pending.append(vars(trial) | as_text | named)

    def flush(self) -> None:
        if not self._pending:
            return
        table = pa.concat_tables([self._open, pa.Table.from_pylist(self._pending, self._schema)]).combine_chunks()
        self._write(table)
        self._open, self._pending = table, []
        if len(table) >= ROWS_PER_PART:
            self._open, self._part = self._schema.empty_table(), self._part + 1

    def compact(self) -> None:
        """Merge the parts, unless there are only a few."""
        if len(_parts(self._folder)) > _FEW_PARTS:
            compact(self._folder, map(_read, _parts(self._folder)), self._schema)
            self._earlier = _parts(self._folder)
            self._open, self._part = self._schema.empty_table(), len(self._earlier)

    def _write(self, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="zstd", write_statistics=["trial"], write_page_checksum=True)
        # Staged outside the folder, where no reader lists it.
        write_atomically(self._folder / f"part-{self._part:06}.parquet", sink.getvalue(), staging=self._folder.parent)


def _parts(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("part-*.parquet") if re.fullmatch(r"part-\d+", path.stem))


def _read(part: Path, columns: Sequence[str] | None = None, trials: Sequence[int] = ()) -> pa.Table:
    wanted = columns or SCHEMA.names
    try:
        with pq.ParquetFile(part, page_checksum_verification=True, pre_buffer=False) as file:
            if not (absent := set(SCHEMA.names).difference(file.schema_arrow.names)) <= _OPTIONAL:
                raise pa.ArrowInvalid("it is no part of a trace")
            groups = [at for at in range(file.num_row_groups) if not trials or _may_hold(file, at, trials)]
            table = file.read_row_groups(groups, list({*wanted, "trial"} - absent), use_threads=False)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise UsageError(f"{part} is damaged ({str(error).strip()}); restore it, or choose another --out") from error
    if trials:
        table = table.filter(pc.is_in(table["trial"], pa.array(trials, pa.int64())))
    for name in absent:
        table = table.append_column(name, pa.nulls(len(table), SCHEMA.field(name).type))
    return table.select(wanted)


def _may_hold(file: pq.ParquetFile, group: int, trials: Sequence[int]) -> bool:
    bounds = file.metadata.row_group(group).column(0).statistics
    return not (bounds and bounds.has_min_max) or any(bounds.min <= trial <= bounds.max for trial in trials)


def _to_trial(row: dict[str, Any]) -> Trial:
    row["shape"] = shape_from(row["shape"])
    row |= {name: tuple(row[name] or ()) for name in ("parents", "flags", "ops", "l1_multihot", "l2_multihot")}
    row |= {"knobs": json.loads(row["knobs"]), "status": Status(row["status"])}
    row["launches"] = tuple(Launch(**launch) for launch in json.loads(row["launches"]))
    row["torch_ops"] = tuple(Launch(at.pop("op"), **at) for at in json.loads(row["torch_ops"] or "[]"))
    row["action"] = row["action"] and Action.from_json(row["action"])
    return Trial(**row)
