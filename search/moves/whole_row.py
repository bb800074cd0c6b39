"""Replace the loops over a row's tiles by one tile that covers the row, and reuse what they loaded twice.

    for start in range(0, N, BLOCK):          cols = tl.arange(0, BLOCK)     # BLOCK = next_power_of_2(N)
        cols = start + tl.arange(0, BLOCK) -> x = tl.load(p + cols, cols < N)
        x = tl.load(p + cols, cols < N)

Valid where the loops mask their tails, and the tile neither divides the work among programs nor covers another axis.
The host guards it with `N <= 32768`. The tile is no knob from then on.
"""

import ast

from search.ir.conditions import Kind, condition
from search.ir.errors import NotApplicable
from search.ir.function import Loop
from search.ir.index import Bound
from search.ir.kernel import Kernel
from search.ir.tiles import tiles
from search.moves.reuse_loads import reuse_loads
from search.moves.structural import structural
from search.rewrite.rewrite import Rewrite

# An SM has 65,536 registers, and the row needs room to work beside it.
_WIDEST = 32_768
_MOST_PER_WARP = 2_048

Row = tuple[Bound, list[Loop]]


def _rows(kernel: Kernel) -> dict[str, Row]:
    """The loops that step through one length by one tile, under the label of the first."""
    groups: dict[object, Row] = {}
    for loop in kernel.loops:
        if tail := next(iter(kernel.index.sweep(loop).values()), None):
            groups.setdefault((tail.size, tail.limit), (tail, []))[1].append(loop)
    return {kernel.label(loops[0]): (tail, loops) for tail, loops in groups.values()}


@structural(
    "whole_row",
    "replace a tile loop by one tile that covers the row",
    targets=_rows,
    otherwise="no for loop steps through a row by a tile that the launch passes",
    weight=5,
    retune=True,
)
def WHOLE_ROW(edit: Rewrite, row: Row) -> None:
    kernel, function, (tail, loops), launches = edit.kernel, edit.kernel.function, row, edit.launches()
    assert tail.size.atom
    tile, length = tail.size.atom.data.name, kernel.index.value(tail.limit)
    if kernel.values("dot"):
        raise NotApplicable("a whole row of a tl.dot's operand would not fit in shared memory")
    if tail.size.atom in function.upstream([length]):
        raise NotApplicable(f"{tile} also sets the row's length")
    if any(other.covers for other in tiles(kernel) if other.name == tile):
        raise NotApplicable(f"{tile} already has to cover an axis")
    if any(user.op == "mul" and kernel.follows(user, "program_id") for user in kernel.users(tail.size.atom)):
        raise NotApplicable(f"{tile} also divides the work among programs")
    if any(not loop.around.isdisjoint(loops) for loop in loops):
        raise NotApplicable(f"loops by {tile} are nested")
    edit.require_own(*loops)
    for loop in loops:
        binding = kernel.program.binding[loop.target]
        results = (loop.leaks.get(binding.name), *(at.result for at in loop.carried if at.name == binding.name))
        inside = [node for statement in loop.node.body for node in kernel.program.under(statement)]
        if any(result in function.live for result in results) or not set(binding.writes).isdisjoint(inside):
            raise NotApplicable(f"{binding.name} is changed in its loop, or read after it")
        for read in reversed(
            [at for at in inside if isinstance(at, ast.Name) and kernel.program.binding.get(at) is binding]
        ):
            _put_zero(edit, read)
        edit.replace(loop.node, edit.block(loop.node.body))
    width = edit.fresh("width")
    for launch in launches:
        warps = launch.launch.given("num_warps")
        launch.pass_value(tile, width)
        launch.pass_value("num_warps", f"max({(warps and warps.integer) or 4}, {width} // {_MOST_PER_WARP})")
        edit.when_guarded(launch, f"{width} = 1 << ({launch.spell(length)} - 1).bit_length()  # the next power of 2")
    edit.require(condition(Kind.WITHIN, length, kernel.table.constant(_WIDEST)))
    edit.leaves_dead_code()
    edit.then(reuse_loads)


def _put_zero(edit: Rewrite, node: ast.expr) -> None:
    """In an integer's place, and drop the terms that this cancels."""
    match parent := edit.kernel.program.parent[node]:
        case ast.BinOp(op=ast.Mult()) if edit.kernel.function.value[parent].shape == ():
            _put_zero(edit, parent)
        case ast.BinOp(left, ast.Add(), right):
            edit.replace(parent, edit.of(right if node is left else left))
        case ast.BinOp(left, ast.Sub(), right) if node is right:
            edit.replace(parent, edit.of(left))
        case _:
            edit.replace(node, "0")
