"""Loops that step through a row a tile at a time, and mask its tail."""

import ast

from search.analysis.index import Bound, Index
from search.analysis.kernel import Kernel, Loop


def sweep(kernel: Kernel, loop: Loop) -> dict[ast.Compare, Bound]:
    """The loop's comparisons with the row's end. Empty unless it starts at 0, and the launch passes its tile."""
    index, stop = Index(kernel), kernel.flow.resolve(loop.stop)
    match kernel.integer(loop.step), stop:
        case 1, ast.Call(args=[whole, tile]) if kernel.op(stop) == "cdiv":
            length = index.of(whole)
        case 1, ast.BinOp(whole, ast.FloorDiv(), tile):
            length = index.of(whole) - index.of(tile) + index.of(ast.Constant(1))
        case _:
            length, tile = index.of(stop), loop.step
    if not kernel.parameter(tile) or index.of(loop.start):
        return {}
    inside = [node for node in kernel.program.under(loop.node) if isinstance(node, ast.Compare)]
    bounds = {node: index.bound(difference) for node in inside if (difference := index.comparison(node))}
    return {
        node: bound for node, bound in bounds.items() if bound and (bound.size, bound.limit) == (index.of(tile), length)
    }
