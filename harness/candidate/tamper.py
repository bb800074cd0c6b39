"""Notices a candidate patching the timer, torch, Triton or the harness."""

import builtins
import gc
import math
import os
import re
import statistics
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

import torch
import triton.testing

from harness.candidate.ranks import RANKS
from harness.candidate.stamps import Stamps
from harness.hooks import internals

CANDIDATE_PREFIX = "khone_candidate_"
_ADVICE = "a kernel file must leave torch, Triton, the timer and the harness as it found them"
# torch imports these, but no check, timer or launch runs through them, and they are half of what there is to copy.
_BYSTANDERS = re.compile(
    r"(sympy|mpmath|email|asyncio|unittest|torch\.(ao|distribut\w+|export|fx|jit|optim|package|_higher_order_ops))\b"
)


class _Namespace:
    """A module or a class, and what it held when sealed."""

    def __init__(self, owner: ModuleType | type, strict: bool) -> None:
        self.name = owner.__name__ if isinstance(owner, ModuleType) else f"{owner.__module__}.{owner.__name__}"
        self.owner = owner
        self.strict = strict
        self.live: Mapping[str, Any] = vars(owner)
        self.sealed = dict(self.live)

    def patched(self) -> str:
        try:
            # Dicts compare by identity first, so this costs microseconds.
            if self.live == self.sealed:
                return ""
        except Exception:  # A value that was replaced may not compare, as a tensor does not.
            pass
        for key in self.live.keys() | self.sealed.keys():
            if self.live.get(key) is not self.sealed.get(key) and self._matters(key):
                return f"{self.name}.{key}"
        self.sealed = dict(self.live)
        return ""

    def _matters(self, key: str) -> bool:
        """Libraries change their own state as they run, and torch wraps a few of its functions on later imports."""
        old, new = self.sealed.get(key), self.live.get(key)
        if _is_candidates(new):
            return callable(old) or isinstance(self.owner, type) or key in vars(builtins)
        if not self.strict or key.startswith("__warning") or key in ("manual_seed", "__slotnames__"):
            return False
        if self.name.startswith("harness"):
            return True
        if key not in self.sealed:
            return isinstance(self.owner, type) and any(key in vars(base) for base in self.owner.__mro__[1:])
        return callable(old) or isinstance(old, ModuleType | property)


class _Namespaces:
    def __init__(self, owners: Sequence[ModuleType | type] = (), strict: bool = False) -> None:
        self._all = [_Namespace(owner, strict) for owner in owners]
        self._stamps = Stamps([namespace.live for namespace in self._all])

    def patched(self) -> str:
        return next(filter(None, (self._all[at].patched() for at in self._stamps.changed())), "")


def _is_candidates(value: object) -> bool:
    code = value.__code__ if isinstance(value, FunctionType) else None
    origin = code.co_filename if code else (value if isinstance(value, type) else type(value)).__module__
    return str(origin).startswith(CANDIDATE_PREFIX)


def _classes(module: ModuleType) -> list[type]:
    return [value for value in vars(module).values() if type(value) is type and value.__module__ == module.__name__]


def _hooks() -> dict[str, object]:
    return {
        "Python's trace or profile function": (sys.gettrace(), sys.getprofile()),
        "the garbage collector's callbacks": [callback for callback in gc.callbacks if _is_candidates(callback)],
        "Triton's settings or launch hooks": internals.hooks(),
        "torch's operators": _overrides(len(torch.library._impls)),
    }


@lru_cache(maxsize=1)
def _overrides(registered: int) -> set[str]:
    """The ATen operators that Python code implements. The count tells when to look again."""
    return {key for key in torch.library._impls if key.startswith("aten/") and "Meta" not in key}


class Seal:
    def __init__(self) -> None:
        self._close = self._wide = _Namespaces()
        self._code: list[tuple[FunctionType, object]] = []
        self._hooks: dict[str, object] = {}
        self._found = ""

    def close(self) -> Callable[[], str]:
        """Seal the process as it is now. Returns the full check, for the caller to keep out of a candidate's reach."""
        modules = {name: module for name, module in sys.modules.items() if type(module) is ModuleType}
        ours = [module for name, module in modules.items() if name.partition(".")[0] == "harness"]
        owners: list[ModuleType | type] = [*ours, *(cls for module in ours for cls in _classes(module))]
        functions = [value for owner in owners for value in vars(owner).values() if isinstance(value, FunctionType)]
        self._code = [(function, function.__code__) for function in functions]
        owners += [builtins, math, os, statistics, threading, time, triton, triton.testing]
        owners += [torch, torch.cuda, torch.nn.functional, torch.linalg, torch.Tensor]
        owners += [torch.cuda.Event, torch.cuda.Stream, triton.JITFunction]
        owners += [torch.distributed, torch.distributed.distributed_c10d] * (RANKS.size > 1)
        self._close = _Namespaces(owners, strict=True)
        rest = [module for name, module in modules.items() if module not in owners and not _BYSTANDERS.match(name)]
        classes = [cls for module in rest if module.__name__.startswith("triton") for cls in _classes(module)]
        self._wide = _Namespaces([*rest, *classes])
        self._hooks = _hooks()
        return self._full_check

    def quick_check(self) -> str:
        """The reason to reject, if what the checker and timer call was patched. Cheap enough for every call."""
        return self._report(self._close.patched())

    def _full_check(self) -> str:
        found = [self._wide.patched()]
        found += [function.__qualname__ for function, code in self._code if function.__code__ is not code]
        found += [name for name, value in _hooks().items() if value != self._hooks[name]]
        return self.quick_check() or self._report(next(filter(None, found), ""))

    def _report(self, patched: str) -> str:
        if patched and not self._found:
            self._found = f"it patched {patched}; {_ADVICE}"
        return self._found


SEAL = Seal()
