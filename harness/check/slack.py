"""Room for what no honest kernel could avoid where a task is ill-conditioned, as in a sum that cancels.

Nothing in it depends on the candidate.
"""

import itertools
import math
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


class Slack:
    def __init__(
        self, operators: Sequence[Operator], dtype: torch.dtype, targets: Sequence[Any], is_hard: bool
    ) -> None:
        self._operators, self._is_hard = operators, is_hard
        self._rounding, self._input_rounding = _sum_rounding(dtype), input_rounding(dtype, is_hard)
        self._targets = {at: own for at, own in enumerate(targets) if isinstance(own, Target) and not own.exact}
        self._rooms: dict[int, torch.Tensor] = {}

    def allow_own_error(self, native: list[Any]) -> None:
        """That of the reference in the task's dtype."""
        self._widen(native, 2)

    def allow_roundings(self, precise: Precise, is_large: bool) -> None:
        """How far the answer moves when the inputs move by a rounding error, or a mean, or each layer's result."""
        operators, seeds = self._operators, itertools.count(_FIRST_NUDGE)
        for _ in range(1 if is_large else _DRAWS):
            self._widen(precise(partial(nudged, self._input_rounding, seeds)), 4)
        for _ in range(_DEEP_DRAWS * is_deep(operators)):
            with Rounding(self._rounding, seeds):
                moved = precise(lambda x: x)
            # A chaotic reference would otherwise allow any answer.
            self._widen(moved, 4, at_most=MAX_ERROR)
        if has_means(operators):
            with OffCentre(self._rounding):
                moved = precise(lambda x: x)
            self._widen(moved, 4)

    def total(self, inputs: Inputs) -> dict[int, torch.Tensor]:
        """For each inexact target, by its place: what to add to each element's limit."""
        for at in (at for at, target in self._targets.items() if self._is_hard and target.values.numel() < MIN_ROW):
            # So few values have no row to give them a scale, and may all be what is left when large ones cancel.
            largest = max(float(x.abs().nan_to_num(0, 0).max()) for x in inputs if is_float(x) and x.numel())
            self._rooms[at] += self._rounding * largest * (largest > _LARGE_INPUT)
        return {at: room.add_(room.square().mean(1, keepdim=True).sqrt()) for at, room in self._rooms.items()}

    def _widen(self, answer: list[Any] | None, factor: float, at_most: float = math.inf) -> None:
        """`at_most` is a share of each row's root mean square."""
        if not answer:
            return
        for at, target in self._targets.items():
            room = distances(target, answer[at]).mul_(factor)
            if at_most < math.inf:
                room.clamp_(max=(at_most * target.scale[:, None]).to(room.dtype))
            self._rooms[at] = torch.maximum(self._rooms[at], room, out=room) if at in self._rooms else room
