"""Tell the compiler that an index is contiguous and aligned.

    rows = pid * BM + tl.arange(0, BM)   ->   rows = tl.max_contiguous(tl.multiple_of(pid * BM + ..., BM), BM)

Valid where the index starts at a multiple of its tile. One that wraps around with `% M` gets the hint only if the tile
divides M, which is tested at compile time.
"""

import ast

from search.ir.calls import expanded
from search.ir.errors import NotApplicable
from search.ir.index import is_scalar, lanes
from search.ir.kernel import Kernel
from search.ir.operations import HINTS
from search.ir.polynomial import Polynomial
from search.ir.value import Value
from search.moves.structural import structural
from search.rewrite.constants import can_be_constexpr
from search.rewrite.rewrite import Rewrite


@structural("align", "add alignment and contiguity hints to indices", weight=0.5)
def ALIGN(edit: Rewrite) -> None:
    kernel, function = edit.kernel, edit.kernel.function
    hints = [hint for hint in kernel.values(*HINTS) if hint.shape]
    hinted = function.upstream(hints)
    found = {at: size for at in kernel.editable("add", "mod") if at not in hinted and (size := _aligned(kernel, at))}
    indices = {at: size for at, size in found.items() if not set(kernel.users(at)) <= found.keys()}
    covered = function.downstream([*indices, *hints])
    # An address that is summed or advanced in one go has no index of its own to give a hint to.
    unnamed = (at for at in kernel.accesses if kernel.can_edit(at) and at not in covered and at not in hinted)
    addresses = {(at, at["pointer"]): address for at in unnamed if (address := _with_hints(kernel, at["pointer"]))}
    if not (indices or addresses):
        raise NotApplicable("no index without a hint starts at a multiple of its tile")
    edit.substitute({}, addresses)
    for index, size in indices.items():
        for node in edit.nodes(index):
            if index.op == "mod":
                _hint_if_even(edit, node, kernel.index.of(index.inputs[1]), size)
            elif function.value.get(kernel.program.parent[node]) not in found:
                edit.put(node, _hinted(index, size))


def _hint_if_even(edit: Rewrite, node: ast.expr | ast.AugAssign, period: Polynomial, size: Value) -> None:
    function = edit.kernel.function
    statement = function.statement(node)
    edit.make_constexpr(*period.atoms)
    test = edit.static((edit.kernel.index.value(period) % size).then("eq", 0), statement)
    match statement:
        case ast.Assign([ast.Name(name)], whole) | (ast.AugAssign(ast.Name(name)) as whole) if whole is node:
            insert = edit.after
        case _ if isinstance(node, ast.expr) and edit.names.can_name(function, node):
            name, insert = edit.names.of(function, node, "wrapped"), edit.before
        case _:
            return
    insert(statement, edit.nested(f"if {test}:", f"{name} = {edit.speller(statement)(_hinted(edit.text(name), size))}"))


def _aligned(kernel: Kernel, value: Value) -> Value | None:
    """Its tile, if it is a vector that counts up from a multiple of that, and may wrap at a constant."""
    index = kernel.index
    if value.rank != 1 or not value.shape or not (value.dtype.is_index or value in kernel.addressing):
        return None
    whole, wrapped = index.unwrapped(index.of(value))
    if len(found := lanes(whole)) != 1 or len(wrapped) != (value.op == "mod"):
        return None
    start, periods = whole - Polynomial.of(found[0]), [atom for at in wrapped for atom in (whole - at).atoms]
    is_aligned = start and is_scalar(start) and start.divided(index.size(found[0])) is not None
    return value.shape[0] if is_aligned and all(can_be_constexpr(kernel, at) for at in periods) else None


def _hinted(index: Value, size: Value) -> Value:
    return index.then("multiple_of", size).then("max_contiguous", size)


def _with_hints(kernel: Kernel, pointer: Value) -> Value | None:
    index, terms = kernel.index, []
    address = index.of(pointer)
    for axis, lane in lanes(address).items():
        stride, size = address.coefficient(lane), index.size(lane)
        tiled = address.where(lambda product: all(at.op != "laid" for at in product))
        tiled = Polynomial(term for term in tiled.terms.items() if Polynomial([term]).divided(stride * size))
        if is_scalar(stride) and (start := tiled.divided(stride)):
            own = _hinted(index.value(start, pointer.dtype.is_wide) + lane.inputs[0], index.value(size))
            terms.append(Polynomial.of(expanded(own, range(1, axis + 1))) * stride)
            address -= tiled + Polynomial.of(lane) * stride
    is_whole = index.value(address).bases >= kernel.tensors(pointer) and len(kernel.tensors(pointer)) == 1
    return index.value(sum(terms, address), pointer.dtype.is_wide) if terms and is_whole else None
