"""A winner's domain: the calls that lie between those on which it was tested."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from harness.values.probe import AS_BUILT, EVAL, TRAIN, Signature
from harness.values.ranges import Range
from harness.values.verdict import Shape


@dataclass(frozen=True)
class Bounds:
    """A size or an integer that lies between two values, and is a multiple of `step`."""

    path: str
    low: int
    high: int
    step: int = 1

    def holds(self, numbers: Mapping[str, int]) -> bool:
        number = numbers.get(self.path, self.low)
        return self.low <= number <= self.high and number % self.step == 0

    def terms(self, names: Mapping[str, str]) -> list[str]:
        name = names.get(self.path, self.path)
        if self.low == self.high:
            return [f"{name} == {self.low}"]
        return [f"{name} >= {self.low}", f"{name} <= {self.high}", *[f"{name} % {self.step} == 0"] * (self.step > 1)]


@dataclass(frozen=True)
class Link:
    """One that follows from others: `factor` times their product, plus `offset`."""

    path: str
    others: tuple[str, ...]
    factor: int
    offset: int

    def holds(self, numbers: Mapping[str, int]) -> bool:
        return numbers.get(self.path) == self.factor * math.prod(numbers.get(at, 0) for at in self.others) + self.offset

    def terms(self, names: Mapping[str, str]) -> list[str]:
        product = " * ".join([*[str(self.factor)] * (self.factor != 1), *(names.get(at, at) for at in self.others)])
        offset = f" {'+-'[self.offset < 0]} {abs(self.offset)}" * bool(self.offset)
        return [f"{names.get(self.path, self.path)} == {product}{offset}"]


@dataclass(frozen=True, eq=False)
class Domain:
    tested: Mapping[Shape, Signature]
    """Calls that differ in their sizes alone."""
    gradients: bool = False
    modes: tuple[str, ...] = (AS_BUILT,)
    in_graphs: bool = True
    """Whether it may be captured in a CUDA graph."""
    compiled: bool = False
    """Whether `torch.compile` may trace it."""
    adds_no_torch: bool = False
    """Whether the winner is known to compute no more in torch than the seed does. Autocast would reach that."""

    @property
    def signature(self) -> Signature:
        return next(iter(self.tested.values()))

    @cached_property
    def values(self) -> dict[str, str]:
        """The floats that were the same in every call. One that follows a size was tested with several values."""
        calls = self.tested.values()
        return {
            path: text
            for path, text in self.signature.values.items()
            if all(at.values.get(path) == text for at in calls)
        }

    @cached_property
    def rules(self) -> tuple[Bounds | Link, ...]:
        calls = list(self.tested.values())
        rules: list[Bounds | Link] = []
        free: dict[str, list[int]] = {}
        for path in dict.fromkeys(path for call in calls for path in (*call.numbers, *call.drawn)):
            if not all(path in call.numbers for call in calls):
                seen = [n for call in calls for n in call.drawn.get(path) or (call.numbers.get(path, 1),)]
                # The gate drew many more than these.
                rules.append(Bounds(path, min(seen) - abs(min(seen)) // 2, max(seen) + abs(max(seen))))
            elif len(set(column := [call.numbers[path] for call in calls])) == 1:
                rules.append(Bounds(path, column[0], column[0]))
            elif link := next(_links(path, column, free), None):
                rules.append(link)
            else:
                free[path] = column
                rules.append(Bounds(path, min(column), max(column), math.gcd(*column)))
        return tuple(rules)

    def holds(self, call: Signature) -> bool:
        is_alike = is_like(call, self.signature) and all(
            call.values.get(at) == text for at, text in self.values.items()
        )
        return is_alike and all(rule.holds(call.numbers) for rule in self.rules)

    def covers(self, other: "Domain") -> bool:
        allows = all(getattr(self, at) >= getattr(other, at) for at in ("gradients", "in_graphs", "compiled"))
        return allows and set(self.modes) >= set(other.modes) and all(map(self.holds, other.tested.values()))

    def __str__(self) -> str:
        sides = list(zip(*self.tested, strict=True))
        steps = [math.gcd(*sizes) for sizes in sides if len(set(sizes)) > 1]
        limits = [
            *[f"in steps of {' and '.join(map(str, steps))}"] * any(step > 1 for step in steps),
            *["without gradients"] * (not self.gradients),
            *["outside CUDA graphs"] * (not self.in_graphs),
        ]
        limits += [
            f"not in {mode} mode" for mode in (TRAIN, EVAL) if self.signature.training and mode not in self.modes
        ]
        limits += ["not under torch.compile"] * (not self.compiled)
        return ", ".join([str(Range(tuple(map(min, sides)), tuple(map(max, sides)))), *limits])


@dataclass(frozen=True, eq=False)
class Route:
    """A winner, and the calls that it gets."""

    source: str
    domain: Domain
    trial: int
    attributes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each class: the attributes to which the winner's `__init__` gives other values than the seed's."""


def is_like(call: Signature, other: Signature) -> bool:
    """Whether the two differ in no more than sizes and floats."""
    return (call.tests, call.operands, call.passed) == (other.tests, other.operands, other.passed)


def _links(path: str, column: Sequence[int], free: Mapping[str, Sequence[int]]) -> Iterator[Link]:
    for others in (*itertools.combinations(free, 1), *itertools.combinations_with_replacement(free, 2)):
        products = [math.prod(free[other][at] for other in others) for at in range(len(column))]
        low, high = (pick(range(len(column)), key=products.__getitem__) for pick in (min, max))
        factor = (column[high] - column[low]) // (products[high] - products[low] or 1)
        offset = column[low] - factor * products[low]
        if all(number == factor * product + offset for number, product in zip(column, products, strict=True)):
            yield Link(path, others, factor, offset)
