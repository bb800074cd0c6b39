"""What a launch comes to once its heuristics and its autotuner's config have had their say."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.tools.tensor_descriptor import TensorDescriptor

from harness.launches.reach import fingerprint, is_jit

Meta = dict[str, Any]
"""A launch's arguments and options by name."""
HUGE = 1 << 40
"""A tile that covers any axis."""
_OPERANDS = (torch.Tensor, torch.nn.Parameter, int, float, bool)
_fingerprint = lru_cache(maxsize=512)(fingerprint)


class Kernel:
    """A thing that a program launches: a function of Triton's, and the decorators around it."""

    def __init__(self, launched: Any) -> None:
        layers = [launched]
        while not is_jit(layers[-1]):
            layers.append(layers[-1].fn)
        self.jit, self.name = layers[-1], layers[-1].fn.__name__
        self.tuners = [layer for layer in layers if isinstance(layer, Autotuner)]
        self.steps = [getattr(at, "values", None) for at in layers if isinstance(at, Autotuner | Heuristics)]
        """From the outside in: each decorator's heuristics, or None for an autotuner."""
        parameters = inspect.signature(self.jit.fn).parameters.values()
        self.names = [at.name for at in parameters]
        self.constexprs = [at.name for at in parameters if "constexpr" in str(at.annotation)]
        self.defaults = {at.name: at.default for at in parameters if at.default is not at.empty}

    def identity(self) -> str:
        """It changes with the source, and with the order of the decorators."""
        return _fingerprint(self.jit) + "".join("a" if step is None else "h" for step in self.steps)

    def given(self, args: Sequence[Any], kwargs: Mapping[str, Any], config: Mapping[str, Any] | None) -> Meta:
        """With no `config`, only as far as the autotuner. Defaults are left out."""
        meta = {**dict(zip(self.names, args)), **kwargs}  # noqa: B905
        for step in self.steps:
            if step is not None:
                for name, heuristic in step.items():
                    meta[name] = heuristic(meta)
            elif config is None:
                break
            else:
                meta.update(config)
        return meta

    def resolved(self, args: Sequence[Any], kwargs: Mapping[str, Any], config: Mapping[str, Any] | None) -> Meta:
        return {**self.defaults, **self.given(args, kwargs, config)}

    def split(self, meta: Meta, static: Collection[str]) -> tuple[Meta, list[Any]]:
        """A launch's form, which is all that is compiled in with `...` for the rest; and that rest, its operands."""
        form = dict(meta)
        operands: list[Any] = []
        for name in self.names:
            if name not in meta:
                continue
            if name in static or type(meta[name]) not in _OPERANDS:
                form[name] = _form(meta[name], None if name in static else operands)
            else:
                form[name] = ...
                operands.append(meta[name])
        return form, operands


def _form(value: Any, operands: list[Any] | None) -> Any:
    if operands is not None and type(value) in _OPERANDS:
        operands.append(value)
        return ...
    if type(value) is tuple:
        return tuple(_form(item, operands) for item in value)
    if type(value) is TensorDescriptor and operands is not None:
        operands += [value.base, *value.shape, *value.strides]
        return {name: at for name, at in vars(value).items() if name not in ("base", "shape", "strides")}
    return {"kernel": _fingerprint(value)} if callable(value) and is_jit(value) else value


def programs(grid: Any, meta: Meta) -> tuple[int, ...]:
    return tuple(grid(meta) if callable(grid) else grid)


def extent(grid: Callable[[Meta], Sequence[int]], meta: Meta, axis: int, tile: str) -> int:
    """The size that a grid function divides by a tile, on one of its axes."""
    return grid({**meta, tile: 1})[axis] // grid({**meta, tile: HUGE})[axis]
