"""The trace: Parquet parts that can be read whole at any moment. It is the record; the study follows it."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from harness.errors import UsageError
from harness.verdict import Launch, Status, shape_name
from search.record.files import FORMAT, write_atomically, writing
from search.record.trial import Trial

# The open part is rewritten at each flush, so its size bounds the cost of one.
ROWS_PER_PART = 500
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
        ("launches", pa.string()),
    ]
)


def load_trace(folder: str | os.PathLike[str]) -> pa.Table:
    """The trace of a run folder, finished or still running, with one row for each trial."""
    parts = _parts(Path(folder) / "trace") or _parts(Path(folder))
    if not parts:
        raise UsageError(f"{os.fspath(folder)} holds no trace; give the folder that `khone run` wrote")
    return pa.concat_tables(map(_read, parts), promote_options="default")


class Trace:
    def __init__(self, folder: Path, versions: dict[str, str]) -> None:
        self._folder = folder
        self._schema = SCHEMA.with_metadata({"khone.format": str(FORMAT), **versions})
        self._open = self._schema.empty_table()
        self._pending: list[dict[str, Any]] = []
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
            for row in _read(part).to_pylist():
                if row["trial"] != number:
                    raise UsageError(f"{self._folder} lacks trial {number}; restore its part, or choose another --out")
                number += 1
                yield _to_trial(row)

    def append(self, trial: Trial) -> None:
        as_text = {"knobs": json.dumps(trial.knobs), "launches": json.dumps(list(map(vars, trial.launches)))}
        self._pending.append(vars(trial) | as_text | {"shape": shape_name(trial.shape)})

    def flush(self) -> None:
        if not self._pending:
            return
        table = pa.concat_tables([self._open, pa.Table.from_pylist(self._pending, self._schema)]).combine_chunks()
        self._write(table)
        self._open, self._pending = table, []
        if len(table) >= ROWS_PER_PART:
            self._open, self._part = self._schema.empty_table(), self._part + 1

    def _write(self, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="zstd", write_statistics=["trial"])
        # Staged outside the folder, where no reader lists it.
        write_atomically(self._folder / f"part-{self._part:06}.parquet", sink.getvalue(), staging=self._folder.parent)


def _parts(folder: Path) -> list[Path]:
    return sorted(folder.glob("part-[0-9]*.parquet"))


def _read(part: Path) -> pa.Table:
    try:
        with pq.ParquetFile(part) as file:
            return file.read()
    except (OSError, pa.ArrowException) as error:
        raise UsageError(f"{part} is damaged ({error}); restore it, or choose another --out") from error


def _to_trial(row: dict[str, Any]) -> Trial:
    row["shape"] = tuple(int(size) for size in row["shape"].split("x") if size)
    row |= {"parents": tuple(row["parents"]), "flags": tuple(row["flags"])}
    row |= {"knobs": json.loads(row["knobs"]), "status": Status(row["status"])}
    row["launches"] = tuple(Launch(**launch) for launch in json.loads(row.get("launches") or "[]"))
    return Trial(**row)
