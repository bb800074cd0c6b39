"""Where one kernel's indices into a tensor lie among another's."""

import ast
from collections.abc import Sequence
from itertools import pairwise, permutations

from search.ir.dimensions import Dimension, dimensions, offset_of
from search.ir.errors import NotApplicable
from search.ir.handover import Side
from search.ir.polynomial import ONE, Polynomial
from search.ir.value import Value
from search.rewrite.copier import joined
from search.rewrite.editor import PRODUCT, bracket
from search.rewrite.offsets import Offsets
from search.rewrite.transplant import Fused, Place

_MOST_DIMENSIONS = 5
Equalities = list[tuple[Polynomial, Polynomial]]


def only_dimensions(side: Side, accesses: Sequence[Value]) -> list[Dimension]:
    """Of accesses that must all be to the same elements."""
    found = [dimensions(side.kernel, side.launch, at, side.tensor(at)) for at in accesses]
    if any(at != found[0] for at in found) or len(found[0]) > _MOST_DIMENSIONS:
        raise NotApplicable(f"{side.kernel.name} does not keep to one element of the tensor for each of its own")
    return found[0]


def places_at(
    fused: Fused, side: Side, access: Value, guest: list[Dimension], at: ast.stmt, whole: bool = False
) -> tuple[dict[Dimension, Place], list[str]]:
    """The guest's dimensions at an access of the fused kernel, and the host's tests that this needs.

    With `whole`, each has to be one of the access's own.
    """
    try:
        own = dimensions(side.kernel, side.launch, access, side.tensor(access))
    except NotApplicable:
        own = []
    pairings = [list(zip(guest, order, strict=True)) for order in permutations(own) if len(own) == len(guest)]
    paired = min(pairings, key=lambda pairs: len(_unpaired(pairs)), default=None)
    nested = min(permutations(guest), key=lambda order: len(_unnested(order)))
    if paired and (whole or len(_unpaired(paired)) <= len(_unnested(nested))):
        places, open_ = {ours: _place(fused, side, theirs, at) for ours, theirs in paired}, _unpaired(paired)
    elif whole:
        raise NotApplicable("the two kernels do not divide the tensor into the same rows")
    else:
        places, open_ = _by_division(fused, side, access, nested, at), _unnested(nested)
    if any(not (a.atoms or b.atoms) for a, b in open_):
        raise NotApplicable("the two kernels lay the tensor out differently")
    return places, [f"{fused.on_host(a)} == {fused.on_host(b)}" for a, b in open_]


def _unpaired(pairs: Sequence[tuple[Dimension, Dimension]]) -> Equalities:
    return [(a, b) for x, y in pairs for a, b in ((x.stride, y.stride), (x.extent, y.extent)) if a != b]


def _unnested(order: Sequence[Dimension]) -> Equalities:
    """What makes them the axes of a dense array, the innermost first."""
    wanted = [
        (order[0].stride, ONE),
        *((outer.stride, inner.stride * inner.extent) for inner, outer in pairwise(order)),
    ]
    return [(a, b) for a, b in wanted if a != b]


def _place(fused: Fused, side: Side, own: Dimension, at: ast.stmt) -> Place:
    edit, index = fused.edit, side.kernel.index
    spelt = edit.spell(index.value(own.index), at)
    if not spelt.isidentifier():
        edit.before(at, f"{(name := edit.fresh('index'))} = {spelt}")
        spelt = name
    return Place(spelt, f"{spelt} < {edit.spell(index.value(own.limit), at)}" if own.limit else "", own.axis, own)


def _by_division(
    fused: Fused, side: Side, access: Value, order: Sequence[Dimension], at: ast.stmt
) -> dict[Dimension, Place]:
    edit, tensor = fused.edit, side.tensor(access)
    if offset_of(side.kernel, access, tensor).coefficient(tensor):
        raise NotApplicable(f"line {side.kernel.function.line(access)} has no offset that can be told")
    offset, inside, places = edit.fresh("offset"), edit.fresh("inside"), {}
    edit.before(at, f"{offset} = {edit.spell(Offsets(edit, tensor).of(access['pointer']), at)}")
    for dimension in order:
        index = offset if dimension is order[0] else f"{offset} // {fused.size(dimension.stride, 'STRIDE')}"
        extent = bracket(fused.size(dimension.extent, "EXTENT"), PRODUCT + 1)
        places[dimension] = Place(index if dimension is order[-1] else f"{index} % {extent}", inside)
    masks = [edit.spell(access["mask"], at)] if "mask" in access.names else []
    edit.before(at, f"{inside} = {joined(*masks, f'{index} < {extent}')}")
    return places
