"""Repair a tanh, softplus, sigmoid or `exp(x) - 1` that is spelled with an `exp` that overflows or cancels.

    e = tl.exp(2.0 * x)
    y = (e - 1.0) / (e + 1.0)   ->   y = libdevice.tanh(x)

Valid where the expression depends on one value alone, and is the function to within one rounding of float32 over that
value's whole range. A spelling that holds up in float32 stays, and so does anything that is another function, such as a
softmax without its maximum. It repairs a seed and makes nothing faster, so the search does not draw it.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce

from search.ir.curves import CURVES, EXPONENTIALS, Curves, Fit, Formula, Link, fits, op_of, parts_of
from search.ir.dtypes import WHOLE
from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel
from search.ir.value import Value, closure
from search.rewrite.lines import WIDTH, with_long_lines_broken, with_plain_lines
from search.rewrite.respell import Respell
from search.rewrite.rewrite import Rewrite
from search.source.edits import Text
from search.source.program import program_of, tree_of

NAME = "stabilize"

_MOST_FACTORS = 6
_Path = tuple[int, ...]
"""The operands to take, one after another, to get from a product to one of its factors."""
_Factor = tuple[Value, int]
"""With its power, 1 or -1."""


def _libdevice(name: str, x: Value) -> Value:
    return x.table.make(name, x, names=("x",), data="triton.language.extra.libdevice")


def _softplus(u: Value) -> Value:
    return u.then("maximum", 0.0) + _libdevice("log1p", u.then("abs").then("neg").then("exp"))


_FORMS: dict[str, Callable[[Value], Value]] = {
    "tanh": lambda u: _libdevice("tanh", u),
    "tanh_softplus": lambda u: _libdevice("tanh", _softplus(u)),
    "softplus": _softplus,
    "sigmoid": lambda u: u.then("sigmoid"),
    "expm1": lambda u: _libdevice("expm1", u),
}


@dataclass(frozen=True)
class _Match:
    value: Value
    curve: str
    ways: list[tuple[Link, Fit]]
    others: list[_Factor]
    """The factors that are no part of the curve."""


def stabilized(source: str) -> str:
    """The file with every unstable spelling replaced; the same string if it has none."""
    current = plain = with_plain_lines(source)
    try:
        count = len(program_of(plain).kernels)
    except (SyntaxError, ValueError, RecursionError):
        return source
    for index in range(count):
        # Each repair uses up at least one operation. A function too deep to read must not cost the others theirs.
        with suppress(RecursionError):
            for _ in _function(current, index).function.trace:
                if not (repaired := next(_repairs(_function(current, index)), "")):
                    break
                current = repaired
    return source if current == plain else with_long_lines_broken(current, plain)


def _function(source: str, index: int) -> Kernel:
    program = program_of(source)
    return Kernel(program, Text(source), program.kernels[index])


def _repairs(kernel: Kernel) -> Iterator[str]:
    """The file with one spelling replaced, for each in turn: the last and outermost first, as it holds the others."""
    curves, sound = Curves(), set[Value]()
    fed = kernel.function.downstream(kernel.values(*EXPONENTIALS))
    # A helper's own spellings are repaired in the helper.
    own = sorted((value for value in fed if value not in kernel.function.hidden), key=lambda value: -value.id)
    for curve, value in itertools.product(CURVES, own):
        if value in sound or not (match := _Matcher(curves).match(value, curve)):
            continue
        link, fit = match.ways[0]
        # `1 - sigmoid(x)` cancels too, but torch's does just the same.
        if fit.overflows or (fit.cancels and curve != "sigmoid"):
            with suppress(NotApplicable, Respell, SyntaxError):
                _repair(edit := Rewrite(kernel), match)
                tree_of(repaired := edit.finished())
                yield repaired
        elif not match.others and not fit.cancels:
            # The branch of a `where` may overflow just where it is not chosen.
            sound.add(value)
            inner = closure([value], lambda at: () if at is link.value else parts_of(at))  # noqa: B023
            for part in sorted(inner.keys() - {link.value}, key=lambda part: -part.id):
                sound.update([part] * sound.issuperset(kernel.users(part)))


class _Matcher:
    def __init__(self, curves: Curves) -> None:
        self._curves = curves

    def match(self, value: Value, curve: str) -> _Match | None:
        curves, by_variable = self._curves, dict[Value, list[list[Link]]]()
        for links in map(curves.chain, curves.exponentials(value)):
            by_variable.setdefault(links[-1].value, []).append(links)
        for variable, chains in by_variable.items():
            for whole, others in self._groupings(value, variable):
                ways = [
                    (link, fit)
                    for link in itertools.chain(*chains)
                    for fit in fits(curve, whole, curves.formula(link.value, variable), link.slope, chains[0][-1].slope)
                ]
                if ways:
                    return _Match(value, curve, ways, others)
        return None

    def _groupings(self, value: Value, variable: Value) -> Iterator[tuple[Formula, list[_Factor]]]:
        """Each part of a value that depends on the variable alone, and the factors left: `x` in `x * e / (1 + e)`."""
        curves = self._curves
        if op_of(value) not in ("mul", "truediv"):
            if value.op != "neg" and curves.is_function(value, variable):
                yield curves.formula(value, variable), []
            return
        factors = dict(self._factors(value))
        own = [
            at
            for at, (part, _) in factors.items()
            if curves.number(part) is None and curves.is_function(part, variable)
        ]
        own = sorted(own, key=lambda path: not curves.exponentials(factors[path][0]))[:_MOST_FACTORS]
        for size in range(len(own), 1, -1):
            for group in itertools.combinations(own, size):
                # What lies within one operand is replaced there, under the author's name for it.
                if len({path[0] for path in group}) == 2:
                    whole: Formula = curves.formula(factors[group[0]][0], variable)
                    whole = whole if factors[group[0]][1] > 0 else ("truediv", (Decimal(1), whole))
                    for part, power in (factors[path] for path in group[1:]):
                        whole = ("mul" if power > 0 else "truediv", (whole, curves.formula(part, variable)))
                    yield whole, [factor for path, factor in self._factors(value, group) if path not in group]

    def _factors(
        self, value: Value, group: tuple[_Path, ...] = (), path: _Path = (), power: int = 1
    ) -> Iterator[tuple[_Path, _Factor]]:
        """A product taken apart down to its exponentials, or only as far as it must be to get at the group."""
        leads_on = any(len(at) > len(path) and at[: len(path)] == path for at in group)
        op, opens = op_of(value), leads_on if group else self._curves.exponentials(value)
        if opens and len(path) < _MOST_FACTORS and op in ("mul", "truediv", "neg"):
            if op == "neg":
                yield (*path, 1), (value.table.constant(-1), 1)
            for side, part in enumerate(parts_of(value)):
                yield from self._factors(part, group, (*path, side), -power if side and op == "truediv" else power)
        else:
            yield path, (value, power)


def _repair(edit: Rewrite, match: _Match) -> None:
    kernel, node = edit.kernel, edit.nodes(match.value)[0]
    statement, minus = kernel.function.statement(node), kernel.table.constant(-1)

    def clumsiness(way: tuple[Link, Fit]) -> tuple[bool, ...]:
        link, fit = way
        is_plain = (fit.scale > 0, fit.rate == 1, abs(fit.rate) == 1, fit.rate > 0)
        return (
            _may_be_narrow(kernel, link),
            not edit.speller(node).is_near(link.value),
            *(not plain for plain in is_plain),
        )

    def named(value: Value, stem: str, room: int) -> Value:
        """On a line of its own, if it is longer than there is room for."""
        text, can_name = edit.spell(value, node), edit.names.can_name(kernel.function, node)
        if text.isidentifier() or len(text) <= room or not can_name or edit.nodes(match.value)[1:]:
            return value
        edit.before(statement, f"{(name := edit.fresh(stem))} = {text}")
        return edit.text(name)

    link, fit = min(match.ways, key=clumsiness)
    # Division is the one operation that makes 16-bit floats and integers float32, and leaves float64 as it is.
    u = link.value / (1 / fit.rate) if _may_be_narrow(kernel, link) else _times(fit.rate, link.value)
    if match.curve == "softplus" and fit.is_never_positive:
        curve = _libdevice("log1p", named(u, "argument", 60).then("exp"))
    else:
        curve = _FORMS[match.curve](named(u, "argument", 20 if "softplus" in match.curve else 60))
    scale = fit.scale * (-1) ** sum(part is minus for part, _ in match.others)
    above, below = ([part for part, own in match.others if own == power and part is not minus] for power in (1, -1))
    around = len(kernel.text.of(statement)) - len(kernel.text.of(node)) + statement.col_offset + 12
    curve = _times(
        scale, named(curve, match.curve, WIDTH - around - sum(len(edit.spell(at, node)) + 5 for at in above + below))
    )
    # The curve comes second at the latest, so that two 16-bit factors do not meet before it has widened them.
    edit.substitute(
        {match.value: reduce(Value.__truediv__, below, reduce(Value.__mul__, [*above[:1], curve, *above[1:]]))}
    )


def _may_be_narrow(kernel: Kernel, link: Link) -> bool:
    dtype = link.value.dtype
    may_be_integer = dtype <= WHOLE and not dtype.isdisjoint(("int32", "int64"))
    return may_be_integer or (link.may_be_narrow and not kernel.rounds_to_float32(link.value))


def _times(number: float, value: Value) -> Value:
    if abs(number) == 1:
        return value if number > 0 else value.then("neg")
    return value.table.constant(number) * value
