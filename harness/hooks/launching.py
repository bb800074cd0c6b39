"""Hands each Triton launch in a user's own process to khone first."""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction, KernelInterface

Handler = Callable[[Any, Any, Sequence[Any], Mapping[str, Any], Callable[[], Any]], Any]
"""It gets the outermost decorator, the grid, the arguments and a function that makes the launch as it was meant."""
Finder = Callable[[Any], tuple[str, str] | None]
"""It gives the module and the name under which a kernel's server can be found, if it has one."""

_inside = threading.local()
_handlers: list[Handler] = []
_finders: list[Finder] = []


def intercept(handler: Handler) -> Callable[[], None]:
    """Until the result is called. Of several handlers, the latest is asked first."""
    _patch_triton()
    _handlers.append(handler)
    return partial(_handlers.remove, handler)


def intercept_traces(finder: Finder) -> Callable[[], None]:
    """`torch.compile` never calls a kernel's `run`. This has it trace a server's `launch` first."""
    _patch_dynamo()
    _finders.append(finder)
    return partial(_finders.remove, finder)


@cache
def _patch_triton() -> None:
    """For good, since a package may wrap these methods in its turn."""
    for kind in (JITFunction, InterpretedFunction, Autotuner, Heuristics):
        kind.run = _routed(kind.run)
    # A package's own kind of decorator has a `run` of its own, and inherits this.
    any_run = _routed(lambda self, /, *args, **kwargs: self.run(*args, **kwargs))
    KernelInterface.__getitem__ = lambda self, grid: partial(any_run, self, grid=grid, warmup=False)


def _routed(original: Callable[..., Any]) -> Callable[..., Any]:
    def run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_idle = torch.compiler.is_compiling() or not _handlers
        if is_idle or kwargs.get("warmup", True) or getattr(_inside, "launch", False):
            return original(self, *args, **kwargs)
        proceed = partial(original, self, *args, **kwargs)
        grid = kwargs.pop("grid")
        del kwargs["warmup"]
        for handler in _handlers:
            proceed = partial(handler, self, grid, args, kwargs, proceed)
        _inside.launch = True
        try:
            return proceed()
        finally:
            _inside.launch = False

    return run


@cache
def _patch_dynamo() -> None:
    from torch._dynamo.source import AttrSource
    from torch._dynamo.variables import ConstantVariable, TupleVariable, VariableTracker
    from torch._dynamo.variables.functions import TritonKernelVariable

    original = TritonKernelVariable.call_function

    def call_function(self: Any, tracer: Any, args: Any, kwargs: Any) -> Any:
        for module, name in filter(None, (find(self.kernel) for find in _finders[::-1] if self.grid is not None)):
            source = AttrSource(tracer.import_source(module), name)
            launch = VariableTracker.build(tracer, getattr(sys.modules[module], name), source)
            if launch.call_function(tracer, [self.grid, TupleVariable(list(args))], kwargs).as_python_constant():
                return ConstantVariable.create(None)
        return original(self, tracer, args, kwargs)

    TritonKernelVariable.call_function = call_function  # type: ignore[method-assign,assignment]
