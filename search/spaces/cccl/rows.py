"""A row of `reference_tunings`, from the fields of a policy."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from search.spaces.cccl.values import SIZES, BySize

Row = dict[str, Any]

_THREADS = re.compile(r"(?i)(nominal_\db_)?(threads|threads_per_block|block_threads)")
_ITEMS = re.compile(r"(?i)(nominal_\db_)?(items|(items|pixels|bytes)_per_thread)")


def has_threads(fields: Iterable[str]) -> bool:
    return any(map(_THREADS.fullmatch, fields))


def row_of(fields: Mapping[str, Any], **about: Any) -> Row | None:
    """None unless the threads and items are known. A value that depends on the element size is for 4 bytes."""
    row: Row = {"threads": None, "items": None}
    # A field that is the element's size is no tuning.
    for name, value in (item for item in fields.items() if item[1] != BySize(SIZES)):
        plain = "threads" if _THREADS.fullmatch(name) else "items" if _ITEMS.fullmatch(name) else name
        # Where an item is a byte or a pixel, the name says so.
        for key in dict.fromkeys((plain, name if name.startswith(("bytes", "pixels")) else plain)):
            if isinstance(value, BySize):
                row[key] = value.values[SIZES.index(4)]
                if len(set(value.values)) > 1:
                    row[f"{key}_by_size"] = dict(zip(SIZES, value.values, strict=True))
            elif isinstance(value, int | str):
                row[key] = value
    is_whole = all(type(row[key]) is int and row[key] > 0 for key in ("threads", "items"))
    return row | {key: value for key, value in about.items() if value} if is_whole else None


def key_of(spelling: str) -> int | str:
    """`4` for `accum_size::_4`, and `plus` for `op_kind_t::plus`."""
    last = spelling.rpartition("::")[2]
    return int(last.lstrip("_")) if last.lstrip("_").isdigit() else last
