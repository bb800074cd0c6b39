"""Divide once rather than for each element.

    y = e / total   ->   y = e * (1.0 / total)

Valid where the divisor has fewer elements than the quotient. It adds one rounding, so one of the two must be in
float32 already, or both must have the same type.
"""

from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel
from search.ir.value import Value
from search.moves.structural import structural
from search.rewrite.rewrite import Rewrite


@structural("reciprocal", "multiply by a reciprocal instead of dividing", weight=2)
def RECIPROCAL(edit: Rewrite) -> None:
    kernel, one = edit.kernel, edit.kernel.table.constant(1.0)
    found = [(at, *at.inputs) for at in kernel.editable("truediv") if at.inputs[1].shape is not None]
    changes = {at: x * (one / y) for at, x, y in found if _axes(y) < _axes(x) and _is_fine(kernel, x, y)}
    if not changes:
        raise NotApplicable("no tile is divided by something smaller than itself and as precise")
    edit.substitute(changes)


def _is_fine(kernel: Kernel, whole: Value, divisor: Value) -> bool:
    """Whether the product has the quotient's type, and the reciprocal is no coarser than that."""
    is_alike = whole.dtype.stated == divisor.dtype.stated
    return is_alike or kernel.rounds_to_float32(whole) or kernel.rounds_to_float32(divisor) or whole.dtype.is_index


def _axes(value: Value) -> int:
    return sum(size.literal != 1 for size in value.shape or ())
