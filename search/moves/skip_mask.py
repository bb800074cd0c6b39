"""Apply a window's mask only in the iterations where it cuts the tile.

    s = tl.where(rows - cols < WINDOW, s, -inf)   ->   if last_row - first_col >= WINDOW:
                                                           s = tl.where(rows - cols < WINDOW, s, -inf)

`split_loop` takes a mask that cuts a loop's last tiles, and this one a mask that cuts its first. Always valid: the
branch tests the corner of the tile at which each comparison fails first.
"""

import ast

from search.ir.dtypes import WHOLE
from search.ir.errors import NotApplicable
from search.ir.function import Branch
from search.ir.index import is_lane
from search.ir.kernel import Kernel
from search.ir.polynomial import Polynomial
from search.ir.value import Value, closure
from search.moves.move import Promise
from search.moves.structural import numbered, structural
from search.rewrite.editor import NOT
from search.rewrite.rewrite import Rewrite


def _maskings(kernel: Kernel) -> dict[str, Value]:
    found = (at for at in kernel.editable("where", "add") if at.rank == 2)
    return numbered("mask", (at for at in found if any(_opens(kernel, at, mask) for mask, _ in _parts(at))))


def _parts(value: Value) -> list[tuple[Value, Value]]:
    """The mask and the tile, in `tl.where(mask, tile, fill)` or `tile + tl.where(mask, 0, fill)`."""
    found = [value.inputs[:2]] if value.op == "where" else []
    for tile, bias in value.pairs() if value.op == "add" else ():
        found += [(bias.inputs[0], tile)] if bias.op == "where" and bias.inputs[1].number == 0 else []
    return [(mask, tile) for mask, tile in found if tile.shape == value.shape][:1]


def _differences(kernel: Kernel, mask: Value) -> list[Polynomial]:
    tests = closure([mask], lambda at: at.inputs if at.dtype.is_test else ())
    is_exact = all(side.dtype <= WHOLE for at in tests if at.op in ("lt", "le") for side in at.inputs)
    return (is_exact and kernel.index.conditions(mask)) or []


def _opens(kernel: Kernel, masking: Value, mask: Value) -> bool:
    """Whether it compares rows with columns, and lets more through with each iteration."""
    region, loop = kernel.function.region(masking), next(iter(kernel.function.loops_around(masking)), None)
    if not loop or (isinstance(region, Branch) and loop in region.test.loops):
        return False
    bands = (at for at in _differences(kernel, mask) if sum(map(is_lane, at.atoms)) > 1)
    rates = (at.coefficient(loop.iteration) for at in bands)
    return any(rate and max(rate.terms.values()) < 0 for rate in rates)


@structural(
    "skip_mask",
    "apply a window's mask only where it cuts the tile",
    targets=_maskings,
    otherwise="no loop has a mask of rows against columns that cuts its first tiles",
    weight=4,
    promise=Promise(products=True, after=20),
)
def SKIP_MASK(edit: Rewrite, masking: Value) -> None:
    kernel, index, [(mask, tile)] = edit.kernel, edit.kernel.index, _parts(masking)
    node, *others = edit.nodes(masking)
    statement, line = kernel.function.statement(node), kernel.function.line(masking)
    corners = [index.largest(at) for at in _differences(kernel, mask)]
    if others or None in corners or not isinstance(statement, ast.Assign | ast.AugAssign):
        raise NotApplicable(f"the mask of line {line} is more than bounds on rows and columns")
    if not (tile.dtype == masking.dtype and kernel.rounds_to_float32(tile)):
        raise NotApplicable(f"line {line} may change its tile's type")
    cuts = " or ".join(edit.spell(_fails(kernel, at), statement, NOT) for at in corners if at is not None)
    name = edit.fresh("masked")
    masked = masking.with_inputs(edit.text(name) if at is tile else at for at in masking.inputs)
    branch = edit.nested(f"if {cuts}:", f"{name} = {edit.spell(masked, statement)}")
    edit.before(statement, f"{name} = {edit.spell(tile, statement)}", branch)
    edit.substitute({masking: edit.text(name)})


def _fails(kernel: Kernel, difference: Polynomial) -> Value:
    """`difference >= 0`, with no term subtracted."""
    positive = difference.where(lambda product: difference.terms[product] > 0)
    return kernel.index.value(positive - difference).then("le", kernel.index.value(positive))
