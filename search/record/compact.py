"""Merging a finished trace's parts. A kill at any moment leaves every row there once."""

import ctypes
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from search.record.files import writing

_ROWS_PER_FILE = 250_000
_ROWS_PER_GROUP = 5_000
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def staged(folder: Path) -> Path:
    """Where the whole trace is for a moment, on a file system that cannot swap two folders."""
    return folder.with_name(f".{folder.name}-ready")


def recover(folder: Path) -> None:
    """Finish or undo what a kill cut short."""
    with writing(folder):
        if staged(folder).exists() and not folder.exists():
            staged(folder).rename(folder)
    for left in (staged(folder), _scratch(folder)):
        shutil.rmtree(left, ignore_errors=True)


def compact(folder: Path, tables: Iterable[pa.Table], schema: pa.Schema) -> None:
    """Replace the folder's parts by these tables' rows."""
    scratch = _scratch(folder)
    try:
        with writing(folder):
            scratch.mkdir()
            _write(scratch, tables, schema)
            if not _exchange(scratch, folder):
                scratch.rename(staged(folder))
                folder.rename(scratch)
    finally:
        recover(folder)


def _scratch(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}-scratch")


def _write(folder: Path, tables: Iterable[pa.Table], schema: pa.Schema) -> None:
    groups = _grouped(tables)
    group, number = next(groups, None), 0
    while group is not None:
        with open(folder / f"part-{number:06}.parquet", "wb") as file:
            with pq.ParquetWriter(
                file, schema, compression="zstd", write_statistics=["trial"], write_page_checksum=True
            ) as writer:
                rows = 0
                while group is not None and rows < _ROWS_PER_FILE:
                    writer.write_table(group)
                    rows, group = rows + len(group), next(groups, None)
            file.flush()
            os.fsync(file.fileno())
        number += 1


def _grouped(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    for table in tables:
        held.append(table)
        if sum(map(len, held)) >= _ROWS_PER_GROUP:
            yield pa.concat_tables(held)
            held = []
    if held:
        yield pa.concat_tables(held)


def _exchange(first: Path, second: Path) -> bool:
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(rename and not rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE))
