"""An average pooling as one along each axis. Inductor leaves large windows that overlap to torch, and writes these."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

_LARGEST_WRITTEN = 25


def by_axes(
    pool: Callable[..., Any],
    sides: int,
    x: torch.Tensor,
    window: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Any:
    """The arguments after `sides` are those of `pool`. A window's count is the product of its counts on each axis."""
    window, stride, padding = (list(at) * (sides // len(at)) for at in (window, stride or window, padding))
    if window == stride or not max(window) <= _LARGEST_WRITTEN < math.prod(window) or not x.is_floating_point():
        return NotImplemented
    # Inductor would work out each window's count, at length, even where they are all the same.
    if not (divisor or ceil_mode) and (counts_padding or not any(padding)):
        divisor = math.prod(window)
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    for axis in range(sides):
        own = (
            [values[axis] if at == axis else neutral for at in range(sides)]
            for values, neutral in ((window, 1), (stride, 1), (padding, 0))
        )
        y = pool(y, *own, ceil_mode, counts_padding, 1 if divisor else None)
    return (y / divisor if divisor else y).to(x.dtype)
