"""Make integer arguments compile-time constants.

    def kernel(x_ptr, N, stride):   ->   def kernel(x_ptr, N: tl.constexpr, stride: tl.constexpr):

Divisions become multiplications, short loops unroll, and the compiler sees every alignment. Always valid: Triton
compiles again for each new value, and where Python's arithmetic would differ from the GPU's, as `-7 % 4` does, the
kernel reads a tensor made from the constant.
"""

from search.ir.errors import NotApplicable
from search.ir.kernel import OF_NUMBERS
from search.moves.move import ON_TUNED_PRODUCTS
from search.moves.structural import structural
from search.rewrite.constants import can_be_constexpr
from search.rewrite.rewrite import Rewrite


@structural("constexpr", "make the integer arguments compile-time constants", weight=4, promise=ON_TUNED_PRODUCTS)
def CONSTEXPR(edit: Rewrite) -> None:
    kernel, function = edit.kernel, edit.kernel.function
    roots = [*kernel.addressing, *kernel.values("make_block_ptr", "make_tensor_descriptor", "descriptor_load")]
    roots += [at for loop in function.loops for at in (*loop.bounds, loop.test) if at]
    indexing = function.upstream([*roots, *(branch.test for branch in function.branches)])
    operands = [at for user in indexing if user.op in OF_NUMBERS for at in user.inputs]
    numbers = kernel.terms_of([*operands, *(at for at in kernel.strides if at in indexing)])
    sizes = [
        at for at in kernel.parameters.values() if at in numbers and not at.is_static and can_be_constexpr(kernel, at)
    ]
    if not sizes:
        raise NotApplicable("no integer argument is left that could be a constant")
    edit.make_constexpr(*sizes)
