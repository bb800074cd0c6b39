"""Whether a tensor is close enough to the right one, judged against the scale of the right one."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch

from harness.values.verdict import NAN_HINT

# A few roundings to the type. For float32 that would be 1e-6; the rest is room for long sums and fast `exp`,
# while TF32, at 5e-4, stays out.
TOLERANCE = {torch.bfloat16: 2e-2, torch.float16: 4e-3, torch.float32: 1e-4, torch.float64: 1e-9}
_TOLERANCE_8_BIT = 0.15
MIN_ROW = 16
_CHUNK = 1 << 25


def default_tolerance(*dtypes: torch.dtype) -> float:
    return max((TOLERANCE.get(d, _TOLERANCE_8_BIT) for d in dtypes if d.is_floating_point), default=1e-4)


@dataclass(frozen=True)
class Room:
    """Absolute errors that are allowed on top of a tolerance."""

    peak: float = 0.0
    """Of any element."""
    typical: float = 0.0
    """The root mean square of all."""

    def widest(self, other: "Room") -> "Room":
        return Room(max(self.peak, other.peak), max(self.typical, other.typical))


class Target:
    """One expected tensor, viewed as rows. Three limits apply, each relative to the expected values:

    - an element may be off by `tolerance` of its own size plus its row's root mean square;
    - a row by half of `tolerance`, in norm;
    - the whole by a third. Few elements do not average out, so both norms get `1/sqrt(count)` more.
    """

    def __init__(self, values: torch.Tensor, dtype: torch.dtype, tolerance: float) -> None:
        self.shape, self.dtype, self.tolerance = values.shape, dtype, tolerance
        self.exact = not (dtype.is_floating_point or dtype.is_complex)
        self.width = 1
        for size in reversed(self.shape):
            if self.width < MIN_ROW:
                self.width *= max(size, 1)
        self.values = self.rows(values)
        self.floor, self.room = 0.0, Room()
        if not self.exact:
            limits = torch.finfo(dtype)
            # float16's subnormals are ordinary values; those of wider types may be flushed to zero.
            self.floor = limits.tiny * (limits.eps if limits.tiny > 1e-10 else 1)

    @property
    def row_limit(self) -> float:
        return self.tolerance * (1 / 2 + 1 / math.sqrt(self.width))

    @property
    def norm_limit(self) -> float:
        return self.tolerance * (1 / 3 + 1 / math.sqrt(max(self.values.numel(), 1)))

    def within(self, tolerance: float, room: Room | None = None) -> "Target":
        """The same values under another tolerance."""
        if self.exact or (tolerance == self.tolerance and not room):
            return self
        other = copy.copy(self)
        other.scale, other.tolerance, other.room = self.scale, tolerance, room or self.room
        return other

    def distance(self, other: torch.Tensor, change: Callable[[torch.Tensor], torch.Tensor]) -> Room:
        """How far another answer lies from this one, after a change to its elements. Infinite if it has overflowed."""
        if other.shape != self.shape:
            return Room()
        other, peak, squares = self.rows(other), 0.0, 0.0
        for rows, columns in self._chunks():
            expected = _wide(self.values[rows, columns])
            error = self._error(change(other[rows, columns]).to(expected.dtype), expected)
            peak, squares = max(peak, float(error.max())), squares + float(_squared_norms(error).sum())
        return Room(peak, math.sqrt(squares / self.values.numel()))

    def rows(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.reshape(-1, self.width)

    @cached_property
    def scale(self) -> torch.Tensor:
        """Each row's root mean square, over its finite values."""
        squares = torch.zeros(len(self.values), dtype=torch.float64, device=self.values.device)
        for rows, columns in self._chunks():
            squares[rows] += _squared_norms(_wide(self.values[rows, columns]).nan_to_num(0, 0, 0))
        return (squares / self.width).sqrt()

    def scale_by_changes(self, before: torch.Tensor) -> None:
        """For a tensor that is written in part. What was there already says nothing of the result's size."""
        if not self.exact and self.values.element_size() > 1:
            written = self.values.masked_fill(self.values == self.rows(before), 0)
            self.scale = Target(written.view(self.shape), self.dtype, self.tolerance).scale

    def mismatch(self, got: torch.Tensor, slack: torch.Tensor | None = None) -> str:
        """What is wrong with `got`, or nothing. `slack` is added to each element's limit."""
        if not self.values.numel():
            return ""
        got = self.rows(got)
        if self.exact:
            return self._unequal(got)
        squares, allowed = torch.zeros_like(self.scale), torch.zeros_like(self.scale)
        worst, worst_at, failed = 0.0, (0, 0), 0
        for rows, columns in self._chunks():
            expected = _wide(self.values[rows, columns])
            error = self._error(got[rows, columns].to(expected.dtype), expected)
            size = expected.abs().nan_to_num_(0, 0, 0).add_(self.scale[rows, None])
            limit = size.mul_(self.tolerance).add_(self.floor + self.room.peak)
            if slack is not None:
                limit += slack[rows, columns]
                allowed[rows] += _squared_norms(slack[rows, columns])
            if count := int((error > limit).sum()):
                excess, index = (error / limit).nan_to_num_(0, math.inf).flatten().max(0)
                failed += count
                if float(excess) > worst:
                    row, column = divmod(int(index), error.shape[1])
                    worst, worst_at = float(excess), (rows.start + row, columns.start + column)
            squares[rows] += _squared_norms(error)
        if failed:
            return f"{failed:,} of {got.numel():,} elements are off; the worst is {self._element(got, *worst_at)}"
        return self.norms(got, (squares / self.width).sqrt(), (allowed / self.width).sqrt() + self.floor)

    def _error(self, got: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
        rounded = expected.to(self.dtype).to(expected.dtype)
        settled = (got == rounded) | (got.isnan() & expected.isnan())
        return (got - expected).abs().nan_to_num_(math.inf, math.inf).masked_fill_(settled, 0)

    def norms(self, got: torch.Tensor, errors: torch.Tensor, extra: torch.Tensor) -> str:
        """What is wrong with `got`, given the root mean square of each row's error and of what it is allowed."""
        excess = errors - self.row_limit * self.scale - extra - self.room.peak
        whole = [excess.max(), errors.norm(), self.scale.norm(), (extra + self.room.typical).norm()]
        row_excess, error, scale, more = torch.stack(whole).tolist()
        if row_excess <= 0 and error <= self.norm_limit * scale + more:
            return ""
        row = int(excess.argmax())
        column = int((_wide(got[row]) - self.values[row]).abs().nan_to_num(0).argmax())
        if row_excess > 0:
            what, relative, limit = f"row {row}", float(errors[row] / self.scale[row]), self.row_limit
        else:
            # An answer of zeros has no norm, and the limit is then all room.
            unit = scale or more or error
            what, relative, limit = "the whole", error / unit, (self.norm_limit * scale + more) / unit
        example = self._element(got, row, column)
        return f"{what} is off by {relative:.2g} of its norm, over the limit of {limit:.2g}; the worst is {example}"

    def _unequal(self, got: torch.Tensor) -> str:
        for rows, columns in self._chunks():
            different = got[rows, columns] != self.values[rows, columns]
            if different.any():
                row, column = divmod(int(different.flatten().byte().argmax()), different.shape[1])
                return f"the first wrong element is {self._element(got, rows.start + row, columns.start + column)}"
        return ""

    def _element(self, got: torch.Tensor, row: int, column: int) -> str:
        flat, index = row * self.width + column, []
        for size in reversed(self.shape):
            flat, position = divmod(flat, size)
            index.append(position)
        value, expected = got[row, column].cpu().item(), self.values[row, column].cpu().item()
        style = "" if self.exact else ".12g" if self.dtype is torch.float64 else ".6g"
        hint = NAN_HINT if value != value else ""
        hint += " (past 2**31 elements, offsets must be 64-bit)" if row * self.width + column >= 2**31 else ""
        return f"at index {index[::-1]}: got {value:{style}}, expected {expected:{style}}{hint}"

    def _chunks(self) -> Iterator[tuple[slice, slice]]:
        """Pieces small enough that the temporaries for a tensor of many gigabytes fit beside it."""
        height = max(1, _CHUNK // self.width)
        for row in range(0, len(self.values), height):
            for column in range(0, self.width, _CHUNK):
                yield slice(row, row + height), slice(column, column + _CHUNK)


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.element_size() >= 4 else tensor.float()


def _squared_norms(rows: torch.Tensor) -> torch.Tensor:
    norms: torch.Tensor = torch.linalg.vector_norm(
        rows.abs() if rows.is_complex() else rows, dim=1, dtype=torch.float64
    )
    return norms.square()
