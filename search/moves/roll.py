"""Make a real loop of an unrolled one around a `tl.dot`. Only a real loop is pipelined, and it compiles much sooner.

    for k in tl.static_range(0, K, BK):   ->   for k in range(0, K, BK):

Valid where the count is only computed with, and every variable that outlives a step was set before the loop.
"""

import ast
from collections.abc import Iterator
from functools import partial

from search.analysis.errors import NotApplicable
from search.analysis.kernel import Kernel, Loop
from search.analysis.rewrite import Rewrite
from search.moves.structural import any_of, structural

_NEED_CONSTANTS = {"arange", "static_range", "constexpr", "static_assert", "zeros", "full", "reshape", "helper"}


@structural("roll", "turn a tl.static_range around a tl.dot into a loop that can be pipelined", weight=5, retune=True)
def ROLL(kernel: Kernel) -> Iterator[str]:
    unrolled = (loop for loop in kernel.loops if kernel.op(loop.call) == "static_range")
    attempts = (partial(_roll, kernel, loop) for loop in unrolled if kernel.calls("dot", within=loop.node))
    return any_of(attempts, "no tl.static_range holds a tl.dot")


def _roll(kernel: Kernel, loop: Loop) -> list[str]:
    flow = kernel.flow
    for read in kernel.reads(loop.counter):
        if loop.node.target in flow.reaching[read] and _needs_constant(kernel, read):
            raise NotApplicable(f"line {read.lineno} may need {loop.counter} at compile time")
    for node in kernel.nodes:
        inside = [flow.is_inside(write, loop.node) for write in flow.reaching.get(node, ())]
        if isinstance(node, ast.Name) and inside and all(inside) and not flow.is_inside(node, loop.node):
            raise NotApplicable(f"{node.id} is first set in the loop, and read after it")
    edit = Rewrite(kernel)
    edit.replace(loop.call.func, "range")
    return [edit.result()]


def _needs_constant(kernel: Kernel, read: ast.Name) -> bool:
    node: ast.AST = read
    while not isinstance(node, ast.stmt):
        parent = kernel.program.parent[node]
        if kernel.op(parent) in _NEED_CONSTANTS or node in (
            getattr(parent, field, None) for field in ("test", "slice")
        ):
            return True
        node = parent
    return isinstance(node, ast.AnnAssign)
