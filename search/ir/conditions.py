"""What a move assumes about a launch. The same few kinds make its guard, and are read back from one."""

from dataclasses import dataclass
from enum import Enum
from typing import Generic, TypeVar

from search.ir.errors import NotApplicable
from search.ir.value import Value

T = TypeVar("T")


class Kind(Enum):
    """Each with its test on the host."""

    WITHIN = "0 < {0} <= {1}"
    POSITIVE = "{0} > 0"
    UNIT = "{0} == 1"
    PRESENT = "{0} is not None"
    ALIGNED = "{0}.data_ptr() % 16 == 0"
    WHOLE_CHUNKS = "{0} * {1}.element_size() % 16 == 0"
    EAGER = "not {0}.compiler.is_compiling()"
    PLATFORM = "{0}"
    """A constant of the file. No domain implies it, so its guard and fallback stay in an export."""


@dataclass(frozen=True)
class Condition(Generic[T]):
    """About values; or, once it is written down, about their names."""

    kind: Kind
    operands: tuple[T, ...]

    def __str__(self) -> str:
        return self.kind.value.format(*self.operands)


def condition(kind: Kind, *operands: Value) -> Condition[Value]:
    return Condition(kind, operands)


def condition_in(test: Value) -> Condition[Value] | None:
    """The one that a term of a guard was written from."""
    match test:
        case Value("both", (Value("lt", (low, size)), Value("le", (same, high)))) if low.literal == 0 and size is same:
            return condition(Kind.WITHIN, size, high)
        case Value("lt", (low, number)) if low.literal == 0:
            return condition(Kind.POSITIVE, number)
        case Value("is_not", (tensor, _)):
            return condition(Kind.PRESENT, tensor)
        case Value("not", (Value("call", (callee,)),)) if callee.data == "torch.compiler.is_compiling":
            return condition(Kind.EAGER, callee)
    for left, right in test.pairs() if test.op == "eq" else ():
        if right.literal == 1:
            return condition(Kind.UNIT, left)
        if right.literal == 0 and left.op == "mod" and left.inputs[1].literal == 16:
            amount = left.inputs[0]
            if amount.data == "data_ptr":
                return condition(Kind.ALIGNED, amount.inputs[0])
            for count, each in amount.pairs() if amount.op == "mul" else ():
                if each.data == "element_size":
                    return condition(Kind.WHOLE_CHUNKS, count, each.inputs[0])
    return None


def positive(scalar: Value) -> list[Condition[Value]]:
    """What makes a scalar of a kernel greater than zero."""
    match scalar:
        case Value() if (scalar.number or 0) > 0:
            return []
        case Value("parameter"):
            return [condition(Kind.POSITIVE, scalar)]
        case Value("mul" | "truediv", (left, right)):
            return positive(left) + positive(right)
        case Value("named" | "power" | "sqrt" | "sqrt_rn" | "rsqrt" | "float", (operand, *_)):
            return positive(operand)
        case Value("cast", (operand, _)) if scalar.dtype <= {"float32", "float64"}:
            return positive(operand)
    raise NotApplicable("the host cannot tell that the scale is above zero")
