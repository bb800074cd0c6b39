"""Logs the ATen operators that a reference runs."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

import torch

from harness.candidate.watch import Watch, tensors_in
from harness.check.hard import is_float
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


class _Scores(Watch):
    def __init__(self, exponentials: set[str]) -> None:
        super().__init__()
        self._exponentials = exponentials
        self.masks: list[torch.Tensor] = []

    def run(self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name.strip("_") in self._exponentials:
            self.masks.append(args[0].isneginf().flatten())
        return func(*args, **kwargs)


def softmaxes(operators: Iterable[Operator]) -> set[str]:
    """The names of those that take a softmax, whole or spelt out."""
    names = {name.strip("_") for name, _, _ in operators}
    if "cross_entropy_loss" in names:  # It is logged whole, and runs in parts.
        names.add("log_softmax")
    return names & {"softmax", "log_softmax", "logsumexp", *(["exp"] if names & {"amax", "max"} else [])}


def are_scores(inputs: object, call: Callable[[], object], operators: Iterable[Operator]) -> bool:
    """Whether the -inf in one of the inputs reach a softmax. Anywhere else they are outside a task's domain."""
    with _Scores(softmaxes(operators)) as seen:
        call()
    given = [x.isneginf().flatten() for x in tensors_in(inputs) if is_float(x)]
    return any(x.shape == mask.shape and x.any() and (mask | ~x).all() for x in given for mask in seen.masks)


def operators_of(call: Callable[[], object], needs_autograd: bool = False) -> tuple[Operator, ...]:
    """Those that make or change a tensor, in order."""
    # With autograd out of the way, `layer_norm` or `conv2d` arrives whole, and the same on every device.
    with nullcontext() if needs_autograd else torch.inference_mode(), _Log() as log:
        call()
    return tuple(log.operators)
