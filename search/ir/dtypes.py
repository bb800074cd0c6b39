"""A value's element type, as far as the source tells it: a kernel takes tensors of any type."""

ARGUMENT = "argument"
"""A scalar of 32 bits or more, whole or not."""
FRACTION = "fraction"
"""What counts and arguments become beside a float literal, or in a division."""
PRODUCT = "product"
"""What `tl.dot` gives: float32, unless its operands are integers or float64."""
GIVEN = "given as"
UNKNOWN = "unknown"

WHOLE = {"int32", "int64", ARGUMENT}
_COUNTS = {*WHOLE, FRACTION}
_UP_TO_FLOAT32 = {"float32", "float16", "bfloat16", "int1", *_COUNTS}


class DType(frozenset[str]):
    """The types that Triton promotes to get it, such as `float32` and `element of x_ptr`. A literal adds none."""

    __slots__ = ()

    @staticmethod
    def of(*terms: str) -> "DType":
        return DType(terms)

    @property
    def is_float32(self) -> bool:
        """Whatever the kernel is given."""
        return "float32" in self and self <= _UP_TO_FLOAT32

    @property
    def is_index(self) -> bool:
        """Whether it is made of arguments, literals, tests and counts alone, and so has 32 bits or more."""
        return self <= {"int1", *_COUNTS} and not self.is_test

    @property
    def is_test(self) -> bool:
        return list(self) == ["int1"]

    @property
    def is_chosen_by_launch(self) -> bool:
        """As with `tl.zeros(shape, ACC_TYPE)`."""
        return any(term.startswith(GIVEN) for term in self)

    @property
    def stated(self) -> frozenset[str]:
        """Without what arguments and counts add."""
        return self - _COUNTS

    @property
    def is_wide(self) -> bool:
        return not self.isdisjoint(("int64", "uint64"))


def literal_type(literal: object) -> str:
    """The type that Triton gives a number when it makes a tensor of it; empty for anything else."""
    match literal:
        case bool():
            return "int1"
        case int():
            return "int32" if -(2**31) <= literal < 2**31 else "" if 2**31 <= literal < 2**32 else "int64"
        case float():
            is_beyond = 0 < abs(literal) < 2**-126 or (2 - 2**-23) * 2**127 < abs(literal) < float("inf")
            return "float64" if is_beyond else "float32"
    return ""
