"""Which of many dicts have changed, without reading their entries.

Up to 3.13, CPython renews a number in a dict's header on every change (PEP 509). Where it does not, every dict counts
as changed.
"""

import ctypes
import gc
import sys
from collections.abc import Mapping, Sequence
from typing import Any

_OFFSET = object.__basicsize__ + ctypes.sizeof(ctypes.c_ssize_t)


def _stamp(mapping: Mapping[str, Any]) -> ctypes.c_uint64:
    # A class shows its dict through a proxy.
    (held,) = [mapping] if isinstance(mapping, dict) else gc.get_referents(mapping)
    return ctypes.c_uint64.from_address(id(held) + _OFFSET)


def _are_kept() -> bool:
    if sys.implementation.name != "cpython" or sys.version_info >= (3, 14):
        return False
    probe = {"key": 0}
    before = _stamp(probe).value
    probe["key"] = 1
    return _stamp(probe).value != before


class Stamps:
    def __init__(self, mappings: Sequence[Mapping[str, Any]]) -> None:
        """They are the `vars` of modules and classes, and are held so that their addresses stay theirs."""
        self._mappings = mappings
        self._stamps = list(map(_stamp, mappings)) if _are_kept() else []
        self._seen = [stamp.value for stamp in self._stamps]

    def changed(self) -> Sequence[int]:
        """The positions of those that changed since the last call."""
        if not self._stamps:
            return range(len(self._mappings))
        before, self._seen = self._seen, [stamp.value for stamp in self._stamps]
        return () if before == self._seen else [at for at, old in enumerate(before) if old != self._seen[at]]
