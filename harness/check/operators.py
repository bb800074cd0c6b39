"""Logs the ATen operators that a reference runs."""

from collections.abc import Callable
from typing import Any

import torch

from harness.candidate.watch import Watch, tensors_in
from taxonomy.aten import Operator

_MOST = 1_000


class _Log(Watch):
    def __init__(self) -> None:
        super().__init__()
        self.operators: list[Operator] = []

    def run(self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        given, first = list(tensors_in(args)), next(tensors_in(result), None)
        if first is None or len(self.operators) >= _MOST:
            return result
        # `to` and `contiguous` are views only where they have nothing to do.
        if not (getattr(func, "is_view", False) and first.untyped_storage() is given[0].untyped_storage()):
            self.operators.append((name, tuple(tuple(tensor.shape) for tensor in given), tuple(first.shape)))
        return result


def operators_of(call: Callable[[], object]) -> tuple[Operator, ...]:
    """Those that make or change a tensor, in order."""
    # With autograd out of the way, `layer_norm` or `conv2d` arrives whole, and the same on every device.
    with torch.inference_mode(), _Log() as log:
        call()
    return tuple(log.operators)
