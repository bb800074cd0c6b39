"""Let `tl.dot` add into its accumulator.

    acc = acc * alpha + tl.dot(p, v)   ->   acc = tl.dot(p, v, acc * alpha)

Valid where the other term has the product's shape, and is a float32 or of a type that the launch chooses.
"""

from search.ir.dtypes import PRODUCT
from search.ir.errors import NotApplicable
from search.moves.structural import structural
from search.rewrite.rewrite import Rewrite


@structural("dot_accumulate", "pass the accumulator to tl.dot", weight=2)
def DOT_ACCUMULATE(edit: Rewrite) -> None:
    kernel, function, changes = edit.kernel, edit.kernel.function, {}
    for addition in kernel.editable("add"):
        for dot, total in sorted(addition.pairs(), key=lambda pair: pair[0].id):
            is_bare = dot.op == "dot" and "acc" not in dot.names and dot.dtype <= {PRODUCT, "float32", *total.dtype}
            # A product that anything else reads, or that lies outside this loop, would be computed twice.
            is_own = len(kernel.users(dot)) <= len(function.places.get(dot, ())) and kernel.can_edit(dot)
            if not (is_bare and is_own and function.loops_around(dot) == function.loops_around(addition)):
                continue
            fits = total.rank > 1 and all(size.literal != 1 for size in total.shape or ()) and total is not dot
            if (
                fits
                and kernel.follows(total, "full")
                and (kernel.rounds_to_float32(total) or total.dtype.is_chosen_by_launch)
            ):
                names = (*dot.names[:2], "acc", *dot.names[2:])
                changes[addition] = kernel.table.make("dot", *dot.inputs[:2], total, *dot.inputs[2:], names=names)
    if not changes:
        raise NotApplicable("no tl.dot is added to an accumulator")
    edit.substitute(changes)
