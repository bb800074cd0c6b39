"""A kernel's launches that differ only in their sizes and scalars, and which of them are worth recording."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from harness.launches.snapshots import storage_key

_ALWAYS, _FREELY, _MOST, _WITH_INDICES = 8, 24, 48, 3
_APART, _FAR = 1.5, 1.25


@dataclass(frozen=True)
class Call:
    kind: tuple[object, ...]
    """All that a guard tests for equality."""
    numbers: tuple[int, ...]
    floats: tuple[float, ...]
    has_indices: bool

    @staticmethod
    def of(operands: Sequence[Any], grid: Sequence[int]) -> "Call":
        tensors = [at for at in operands if torch.is_tensor(at)]
        storages, addresses = list(map(storage_key, tensors)), [at.data_ptr() for at in tensors]
        layouts = [
            (at.dtype, at.dim(), at.is_contiguous(), address % 16, storages.index(storage), addresses.index(address))
            for at, storage, address in zip(tensors, storages, addresses, strict=True)
        ]
        kinds = [at if type(at) is bool else torch.is_tensor(at) or type(at) for at in operands]
        numbers = [number for at in tensors for number in (*at.shape, *(() if at.is_contiguous() else at.stride()))]
        return Call(
            (*layouts, *kinds, len(grid)),
            (*numbers, *(at for at in operands if type(at) is int), *grid),
            tuple(at for at in operands if type(at) is float),
            not all(at.is_floating_point() for at in tensors),
        )


class Family:
    """A winner serves the launches that lie between those it was tested on, so these must span the program's."""

    def __init__(self) -> None:
        self.kept: dict[str, Call] = {}

    def wants(self, call: Call) -> bool:
        calls = list(self.kept.values())
        if not calls or len(calls) >= _MOST:
            return not calls
        if len(calls) < _WITH_INDICES and call.has_indices:
            return True
        floats = zip(call.floats, *(at.floats for at in calls), strict=True)
        if any(len(set(seen)) == 1 and new != seen[0] and new == new for new, *seen in floats):
            return True
        if any(at.numbers == call.numbers for at in calls):
            return False
        columns = list(zip(call.numbers, *(at.numbers for at in calls), strict=True))
        # A length that grows with every step must not use up the room in its first few.
        margin = 1 if len(calls) < _FREELY else _FAR
        is_beyond = any(not min(seen) / margin <= new <= max(seen) * margin for new, *seen in columns if new >= 0)
        is_odder = any(math.gcd(new, *seen) != math.gcd(*seen) for new, *seen in columns)
        is_apart = _distance(self.kept[self.nearest(call)], call) > math.log(_APART)
        return len(calls) < _ALWAYS or is_beyond or is_odder or is_apart

    def nearest(self, call: Call) -> str:
        return min(self.kept, key=lambda name: _distance(self.kept[name], call))


def _distance(a: Call, b: Call) -> float:
    """By the number that differs most. Weights, which never change, must not hide a batch that does."""
    pairs = zip(a.numbers, b.numbers, strict=True)
    return max((abs(math.log((abs(x) + 1) / (abs(y) + 1))) for x, y in pairs if x != y), default=0)
