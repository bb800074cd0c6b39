"""Let the compiler drop a tail mask when the tile divides the size.

    mask = cols < N   ->   mask = (cols < N) | (N % BLOCK == 0)

The size becomes a constant, so the guard folds at compile time. Valid where a loop or the grid visits exactly
`cdiv(N, BLOCK)` tiles, or where there is one tile.
"""

from search.ir.errors import NotApplicable
from search.ir.index import Bound
from search.ir.kernel import Kernel
from search.ir.launch import Launch
from search.ir.legality import rewritable
from search.moves.move import ON_TUNED_PRODUCTS
from search.moves.structural import structural
from search.rewrite.constants import can_be_constexpr
from search.rewrite.rewrite import Rewrite


@structural("drop_masks", "drop tail masks where the tile divides the size", weight=2, promise=ON_TUNED_PRODUCTS)
def DROP_MASKS(edit: Rewrite) -> None:
    kernel, index, bounds = edit.kernel, edit.kernel.index, {}
    launches = rewritable(kernel)
    for test in kernel.editable("lt", "le"):
        bound = index.bound_in(test)
        if not (bound and bound.limit.atoms) or any(index.guarded(user) is test for user in kernel.users(test)):
            continue
        is_even = not bound.offset or all(_visits_whole_tiles(kernel, launch, bound) for launch in launches)
        if is_even and all(can_be_constexpr(kernel, atom) for atom in bound.limit.atoms):
            bounds[test] = bound
    if not bounds:
        raise NotApplicable("no mask compares a whole number of tiles with a size")
    edit.make_constexpr(*(atom for bound in bounds.values() for atom in bound.limit.atoms))
    changes = {}
    for test, bound in bounds.items():
        limit, size = index.value(bound.limit), index.value(bound.size)
        divides = (
            (limit % size).then("eq", 0)
            if bound.offset
            else edit.text(edit.static(limit, edit.nodes(test)[0])).then("eq", size)
        )
        changes[test] = test | edit.text(edit.static(divides, edit.nodes(test)[0]))
    edit.substitute(changes)


def _visits_whole_tiles(kernel: Kernel, launch: Launch, bound: Bound) -> bool:
    """Whether the offset is a multiple of the tile that stays below the limit."""
    number = bound.offset.divided(bound.size)
    counters = (atom.data.counter for atom in (number.atoms if number else ()) if atom.op == "iteration")
    tile = next((at for at in counters if kernel.index.of(at) == number), number.atom if number else None)
    limit, size = (launch.size(kernel.index.value(part)) for part in (bound.limit, bound.size))
    return tile is not None and launch.count(tile) == launch.ceiling(limit, size)
