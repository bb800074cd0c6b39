"""The log of what host code does in one call, and its hash."""

import hashlib
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

import torch

from harness.candidate.no_gpu import NeedsGpu
from harness.candidate.watch import Watch, touches_data, unwatched
from harness.compile.cubin import read_cubin
from harness.compile.guesses import Guesses
from harness.hooks.internals import TAP, Compiled

# A recurrence in Python takes many seconds on meta tensors, and has nothing new to compile after its first steps.
_MOST_REPEATS = 512


class Capture(Watch):
    """Logs launches and torch operators, with each tensor named by the buffer it lives in."""

    def __init__(self, inputs: tuple[object, ...], guesses: Guesses) -> None:
        super().__init__()
        self.compiled: list[Compiled] = []
        self.operators: list[tuple[Any, tuple[Any, ...], dict[str, Any], Any]] = []
        """Those of torch's that touch data, each with its arguments and its result."""
        self._guesses, self._binaries, self._repeats = guesses, set[bytes](), 0
        # Holding the storages keeps their identities from being reused.
        self._buffers: dict[int, tuple[int, torch.UntypedStorage]] = {}
        self._log = [self._spell(inputs)]

    def add(self, launch: Compiled) -> None:
        self._repeats = self._repeats + 1 if launch.cubin in self._binaries else 0
        if self._repeats > _MOST_REPEATS:
            raise NeedsGpu("its host code goes on launching the same kernels")
        self._binaries.add(launch.cubin)
        self.compiled.append(launch)
        self.launches.append("compiled")
        geometry = (launch.grid, launch.num_warps, launch.shared_bytes, launch.options)
        self.note((read_cubin(launch.cubin).digest, geometry, launch.arguments))

    def note(self, event: object) -> None:
        self._log.append(self._spell(event))

    def run(self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name in ("item", "_local_scalar_dense") and args[0].is_floating_point():
            with torch._C.DisableTorchFunction():
                if args[0].is_meta:
                    return self._guesses.next()
        result = func(*args, **kwargs)
        self.note((str(func), args, kwargs, result))
        # An autotuner's benchmark restores its arguments, which later calls do not.
        self.operators += [(func, args, kwargs, result)] * (touches_data(name, func) and not TAP.is_tuning)
        return result

    def digest(self, outputs: object) -> str:
        return hashlib.sha256(ascii([*self._log, self._spell(outputs)]).encode()).hexdigest()[:16]

    def _spell(self, value: object) -> object:
        if isinstance(value, torch.Tensor):
            with unwatched():
                storage = value.untyped_storage()
                number, _ = self._buffers.setdefault(storage._cdata, (len(self._buffers), storage))
                data = value.tolist() if value.is_cpu else None
            return type(value).__name__, number, value.storage_offset(), value.shape, value.stride(), value.dtype, data
        if isinstance(value, torch.ScriptObject):  # A collective's group or handle, which prints as its address.
            return "an object"
        if is_dataclass(value):
            return [self._spell(getattr(value, field.name)) for field in fields(value)]
        if isinstance(value, dict):
            return self._spell(list(value.items()))
        return [self._spell(item) for item in value] if isinstance(value, tuple | list) else ascii(value)
