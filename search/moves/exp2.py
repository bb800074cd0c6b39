"""Use the hardware's base-2 exponential, and fold log2(e) into a multiplication that is there already.

    s = tl.dot(q, k) * scale             s = tl.dot(q, k) * (scale * LOG2E)
    p = tl.exp(s - tl.max(s, 1))    ->   p = tl.exp2(s - tl.max(s, 1))

Sums, differences, maxima and selections keep a change of unit, so it is made where their inputs are scaled. Any other
reader gets the old unit back. With no product's scale to fold into, `exp(a - b)` becomes `exp2((a - b) * LOG2E)`:
scaling each term first would overflow on a mask of -3.4e38. Always valid; results below 2**-126 become 0.
"""

import math

from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel
from search.ir.operations import JOINS, LOADS
from search.ir.value import Value, closure
from search.moves.move import ON_TUNED_PRODUCTS
from search.moves.structural import structural
from search.rewrite.rewrite import Rewrite

_LARGEST = 2e38


@structural("exp2", "use exp2, with the scale folded in", weight=3, promise=ON_TUNED_PRODUCTS)
def EXP2(edit: Rewrite) -> None:
    kernel = edit.kernel
    if not (powers := [value for value in kernel.editable("exp") if not value.data]):
        raise NotApplicable("the kernel has no tl.exp")
    log2e = _constant(edit, "LOG2E", math.log2(math.e))

    def scaled(value: Value) -> Value:
        factors = kernel.scaled(value)
        is_folded = factors and all(_can_scale(kernel, factor) for factor in factors)
        return factors[0] * (factors[1] * log2e) if factors and is_folded else value * log2e

    # These change unit together, from the exponents back to the leaves that must be scaled.
    unit = closure((power["x"] for power in powers), lambda value: (*(_terms(value) or ()), *_joins(kernel, value)))
    leaves = [value for value in unit if _terms(value) is None]
    given = {value for value in leaves if value not in kernel.function.places or value.is_static}
    entering = [
        (user, value) for value in given for user in kernel.users(value) if user in powers or _takes(user, value, unit)
    ]
    leaving = [
        (user, value)
        for value in unit
        if value not in given and not _is_neutral(value)
        for user in kernel.users(value)
        if user not in powers and not _takes(user, value, unit) and user.data not in ("dtype", "shape")
    ]
    edited = [*(at for at in leaves if at not in given), *(user for user, _ in entering + leaving)]
    is_closed = all(kernel.can_edit(at) and at in kernel.function.places for at in edited)
    if is_closed and any(map(kernel.scaled, leaves)) and _can_all_scale(kernel, leaves):
        changes = {power: power["x"].then("exp2") for power in powers if power["x"] not in given}
        changes |= {power: (power["x"] * log2e).then("exp2") for power in powers if power["x"] in given}
        uses = {use: use[1] * log2e for use in entering if use[0] not in powers}
        uses |= {use: use[1] * _constant(edit, "LN2", math.log(2)) for use in leaving}
        edit.substitute(changes | {at: scaled(changes.get(at, at)) for at in leaves if at not in given}, uses)
    else:
        edit.substitute({power: scaled(power["x"]).then("exp2") for power in powers})


def _constant(edit: Rewrite, name: str, number: float) -> Value:
    return edit.text(edit.constant(name, f"{edit.tl}.constexpr({number!r})"))


def _is_neutral(value: Value) -> bool:
    """Whether it is the same in every unit."""
    return value.number in (0, math.inf, -math.inf) or (value.op == "full" and _is_neutral(value["value"]))


def _terms(value: Value) -> tuple[Value, ...] | None:
    """The operands whose unit it keeps; None if it is no such operation."""
    match value.op:
        case _ if _is_neutral(value):
            return ()
        case "add" | "sub" | "neg" | "maximum" | "minimum" | "carried":
            return value.inputs[:2]
        case "where" | "choice":
            return value.inputs[1:]
        case "expand" | "result" | "max" | "min" if "return_indices" not in value.names:
            return value.inputs[:1]
        case "full":
            return (value["value"],)
    return None


def _joins(kernel: Kernel, value: Value) -> list[Value]:
    """A variable has one unit, whichever way it gets its value."""
    is_own = value in kernel.function.first and not (value.is_static or _is_neutral(value))
    return [user for user in kernel.users(value) if is_own and user.op in JOINS and value in (_terms(user) or ())]


def _takes(user: Value, value: Value, unit: dict[Value, None]) -> bool:
    return user in unit and value in (_terms(user) or ())


def _can_scale(kernel: Kernel, value: Value) -> bool:
    """A bare load may be a 16-bit float, which scaling would round, or a float64, for which a scale is too coarse."""
    return kernel.rounds_to_float32(value) or value.dtype.is_index


def _can_all_scale(kernel: Kernel, leaves: list[Value]) -> bool:
    """A mask of the lowest float, loaded or written out, would become -inf, and a row that it hides would be NaN."""
    is_huge = any(_LARGEST < abs(at.number or 0) < math.inf for at in kernel.function.upstream(leaves))
    is_loaded = any(kernel.follows(at, "helper", *sorted(LOADS)) and not kernel.follows(at, "dot") for at in leaves)
    return not (is_huge or is_loaded) and all(_can_scale(kernel, leaf) for leaf in leaves)
