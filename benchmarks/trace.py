"""python -m benchmarks.trace RUN: a real run's bytes a row, and `khone trace` on a million rows copied from it."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from search import load_trace
from search.record.trace import Trace

_ROWS = 1_000_000


def repeat(table: pa.Table, folder: Path) -> None:
    """One part for each copy, as a run that is still going leaves them."""
    (folder / "trace").mkdir(parents=True)
    parents = table["parents"].combine_chunks()
    for number in range(-(-_ROWS // len(table))):
        shift = number * len(table)
        moved = {"trial": pc.add(table["trial"], shift)}
        moved["parents"] = pa.ListArray.from_arrays(parents.offsets, pc.add(parents.values, shift))
        moved["latency_us"] = pc.multiply(table["latency_us"], 1 - number * 1e-6)
        part = pa.table({name: moved.get(name, table[name]) for name in table.column_names}, table.schema)
        pq.write_table(part, folder / f"trace/part-{number:06}.parquet", compression="zstd")


def summarise(folder: Path) -> str:
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "search", "trace", str(folder)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("khone trace failed")
    files = len(list((folder / "trace").iterdir()))
    return f"{files} files: {time.monotonic() - began:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB"


if __name__ == "__main__":
    run = Path(sys.argv[1])
    rows = load_trace(run)
    print(f"{sum(part.stat().st_size for part in (run / 'trace').iterdir()) / len(rows):.0f} bytes a row")
    with tempfile.TemporaryDirectory() as scratch:
        repeat(rows, Path(scratch))
        print("as written,", summarise(Path(scratch)))
        Trace(Path(scratch, "trace"), {}).compact()
        print("compacted,", summarise(Path(scratch)))
