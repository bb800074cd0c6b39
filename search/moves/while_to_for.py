"""Turn a counted `while` into a `for`, which Triton can pipeline and the other moves understand.

    i = 0
    while i < n:         ->   for i in range(0, n, BLOCK):
        ...                       ...
        i += BLOCK

Valid where the counter moves once, by a fixed step, after its last use, and is not read after the loop.
"""

import ast
from collections.abc import Iterator
from functools import partial

from search.analysis.errors import NotApplicable
from search.analysis.kernel import Kernel
from search.analysis.rewrite import Rewrite
from search.analysis.tidy import without_dead_code
from search.moves.structural import any_of, structural


@structural("while_to_for", "turn a counted while into a for", weight=6)
def WHILE_TO_FOR(kernel: Kernel) -> Iterator[str]:
    loops = [node for node in kernel.nodes if isinstance(node, ast.While)]
    return any_of((partial(_convert, kernel, loop) for loop in loops), "the kernel has no while loop")


def _convert(kernel: Kernel, loop: ast.While) -> list[str]:
    flow, refusal = kernel.flow, NotApplicable(f"the while on line {loop.lineno} is not a plain count")
    match loop.test:
        case ast.Compare(ast.Name() as counter, [ast.Lt()], [stop]) | ast.Compare(
            stop, [ast.Gt()], [ast.Name() as counter]
        ):
            writes = sorted(flow.reaching.get(counter, ()), key=lambda write: write.lineno)
        case _:
            raise refusal
    if len(writes) != 2 or not (start := kernel.program.assigned(writes[0])):
        raise refusal
    setup, update = map(flow.statement, writes)
    if not (step := flow.increment(writes[1])):
        raise refusal
    readers = [read for read in kernel.reads(counter.id) if not flow.reaching[read].isdisjoint(writes)]
    in_time = all(flow.is_inside(read, loop) and len(flow.reaching[read]) == 2 for read in readers)
    fixed = not any(flow.varies_in(part, loop) or kernel.calls("load", within=part) for part in (stop, step))
    if not (in_time and fixed and update in loop.body and setup in kernel.block_of(loop)) or loop.orelse:
        raise refusal
    edit = Rewrite(kernel)
    edit.remove(update)
    # Anything but a literal may have changed since the counter was set.
    first = edit.of(start) if isinstance(start, ast.Constant) else edit.fresh("first")
    if not isinstance(start, ast.Constant):
        edit.replace(writes[0], first)
    header = f"for {counter.id} in range({first}, {edit.of(stop)}, {edit.of(step)}):"
    edit.replace(loop, edit.nested(header, edit.block(loop.body)))
    return [without_dead_code(kernel.again(edit.result()))]
