"""Which values of a kernel are tanh, softplus and the like, however they are spelled.

A value that depends on one other alone is computed at many points and compared with each curve. It is computed
again with float32's digits and range, to see whether the spelling holds up.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, localcontext
from functools import lru_cache

from search.ir.value import Value, fold

_EXACT = Context(prec=50, Emax=MAX_EMAX, Emin=MIN_EMIN, traps=[])
_SINGLE = Context(prec=7, Emax=38, Emin=-38, traps=[])
_LN2 = _EXACT.ln(2)
_TINY, _HUGE = Decimal("1e-25"), Decimal("1e38")
# One rounding of float32. It lets in a softplus that switches to x at 20, and a 1e-8 added to a denominator.
_SAME = Decimal("1.2e-7")
_ACCURATE = Decimal("1e-3")
# Round numbers would hide the digits that a spelling loses.
_SPREAD = [Decimal(f"{digit}.137291e{power}") for power in (0, 1, -1, -2, -4, -6, 2, 3, 6) for digit in (1, 2, 4, 7)]
_MOST_NODES = 200


def _log1p(x: Decimal) -> Decimal:
    return x if abs(x) < _TINY else _EXACT.ln(_EXACT.add(x, 1))


def _expm1(x: Decimal) -> Decimal:
    return x if abs(x) < _TINY else _EXACT.subtract(_EXACT.exp(x), 1)


def _tanh(x: Decimal) -> Decimal:
    return _expm1(2 * x) / (_expm1(2 * x) + 2)


CURVES: dict[str, Callable[[Decimal], Decimal]] = {
    "tanh": _tanh,
    "tanh_softplus": lambda x: _tanh(_log1p(x.exp())),
    "softplus": lambda x: _log1p(x.exp()),
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "expm1": _expm1,
}
"""Each comes before those that its spellings are made of."""

_OPERATIONS: dict[str, Callable[..., Decimal]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "neg", "lt", "le", "eq", "ne")},
    **{"exp": Decimal.exp, "exp2": lambda x: (x * _LN2).exp(), "expm1": _expm1, "sigmoid": CURVES["sigmoid"]},
    **{"log": Decimal.ln, "log2": lambda x: x.ln() / _LN2, "log1p": _log1p},
    **{"abs": abs, "maximum": Decimal.max, "minimum": Decimal.min, "fma": Decimal.fma},
    "clamp": lambda x, low, high: x.max(low).min(high),
    "where": lambda condition, x, y: x if condition else y,
}
_SYNONYMS = {"fast_expf": "exp", "fast_logf": "log", **dict.fromkeys(("fdiv", "div_rn", "fast_dividef"), "truediv")}
_ARITY = {"clamp": 3, "where": 3, "fma": 3}
EXPONENTIALS = ("exp", "exp2", "expm1", "sigmoid", "fast_expf")

Formula = Decimal | None | tuple[str, tuple["Formula", ...]]
"""A number, the one variable, or an operation with its operands."""


def op_of(value: Value) -> str:
    """Empty if it cannot be computed here."""
    return name if (name := _SYNONYMS.get(value.op, value.op)) in _OPERATIONS else ""


def parts_of(value: Value) -> tuple[Value, ...]:
    return value.inputs[: _ARITY.get(value.op, 2)] if op_of(value) else ()


@dataclass(frozen=True)
class Link:
    """A value behind an exponent, which is `slope` times it but for signs and clamps."""

    value: Value
    slope: Decimal
    may_be_narrow: bool
    """Exponents are float32 or float64, but a step on the way may have been what widened this one."""


class Curves:
    """Values of the graph as functions of one of them."""

    def __init__(self) -> None:
        self._numbers: dict[Value, Decimal | None] = {}
        self._exponentials: dict[Value, tuple[Value, ...]] = {}

    def number(self, value: Value) -> Decimal | None:
        """What it is if it is a finite constant, such as `tl.log(2.0)`."""
        return fold(value, parts_of, self._number, self._numbers)

    def exponentials(self, value: Value) -> tuple[Value, ...]:
        """The nearest ones that it is computed from."""
        return fold(value, parts_of, self._nearest, self._exponentials)

    def chain(self, exponential: Value) -> list[Link]:
        """The exponent, and what it is a multiple, an absolute value or a clamp of, and so on."""
        links = [Link(exponential.inputs[0], _LN2 if exponential.op == "exp2" else Decimal(1), False)]
        while len(links) < 12:
            last = links[-1]
            op, parts = op_of(last.value), parts_of(last.value)[last.value.op == "where" :]
            variables, slope, widens = [part for part in parts if self.number(part) is None], last.slope, True
            constant = next((part for part in parts if self.number(part)), None)
            if op in ("neg", "abs"):
                widens = False
            elif op == "mul" and constant and (factor := self.number(constant)):
                slope, widens = _EXACT.multiply(slope, factor.copy_abs()), not constant.is_static
            elif op == "truediv" and (divisor := self.number(parts[1])):
                slope = _EXACT.divide(slope, divisor.copy_abs())
            elif op == "add" and parts[0] is parts[1]:
                slope, widens = _EXACT.multiply(slope, 2), False
            elif op not in ("minimum", "maximum", "clamp", "where") or self.exponentials(last.value) or not variables:
                break
            links.append(Link(variables[0], slope, last.may_be_narrow or widens))
        while not all(self.is_function(link.value, links[-1].value) for link in links):
            links.pop()
        return links

    def formula(self, value: Value, variable: Value) -> Formula:
        """Raises `LookupError` if the value depends on anything else."""
        count = itertools.count()

        def visit(part: Value) -> Formula:
            if part is variable or self.number(part) is not None:
                return self.number(part)
            if not op_of(part) or next(count) > _MOST_NODES:
                raise LookupError
            return op_of(part), tuple(map(visit, parts_of(part)))

        return visit(value)

    def is_function(self, value: Value, variable: Value) -> bool:
        try:
            self.formula(value, variable)
        except LookupError:
            return False
        return True

    def _number(self, value: Value) -> Decimal | None:
        if value.number is not None:
            return Decimal(repr(value.number)) if abs(value.number) < math.inf else None
        numbers = tuple(self._numbers[part] for part in parts_of(value))
        found = _at((op_of(value), numbers), Decimal(0)) if numbers and None not in numbers else None
        return found if found is not None and found.is_finite() else None

    def _nearest(self, value: Value) -> tuple[Value, ...]:
        if value.op in EXPONENTIALS and self.number(value) is None:
            return (value,)
        return tuple(dict.fromkeys(inner for part in parts_of(value) for inner in self._exponentials[part]))[-8:]


@dataclass(frozen=True)
class Fit:
    """An expression is `scale * curve(rate * argument)`."""

    scale: float
    rate: float
    overflows: bool
    cancels: bool
    is_never_positive: bool
    """Of `rate * argument`."""


@lru_cache(maxsize=4096)
def fits(curve: str, whole: Formula, part: Formula, slope: Decimal, unit: Decimal) -> tuple[Fit, ...]:
    """How `whole` is the curve of `part`. The exponent is `slope` times `part`, and `unit` times the variable."""
    with localcontext(_EXACT):
        rates = [sign * slope / share for share in (1, 2) for sign in (1, -1)]
        return tuple(filter(None, (_fit(CURVES[curve], whole, part, rate, unit) for rate in rates)))


def _fit(
    curve: Callable[[Decimal], Decimal], whole: Formula, part: Formula, rate: Decimal, unit: Decimal
) -> Fit | None:
    anchor = max((1 / unit, -1 / unit), key=lambda point: abs(curve(rate * _at(part, point))))
    size = _at(whole, anchor)
    scale = size / curve(rate * _at(part, anchor))
    if not all(1 / _HUGE < abs(number) < _HUGE for number in (scale, rate)):
        return None
    overflows = cancels = is_positive = False
    for point in _points(whole, unit):
        inner = rate * _at(part, point)
        wanted = scale * curve(inner)
        if not (wanted.is_finite() and abs(_at(whole, point) - wanted) <= _SAME * max(abs(size), abs(wanted))):
            return None
        is_positive |= inner > 0
        if abs(wanted) < _HUGE:
            rounded = _at(whole, point, single=True)
            overflows |= not rounded.is_finite()
            cancels |= abs(rounded - wanted) > _ACCURATE * abs(wanted) + _TINY * abs(scale)
    return Fit(_shortest(scale), _shortest(rate), overflows, cancels, not is_positive)


def _points(whole: Formula, unit: Decimal) -> Iterator[Decimal]:
    """Every order of magnitude, and both sides of each place where a constant could make it switch branch."""
    yield from (sign * point / unit for point in [*_SPREAD, Decimal(0)] for sign in (1, -1))
    numbers = sorted({abs(number) for number in _numbers(whole) if _TINY < abs(number) < _HUGE} | {Decimal(1)})
    edges = sorted({number / divisor for number in numbers for divisor in numbers if number / divisor * unit < 10**9})
    yield from (sign * edge * (1 + side * _ACCURATE) for edge in edges for side in (-1, 0, 1) for sign in (1, -1))


def _numbers(whole: Formula) -> list[Decimal]:
    if isinstance(whole, tuple):
        return [number for part in whole[1] for number in _numbers(part)]
    return [] if whole is None else [whole]


@lru_cache(maxsize=1 << 14)
def _at(whole: Formula, point: Decimal, single: bool = False) -> Decimal:
    with localcontext(_SINGLE if single else _EXACT):
        if isinstance(whole, tuple):
            return +Decimal(_OPERATIONS[whole[0]](*(_at(part, point, single) for part in whole[1])))
        return +(point if whole is None else whole)


def _shortest(number: Decimal) -> float:
    """With no more digits than float32 can tell apart: 2.885390 × ln 2 is 2."""
    rounded = (float(f"{number:.{digits}e}") for digits in range(17))
    return next(short for short in rounded if abs(Decimal(short) - number) <= _SAME * abs(number))
