"""What a definition's `task.py` ends with for a solution that is handed its outputs."""

from typing import Any as _Any

import torch

PUBLISHED: dict[str, _Any]
_axes: _Any
_empty: _Any
_returning, _sources, _in_order = map(globals().__getitem__, ("reference", "make_inputs", "outputs"))


def make_inputs(shape: tuple[int, ...], dtype: torch.dtype, device: str) -> tuple[_Any, ...]:
    """The benchmarks give zeros."""
    blank = (_empty(name, _axes(shape), device).zero_() for name in PUBLISHED["outputs"])
    return (*_sources(shape, dtype, device), *blank)


def reference(*arguments: _Any) -> None:
    count = len(PUBLISHED["inputs"])
    results = _in_order(_returning(*arguments[:count]))
    for place, result in zip(arguments[count:], results if isinstance(results, tuple) else [results], strict=True):
        place.copy_(result)


def outputs(returned: _Any) -> None:
    """Whatever it returns is ignored."""
