"""Load once what a loop loads in every iteration.

    for row in ...:                     w = tl.load(w_ptr + cols)
        w = tl.load(w_ptr + cols)  ->   for row in ...:

Valid where the address and mask do not change in the loop, and the loop writes only through other arguments. The load
then happens even if the loop does not run. A tensor descriptor is hoisted the same way.
"""

import ast

from search.ir.errors import NotApplicable
from search.ir.function import Loop
from search.ir.legality import computed_in, is_invariant
from search.ir.value import Value
from search.moves.structural import structural
from search.rewrite.rewrite import Rewrite
from search.source.scopes import Binding


def hoist(edit: Rewrite) -> None:
    kernel, function, changed = edit.kernel, edit.kernel.function, False
    for loop in filter(kernel.can_edit, function.loops):
        own = (
            at for at in kernel.editable("load", "make_tensor_descriptor", within=loop) if function.region(at) is loop
        )
        if found := [value for value in own if is_invariant(kernel, value, loop)]:
            edit.require_own(loop, *found)
            _move_out(edit, loop, found)
            changed = True
    if not changed:
        raise NotApplicable("no loop loads the same thing in every iteration")
    edit.leaves_dead_code()
    edit.then(hoist)


HOIST = structural("hoist", "move loads that do not change out of a loop", weight=3)(hoist)


def _move_out(edit: Rewrite, loop: Loop, found: list[Value]) -> None:
    """Whole statements move where they can, so that they keep their names."""
    kernel, function, needed = edit.kernel, edit.kernel.function, set(computed_in(edit.kernel, found, loop))
    moved: dict[Binding, Value] = {}
    speller, left = edit.speller(loop.node), dict.fromkeys(found)
    speller.moved, speller.again = moved, needed
    for statement in loop.node.body:
        match statement:
            case ast.Assign([ast.Name() as target], source) if kernel.program.binding[target].writes == [target]:
                value, parts = function.value[source], kernel.values(within=function.span[statement])
                reads = (function.seen[at] for at in kernel.program.under(source) if at in function.seen)
                is_wanted = value in needed or any(part in left for part in parts)
                if (
                    is_wanted
                    and is_invariant(kernel, value, loop)
                    and all(speller.holds(at.binding, at.value) for at in reads)
                ):
                    edit.before(loop.node, edit.statement(statement))
                    edit.remove(statement)
                    held = function.variables.at(kernel.program.binding[target], function.span[statement][1])
                    moved[kernel.program.binding[target]] = held.value if held else value
                    left = {at: None for at in left if at not in parts}
    for value in left:
        name = edit.fresh("hoisted")
        edit.before(loop.node, f"{name} = {speller(value)}")
        speller.ready = {**speller.ready, value: name.__str__}
        for node in edit.nodes(value):
            if kernel.program.holds(loop.node, node):
                edit.replace(node, name)
