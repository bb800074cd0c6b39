"""Apply a window's mask only in the iterations where it cuts the tile.

    s = tl.where(rows - cols < WINDOW, s, -inf)   ->   if last_row - first_col >= WINDOW:
                                                           s = tl.where(rows - cols < WINDOW, s, -inf)

`split_loop` takes a mask that cuts a loop's last tiles, and this one a mask that cuts its first. Valid where indices
do not wrap: the branch tests the corner of the tile at which each comparison fails first.
"""

import ast

from search.ir.errors import NotApplicable
from search.ir.function import Branch
from search.ir.index import is_lane
from search.ir.kernel import Kernel
from search.ir.masks import Masking, differences, maskings, may_cut
from search.moves.move import Promise
from search.moves.structural import numbered, structural
from search.rewrite.rewrite import Rewrite


def _maskings(kernel: Kernel) -> dict[str, Masking]:
    return numbered("mask", (at for at in maskings(kernel) if at.value.rank == 2 and _opens(kernel, at)))


def _opens(kernel: Kernel, masked: Masking) -> bool:
    """Whether it compares rows with columns, and lets more through with each iteration."""
    region, loop = kernel.function.region(masked.value), next(iter(kernel.function.loops_around(masked.value)), None)
    if not loop or (isinstance(region, Branch) and loop in region.test.loops):
        return False
    limits = (at for wanted in masked.leaves for at in differences(kernel, *wanted))
    rates = (at.coefficient(loop.iteration) for at in limits if sum(map(is_lane, at.atoms)) > 1)
    return any(rate and max(rate.terms.values()) < 0 for rate in rates)


@structural(
    "skip_mask",
    "apply a window's mask only where it cuts the tile",
    targets=_maskings,
    otherwise="no loop has a mask of rows against columns that cuts its first tiles",
    weight=4,
    promise=Promise(products=True, after=20),
)
def SKIP_MASK(edit: Rewrite, masked: Masking) -> None:
    kernel, value, tile = edit.kernel, masked.value, masked.tile
    node, *others = edit.nodes(value)
    statement, line, cuts = kernel.function.statement(node), kernel.function.line(value), may_cut(kernel, masked)
    if others or not cuts or not isinstance(statement, ast.Assign | ast.AugAssign):
        raise NotApplicable(f"the mask of line {line} is more than bounds on rows and columns")
    if not (tile.dtype == value.dtype and kernel.rounds_to_float32(tile)):
        raise NotApplicable(f"line {line} may change its tile's type")
    name = edit.fresh("masked")
    inside = value.with_inputs(edit.text(name) if at is tile else at for at in value.inputs)
    branch = edit.nested(f"if {edit.spell(cuts, statement)}:", f"{name} = {edit.spell(inside, statement)}")
    edit.before(statement, f"{name} = {edit.spell(tile, statement)}", branch)
    edit.substitute({value: edit.text(name)})
