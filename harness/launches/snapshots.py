"""Saves a launch's operands, within a budget of disk space that all of the program's processes share."""

import fcntl
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from harness.launches.extraction import Obstacle
from harness.values.captured import Operand, Recorded, Storage, View

_INDICES = (torch.int16, torch.int32, torch.int64)
_WHOLE_INDICES, _WHOLE_DATA, _PART = 64 << 20, 16 << 20, 1 << 20
_ALIGNMENT = 256


class Snapshots:
    def __init__(self, folder: Path, ledger: Path, budget: int) -> None:
        """`ledger` holds the number of bytes that are spent."""
        self._folder, self._ledger, self._budget = folder, ledger, budget

    def take(self, operands: Sequence[Any], is_first: bool) -> Recorded:
        """The last quarter of the budget is kept for each kernel's first launch."""
        groups: dict[int, list[torch.Tensor]] = {}
        for tensor in filter(torch.is_tensor, operands):
            groups.setdefault(storage_key(tensor), []).append(tensor)
        spans = {key: _span(views) for key, views in groups.items()}
        limit = self._budget if is_first else self._budget * 3 // 4
        storages = [self._storage(groups[key], *span, limit) for key, span in spans.items()]
        described: list[Operand] = [
            _view(at, list(groups).index(storage_key(at)), spans[storage_key(at)][0]) if torch.is_tensor(at) else at
            for at in operands
        ]
        return {"operands": described, "storages": storages}

    def _storage(self, views: list[torch.Tensor], start: int, end: int, limit: int) -> Storage:
        first, size = views[0], end - start
        is_roomy = int(self._ledger.read_text() or 0) + size <= self._budget // 2
        is_whole = size <= (_WHOLE_INDICES if first.dtype in _INDICES else _WHOLE_DATA if is_roomy else _PART)
        whole = torch.empty(0, dtype=torch.uint8, device=first.device).set_(first.untyped_storage())
        data = whole[start : start + (size if is_whole else min(size, _part(first)))].cpu().numpy().tobytes()
        return {"size": size, "dtype": _name(first.dtype), "data": self._saved(data, limit)}

    def _saved(self, data: bytes, limit: int) -> str:
        path = self._folder / hashlib.sha256(data).hexdigest()[:24]
        with open(self._ledger, "r+") as ledger:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            if not path.exists():
                if (spent := int(ledger.read() or 0) + len(data)) > limit:
                    raise Obstacle("its data does not fit in what is left of --max-disk")
                ledger.seek(0)
                ledger.write(str(spent))
                (partial := path.with_suffix(".part")).write_bytes(data)
                os.replace(partial, path)
        return path.name


def storage_key(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _span(views: list[torch.Tensor]) -> tuple[int, int]:
    """The bytes to keep: all of the storage, unless these are small parts of a large one, such as a flat buffer."""
    size = views[0].untyped_storage().nbytes()
    start = min(int(view.storage_offset()) * view.element_size() for view in views) // _ALIGNMENT * _ALIGNMENT
    end = max((int(view.storage_offset()) + _reach(view)) * view.element_size() for view in views)
    return (start, end) if size > max(_PART, 2 * (end - start)) else (0, size)


def _reach(view: torch.Tensor) -> int:
    steps = zip(view.shape, view.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps) if view.numel() else 0


def _part(view: torch.Tensor) -> int:
    """A power of two of whole rows, so that what holds within a row or a chunk of rows still does when it repeats."""
    rows = [stride * view.element_size() for stride in view.stride()]
    row = max((at for at in rows if 0 < at <= _PART // 4), default=view.element_size())
    return row << ((_PART // row).bit_length() - 1)


def _view(tensor: torch.Tensor, storage: int, start: int) -> View:
    offset = int(tensor.storage_offset()) - start // tensor.element_size()
    layout = list(tensor.shape), list(tensor.stride())
    return View(storage=storage, dtype=_name(tensor.dtype), shape=layout[0], strides=layout[1], offset=offset)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
