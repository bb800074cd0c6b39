"""Observes launches on Triton's interpreter, as `internals` does on a GPU and in the compiler."""

import gc
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.jit import JITFunction

from harness.hooks.internals import TAP, LaunchFailure
from harness.values.precision import Precision
from harness.values.verdict import Status

_NARROW = {"fp16": Precision.FLOAT16, "bf16": Precision.BFLOAT16}


def tap_interpreter() -> None:
    from triton.runtime.interpreter import GridExecutor, InterpretedFunction, interpreter_builder

    original, prepare = InterpretedFunction.run, GridExecutor.__init__

    def find_constants(self: Any, function: Any, *rest: Any) -> None:
        # The interpreter knows a constant only by the spelling `tl.constexpr`.
        prepare(self, function, *rest)
        self.constexprs = [name for name, hint in function.__annotations__.items() if "constexpr" in str(hint)]

    def run(self: Any, *args: Any, **kwargs: Any) -> None:
        with TAP.enclose([*args, *kwargs.values()]) if TAP.enclose else nullcontext():
            interpret(self, *args, **kwargs)

    def interpret(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        if TAP.suppress:
            return
        if TAP.on_launch:
            TAP.on_launch(self.fn.__name__, 0)
        # The interpreter finds the language among a kernel's globals, and takes only a tuple for a grid.
        self.fn.__globals__.update(_khone_language=tl, _khone_core=tl.core)
        try:
            if warmup:
                raise NotImplementedError("`warmup` needs a compiled kernel")
            with np.errstate(all="ignore"):
                sizes = lambda meta: tuple(grid(meta) if callable(grid) else grid)  # noqa: E731
                original(self, *args, grid=lambda meta: sizes(_host_values(meta)), warmup=False, **kwargs)
        except Exception as error:
            raise LaunchFailure(Status.UNSUPPORTED) from error

    def compiled_only(*_: object, **__: object) -> None:
        raise LaunchFailure(Status.UNSUPPORTED) from NotImplementedError("Triton's interpreter does not run Gluon")

    JITFunction.run = compiled_only
    InterpretedFunction.run, GridExecutor.__init__ = run, find_constants
    # Most of the interpreter's time goes on patching the language again for each helper that a kernel calls, on
    # overflow checks whose results it ignores, and on the collector.
    InterpretedFunction.__call__ = lambda self, *args, **kwargs: self.rewrite()(*args, **kwargs)
    interpreter_builder.options = replace(interpreter_builder.options, sanitize_overflow=False)
    gc.set_threshold(20_000)
    builder = type(interpreter_builder)
    builder.create_dot = _reporting(builder.create_dot, _of_product)
    builder.cast_impl = _reporting(builder.cast_impl, _of_cast)
    _remember_types()


def _remember_types() -> None:
    """Half of what time is left goes on working out the same few types and shapes again for every operation."""
    make_type, make_tensor = tl.block_type.__init__, tl.tensor.__init__
    types: dict[tuple[object, ...], dict[str, Any]] = {}
    tensors: dict[str, dict[str, Any]] = {}

    def block_type(self: Any, element_ty: Any, shape: Any) -> None:
        # Any other size is a constant to unwrap, or an error for Triton to explain.
        key = (element_ty.name, *[at if type(at) is int else None for at in shape])
        if known := types.get(key):
            vars(self).update(known)
        else:
            make_type(self, element_ty, shape)
            if None not in key:
                types[key] = dict(vars(self))

    def tensor(self: Any, handle: Any, type: Any) -> None:
        if known := tensors.get(type.name):
            vars(self).update(known, handle=handle)
        else:
            make_tensor(self, handle, type)
            tensors[type.name] = vars(self) | {"handle": None}

    tl.block_type.__init__, tl.tensor.__init__ = block_type, tensor


def _reporting(method: Callable[..., Any], precision_of: Callable[..., Precision | None]) -> Callable[..., Any]:
    def report(self: Any, *arguments: Any) -> Any:
        if TAP.on_precision and (precision := precision_of(*arguments)):
            TAP.on_precision(precision)
        return method(self, *arguments)

    return report


def _of_product(a: Any, b: Any, accumulator: Any, mode: Any, *_: object) -> Precision | None:
    name = a.dtype.scalar.name
    return Precision.TF32 if (name, mode.name) == ("fp32", "TF32") else _NARROW.get(name)


def _of_cast(source: Any, to: Any) -> Precision | None:
    return _NARROW.get(to.scalar.name) or _NARROW.get(source.dtype.scalar.name)


def _host_values(meta: dict[str, Any]) -> dict[str, Any]:
    """A grid function expects plain integers, but the interpreter has already wrapped them."""
    return {
        name: value.handle.data.item() if isinstance(value, tl.tensor) and value.dtype.is_int() else value
        for name, value in meta.items()
    }
