"""Load once what a loop loads in every iteration.

    for row in ...:                     w = tl.load(w_ptr + cols)
        w = tl.load(w_ptr + cols)  ->   for row in ...:

Valid where the address and mask do not change in the loop, and the loop writes only through other arguments. The load
then happens even if the loop does not run. A tensor descriptor is hoisted the same way.
"""

import ast
from collections.abc import Iterator

from search.analysis.errors import NotApplicable
from search.analysis.host import Host
from search.analysis.index import Index
from search.analysis.kernel import Kernel
from search.analysis.operations import WRITES
from search.analysis.rewrite import Rewrite
from search.moves.structural import structural


@structural("hoist", "move loads that do not change out of a loop", weight=3)
def HOIST(kernel: Kernel) -> Iterator[str]:
    if (source := hoisted(kernel, "load", "make_tensor_descriptor")) == kernel.text.source:
        raise NotApplicable("no loop loads the same thing in every iteration")
    yield source


def hoisted(kernel: Kernel, *operations: str) -> str:
    flow = kernel.flow
    for call in kernel.calls(*operations):
        statement = flow.statement(call)
        loop = kernel.program.parent[statement]
        if not isinstance(loop, ast.For | ast.While) or hasattr(statement, "body") or flow.varies_in(call, loop):
            continue
        fed = [
            node
            for node in flow.feeds(call, types=True)
            if node in kernel.program.parent and flow.is_inside(node, loop)
        ]
        needed = [s for s in loop.body if s is not statement and any(flow.is_inside(node, s) for node in fed)]
        loads = [load for load in kernel.calls("load") if load in fed]
        if not all(_can_move(kernel, s, loop) for s in needed) or any(
            _may_change(kernel, load, loop) for load in loads
        ):
            continue
        edit = Rewrite(kernel)
        if _can_move(kernel, statement, loop) and kernel.calls("load", within=statement) in ([], [call]):
            needed.append(statement)
        for moved in needed:
            edit.before(loop, edit.statement(moved))
            edit.remove(moved)
        if statement not in needed:
            name = edit.fresh("hoisted")
            edit.before(loop, f"{name} = {edit.of(call)}")
            edit.replace(call, name)
        return hoisted(kernel.again(edit.result()), *operations)
    return kernel.text.source


def _can_move(kernel: Kernel, statement: ast.stmt, loop: ast.For | ast.While) -> bool:
    if not (isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name)):
        return False
    flow = kernel.flow
    steady = not any(flow.varies_in(node, loop) for node in ast.walk(statement.value) if node in flow.reaching)
    return steady and flow.writes[target.id] == [target] and not kernel.has_effect(statement)


def _may_change(kernel: Kernel, load: ast.Call, loop: ast.AST) -> bool:
    if kernel.is_set(load, "volatile") or kernel.calls("helper", "atomic_cas", within=loop):
        return True
    return any(_tensors(kernel, load) & _tensors(kernel, write) for write in kernel.calls(*WRITES, within=loop))


def _tensors(kernel: Kernel, access: ast.Call) -> set[str]:
    """The parameters that an access may point into, and what the launches pass for them."""
    pointer = kernel.operands(access)[0]
    names = Index(kernel).of(pointer).where(lambda product: len(product) == 1).atoms & kernel.parameters.keys()
    names = names or {node.arg for node in kernel.flow.feeds(pointer) if isinstance(node, ast.arg)}
    given = [Host(kernel, launch).given(name) for launch in kernel.launches for name in names]
    return names | {f"host's {ast.unparse(value)}" for value in given if value}
