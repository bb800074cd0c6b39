"""The same kernel, with what its loops advance computed from their counters instead.

for k in range(0, K, BK):            for k in range(0, K, BK):
    x = tl.load(p)              ->       p_now = p + k * stride
    p += BK * stride                     x = tl.load(p_now)
"""

import ast

from search.ir.function import Carried, Loop
from search.ir.kernel import Kernel
from search.ir.polynomial import Polynomial
from search.rewrite.rewrite import Rewrite


def advanced(kernel: Kernel, loop: Loop) -> list[Carried]:
    """The addresses and indices that the loop steps evenly, and that nothing reads after it."""
    found = (at for at in kernel.carried(loop) if at.step and at.result not in kernel.function.live)
    return [
        at
        for at in found
        if at.value in kernel.addressing
        and at.value.dtype.is_index
        and loop.iteration in kernel.index.of(at.value).atoms
    ]


def with_closed_forms(kernel: Kernel, labels: tuple[str, ...]) -> Kernel:
    """Of the loops with these labels."""
    for label in labels:
        edit, loop = Rewrite(kernel), next(at for at in kernel.loops if kernel.label(at) == label)
        for carried in advanced(kernel, loop):
            assert carried.step
            name, first = edit.fresh(f"{carried.name}_now"), loop.node.body[0]
            gone = kernel.index.value(
                kernel.index.of(carried.step) * Polynomial.of(loop.iteration), carried.next.dtype.is_wide
            )
            edit.before(first, f"{name} = {edit.spell(edit.text(carried.name) + gone, first)}")
            for node in (at for statement in loop.node.body for at in kernel.program.under(statement)):
                if isinstance(node, ast.Name) and node.id == carried.name:
                    edit.replace(node, name)
            edit.leaves_dead_code()
        kernel = kernel.again(edit.finished())
    return kernel
