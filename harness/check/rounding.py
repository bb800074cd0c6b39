"""Imitates rounding in a reference, to see how far that alone can move its answer."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map

from harness.candidate.watch import Watch, tensors_in
from harness.check.hard import is_float
from taxonomy.aten import Operator

_LAYERS = re.compile(r"linear|matmul|b?mm|addmm|einsum|conv\w*")
_RECURRENCES = re.compile(r"lstm|gru|rnn_\w+")
_DEEP_LAYERS, _DEEP_OPERATORS = 4, 64
# These are never exact, so no reference can rely on their last bits, as it might on a maximum's or a mask's.
_INEXACT = re.compile(r"(add|badd)?b?mm|(add)?mv|convolution|tanh|sigmoid|exp|gelu|silu|softmax|\w+_norm|\w+_cell")
_WHOLE_RECURRENCES = {"cudnn_rnn", "mkldnn_rnn_layer"}
# A sum of a thousand products, or a fast `exp`, is off by more than a short sum is.
_OPERATOR_ROUNDINGS = 2
_MEANS = re.compile(r"\w*(mean|(batch|instance|group|layer)_norm)\w*")
# Where each takes its weight. All return the result, the mean and the reciprocal of the deviation.
_NORMS = {"native_batch_norm": 1, "cudnn_batch_norm": 1, "native_group_norm": 1, "native_layer_norm": 2}


def nudged(rounding: float, seeds: Iterator[int], x: torch.Tensor) -> torch.Tensor:
    noise = torch.empty_like(x).normal_(generator=torch.Generator(x.device).manual_seed(next(seeds)))
    return x * noise.mul_(rounding).add_(1)


def is_deep(operators: Sequence[Operator]) -> bool:
    """Whether errors have the time to grow."""
    names = [name for name, _, _ in operators]
    layers = sum(bool(_LAYERS.fullmatch(name)) for name in names)
    return layers >= _DEEP_LAYERS or len(names) >= _DEEP_OPERATORS or any(map(_RECURRENCES.fullmatch, names))


def has_means(operators: Sequence[Operator]) -> bool:
    return any(_MEANS.fullmatch(name) for name, _, _ in operators)


def has_products(operators: Sequence[Operator]) -> bool:
    return any(
        _LAYERS.fullmatch(name) or _RECURRENCES.fullmatch(name) or "attention" in name for name, _, _ in operators
    )


class Rounding(Watch):
    """While it is on, every layer's result is off as a kernel's would be."""

    def __init__(self, rounding: float, seeds: Iterator[int]) -> None:
        super().__init__()
        self._error, self._seeds = _OPERATOR_ROUNDINGS * rounding, seeds

    def run(self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name.strip("_") in _WHOLE_RECURRENCES:
            # Its steps cannot be seen, but its weights enter each of them.
            args = tree_map(lambda value: self._nudged(value) if is_float(value) else value, args)
        result = func(*args, **kwargs)
        first = next(tensors_in(result), None)
        if first is not None and is_float(first) and _INEXACT.fullmatch(name.strip("_")):
            first.copy_(self._nudged(first))
        return result

    def _nudged(self, x: torch.Tensor) -> torch.Tensor:
        return nudged(self._error, self._seeds, x)


class OffCentre(Watch):
    """While it is on, every mean is off by a rounding, and so is the one that a norm subtracts.

    After a bias, values may differ far less than their mean. No change to the inputs moves that mean.
    """

    def __init__(self, rounding: float) -> None:
        super().__init__()
        self._rounding = rounding

    def run(self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if name in ("mean", "var_mean", "std_mean"):
            (result if name == "mean" else result[1]).mul_(1 + self._rounding)
        # In eval mode a batch norm is given its mean.
        elif name in _NORMS and (not name.endswith("batch_norm") or args[5]):
            normed, weight = result[0], args[_NORMS[name]]
            shift = self._rounding * result[1] * result[2]
            if name == "native_group_norm":
                shift = shift.repeat_interleave(normed.shape[1] // shift.shape[1], 1)
            shift = shift if weight is None else shift * weight
            normed.sub_(shift if name == "native_layer_norm" else shift[(..., *[None] * (normed.dim() - 2))])
        return result
