"""Room for what no honest kernel could avoid where a task is ill-conditioned, as in a sum that cancels.

Nothing in it depends on the candidate.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from harness.check.compare import MIN_ROW, Target
from harness.check.hard import is_float
from harness.check.memory import Inputs
from harness.check.rounding import OffCentre, Rounding, has_means, is_deep, nudged
from harness.values.leniency import MAX_ERROR
from taxonomy.aten import Operator

Precise = Callable[[Callable[[torch.Tensor], torch.Tensor]], list[Any] | None]
"""The reference's answer in higher precision, after a change to its inputs. None if it cannot take them."""

_LARGE_INPUT = 10
_DRAWS = 3
# A grown error has one direction in each row, and a single draw often has little of it.
_DEEP_DRAWS = 6
# Apart from the seeds of hard inputs, or the noise would be the data.
_FIRST_NUDGE = 1000


def input_rounding(dtype: torch.dtype, is_hard: bool) -> float:
    return max(_sum_rounding(dtype), torch.finfo(dtype).eps / 2 if is_hard and dtype.is_floating_point else 0)


def _sum_rounding(dtype: torch.dtype) -> float:
    """Kernels keep their sums in float32, unless the task is wider."""
    return 2 * torch.finfo(dtype if dtype is torch.float64 else torch.float32).eps


def distances(target: Target, other: torch.Tensor) -> torch.Tensor:
    wide = torch.float32 if target.values.element_size() == 1 else target.values.dtype
    wide = torch.promote_types(wide, torch.float32)
    if other.shape != target.shape:
        return torch.zeros_like(target.values, dtype=wide).abs()
    return (target.rows(other).to(wide) - target.values.to(wide)).abs().nan_to_num_(0, 0, 0)


def slack(
    targets: Sequence[Any],
    native: list[Any],
    precise: Precise,
    inputs: Inputs,
    operators: Sequence[Operator],
    dtype: torch.dtype,
    is_hard: bool,
    is_large: bool,
) -> dict[int, torch.Tensor]:
    """For each inexact target, by its place: what to add to each element's limit.

    That is the error of `native`, the reference's answer in the task's dtype, or how far the answer moves when the
    inputs move by a rounding error, or a mean, or in a deep network each layer's result.
    """
    inexact = {at: own for at, own in enumerate(targets) if isinstance(own, Target) and not own.exact}
    rooms = {at: distances(target, native[at]).mul_(2) for at, target in inexact.items()}

    def widen(moved: list[Any] | None, is_capped: bool = False) -> None:
        if not moved:
            return
        for at, target in inexact.items():
            room = distances(target, moved[at]).mul_(4)
            if is_capped:
                room.clamp_(max=(MAX_ERROR * target.scale[:, None]).to(room.dtype))
            rooms[at] = torch.maximum(rooms[at], room)

    rounding, seeds = _sum_rounding(dtype), itertools.count(_FIRST_NUDGE)
    for _ in range(1 if is_large else _DRAWS):
        widen(precise(partial(nudged, input_rounding(dtype, is_hard), seeds)))
    for _ in range(_DEEP_DRAWS * is_deep(operators)):
        with Rounding(rounding, seeds):
            moved = precise(lambda x: x)
        # A chaotic reference would otherwise allow any answer.
        widen(moved, is_capped=True)
    if has_means(operators):
        with OffCentre(rounding):
            moved = precise(lambda x: x)
        widen(moved)
    for at in (at for at, target in inexact.items() if is_hard and target.values.numel() < MIN_ROW):
        # So few values have no row to give them a scale, and may all be what is left when large ones cancel.
        largest = max(float(x.abs().nan_to_num(0, 0).max()) for x in inputs if is_float(x) and x.numel())
        rooms[at] += rounding * largest * (largest > _LARGE_INPUT)
    return {at: room.add_(room.square().mean(1, keepdim=True).sqrt()) for at, room in rooms.items()}
