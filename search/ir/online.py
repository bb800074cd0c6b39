"""Sums that are kept relative to a maximum, as softmax's is. They can be moved to another maximum by one factor."""

from dataclasses import dataclass

from search.ir.function import Carried, Loop
from search.ir.kernel import Kernel
from search.ir.legality import Accumulation, accumulation
from search.ir.value import Value, closure, fold, is_minus_infinity

LOWEST = -3.4028234663852886e38
"""float32's. From it a maximum can start without ever giving `-inf - -inf`."""
EXPONENTIALS = ("exp", "exp2")
_LINEAR = ("sum", "cast", "expand", "trans", "reshape", "broadcast_to")


def unbroadcast(value: Value) -> Value:
    """Also without the usual care for a maximum of `-inf`."""
    match value:
        case Value("expand", (inner,)):
            return unbroadcast(inner)
        case Value("where", (Value("eq") as test, Value() as stand_in, inner)) if stand_in.number is not None:
            if any(is_minus_infinity(other) and same is inner for same, other in test.pairs()):
                return unbroadcast(inner)
    return value


def powers(kernel: Kernel, total: Value, maximum: Value, scaled: Value | None = None) -> str | None:
    """`exp` or `exp2` if the total is that of `-maximum` times what does not depend on it. `scaled` counts as such."""
    dependent, kinds = _within_an_iteration(kernel, maximum), set[str]()

    def degree(value: Value) -> int | None:
        if value is scaled or value not in dependent:
            return int(value is scaled)
        parts = [known[at] for at in opened(value)]
        match value:
            case Value("exp" | "exp2", (Value("sub", (left, right)),)) if unbroadcast(right) is maximum:
                kinds.add(value.op)
                return 1 if left not in dependent else None
            case _ if None in parts:
                return None
            case Value("mul" | "dot"):
                own = sum(filter(None, parts[:2]))
                return own if "acc" not in value.names or parts[2] == own else None
            case Value("add" | "sub"):
                return parts[0] if parts[0] == parts[1] else None
            case Value("where", (_, *arms)) if parts[0] == 0:
                found = {part for part, arm in zip(parts[1:], arms, strict=True) if arm.literal != 0}
                return found.pop() if len(found) == 1 else None
        return parts[0] if parts and not any(parts[1:]) else None

    def opened(value: Value) -> tuple[Value, ...]:
        is_open = (
            value in dependent and value is not scaled and value.op in (*_LINEAR, "mul", "dot", "add", "sub", "where")
        )
        return value.inputs[: 1 if value.op in _LINEAR else 3] if is_open else ()

    known: dict[Value, int | None] = {}
    return kinds.pop() if fold(total, opened, degree, known) == 1 and len(kinds) == 1 else None


@dataclass(frozen=True)
class Rescaled:
    """`total = total * exp(old - new) + term`, where `new` is the running maximum."""

    total: Carried
    maximum: Carried
    factor: Value
    """The exponential, in the shape that the total is multiplied by."""


def combiner(kernel: Kernel, loop: Loop, carried: Carried) -> Accumulation | Rescaled | None:
    """How two runs of the loop's iterations give what one run over both would. None if they do not."""
    if found := accumulation(kernel, carried):
        return found if not _others(kernel, loop, found.term, carried) else None
    update, total = carried.next, carried.value
    if update.op == "maximum" and (term := update.beside(total)) and not _others(kernel, loop, term):
        return Accumulation(carried, "maximum", term)
    uses = set(kernel.users(total)) - {carried.result}
    if len(uses) != 1 or (scaled := uses.pop()).op != "mul" or not (factor := scaled.beside(total)):
        return None
    for maximum in (at for at in kernel.carried(loop) if at.next.op == "maximum"):
        match unbroadcast(factor):
            case Value("exp" | "exp2", (Value("sub", (old, new)),)) as power if old is maximum.value:
                is_alone = set(kernel.users(old)) <= {maximum.next, maximum.result, power.inputs[0]}
                is_scaled = (
                    unbroadcast(new) is maximum.next and powers(kernel, update, maximum.next, scaled) == power.op
                )
                if is_alone and is_scaled and not _others(kernel, loop, update, carried, maximum):
                    return Rescaled(carried, maximum, factor)
    return None


def _others(kernel: Kernel, loop: Loop, value: Value, *allowed: Carried) -> bool:
    """Whether it is computed from what else the loop carries, but for addresses that advance evenly."""
    carried = {at.value for at in kernel.carried(loop) if at not in allowed and not is_advanced(kernel, at)}
    first, seen, pending = kernel.function.first, {value}, [value]
    for part in pending:
        if part in carried:
            return True
        if part.op != "carried" or part.data is not loop:
            pending += (fresh := [at for at in part.inputs if at not in seen and first.get(at, -1) >= loop.span[0]])
            seen.update(fresh)
    return False


def is_advanced(kernel: Kernel, carried: Carried) -> bool:
    is_even = carried.step is not None and carried.value.data.iteration in kernel.index.of(carried.value).atoms
    return is_even and carried.value.dtype.is_index and carried.result not in kernel.function.live


def _within_an_iteration(kernel: Kernel, source: Value) -> dict[Value, None]:
    """What is computed from it, short of the next iteration and of dtypes."""
    return closure([source], lambda at: (user for user in kernel.users(at) if user.op not in ("carried", "attribute")))
