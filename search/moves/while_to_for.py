"""Turn a counted `while` into a `for`, which Triton can pipeline and the other moves understand.

    i = 0
    while i < n:         ->   for i in range(0, n, BLOCK):
        ...                       ...
        i += BLOCK

Valid where the counter moves once, by a fixed step, after its last use, and is not read after the loop. One that
counts down to 0 stays in the body as it is.
"""

import ast

from search.ir.errors import NotApplicable
from search.ir.function import Loop
from search.ir.kernel import Kernel
from search.ir.legality import is_invariant
from search.ir.value import Value
from search.moves.move import Promise
from search.moves.structural import labelled, structural
from search.rewrite.rewrite import Rewrite


def _whiles(kernel: Kernel) -> dict[str, Loop]:
    return labelled(kernel, (loop for loop in kernel.function.loops if loop.kind == "while"))


@structural(
    "while_to_for",
    "turn a counted while into a for",
    targets=_whiles,
    otherwise="the kernel has no while loop",
    weight=6,
    promise=Promise(),
)
def WHILE_TO_FOR(edit: Rewrite, loop: Loop) -> None:
    kernel, program, test = edit.kernel, edit.kernel.program, loop.test
    for left in loop.carried:
        if test and test.op == "lt" and test.inputs[0].literal == 0 and test.inputs[1] is left.value and left.decrement:
            return _count_down(edit, loop, left.name, left.decrement)
    counter = next((at for at in loop.carried if test and test.op in ("lt", "le") and at.value is test.inputs[0]), None)
    is_counted = (
        counter and counter.result not in kernel.function.live and kernel.users(counter.next) == [counter.value]
    )
    if not (
        test
        and counter
        and counter.step
        and is_counted
        and all(is_invariant(kernel, at, loop) for at in (test.inputs[1], counter.step))
    ):
        raise NotApplicable(f"the while on line {loop.line} is not a plain count")
    edit.require_own(loop)
    writes = [at for at in program.scopes[kernel.node].bindings[counter.name].writes if program.holds(loop.node, at)]
    if len(writes) > 1 or isinstance(program.parent[writes[0]], ast.Tuple):
        raise NotApplicable(f"the while on line {loop.line} is not a plain count")
    start = counter.initial.inputs[0] if counter.initial.op == "named" else counter.initial
    speller = edit.speller(loop.node)
    bounds = ", ".join(map(speller, (start, test.inputs[1] + 1 if test.op == "le" else test.inputs[1], counter.step)))
    edit.remove(kernel.function.statement(writes[0]))
    edit.replace(
        loop.node, edit.nested(f"for {counter.name} in range({bounds}):", edit.block(loop.node.body) or "pass")
    )
    edit.leaves_dead_code()


def _count_down(edit: Rewrite, loop: Loop, name: str, step: Value) -> None:
    if not is_invariant(edit.kernel, step, loop):
        raise NotApplicable(f"the while on line {loop.line} is not a plain count")
    edit.require_own(loop)
    header = f"for {edit.fresh('done')} in range(0, {name}, {edit.speller(loop.node)(step)}):"
    edit.replace(loop.node, edit.nested(header, edit.block(loop.node.body)))
