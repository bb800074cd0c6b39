"""Make one loop of two nested ones, so that a matrix kernel's pipeline fills once and never drains.

    for tap in range(9):                   for step in range(9 * tl.cdiv(C, BC)):
        for c in range(0, C, BC):     ->       tap = step // tl.cdiv(C, BC)
            ...                                c = step % tl.cdiv(C, BC) * BC

Valid where both count up from 0, the inner one goes equally far each time, and the outer one only names values before
it. Where the loops do nothing but add up products, a second variant swaps their order, which a convolution's
overlapping reads prefer; a float sum then changes its order.
"""

import ast
from collections.abc import Iterator
from functools import partial

from search.analysis.editor import PRODUCT, bracket
from search.analysis.errors import NotApplicable
from search.analysis.flow import Write
from search.analysis.kernel import Kernel, Loop
from search.analysis.rewrite import Rewrite
from search.moves.structural import any_of, structural


@structural("collapse", "make one loop of two nested ones", weight=3)
def COLLAPSE(kernel: Kernel) -> Iterator[str]:
    loops = [loop for loop in kernel.loops if kernel.op(loop.call) == "range" and kernel.calls("dot", within=loop.node)]
    nests = [(outer, inner) for outer in loops for inner in loops if inner.node is outer.node.body[-1]]
    return any_of((partial(_collapse, kernel, *nest) for nest in nests), "no loop ends in another around a tl.dot")


def _collapse(kernel: Kernel, outer: Loop, inner: Loop) -> Iterator[str]:
    _require_plain_nest(kernel, outer, inner)
    for slow, fast in [(outer, inner), (inner, outer)][: 1 + _only_adds_up(kernel, outer)]:
        edit = Rewrite(kernel)
        step, trips = edit.fresh("step"), _trips(edit, fast)
        settings = "".join(f", {k.arg}={edit.of(k.value)}" for k in inner.call.keywords if k.arg != "step")
        counters = [
            f"{loop.counter} = {step} {operator} {trips}" + f" * {edit.of(loop.step, PRODUCT + 1)}" * _strides(loop)
            for loop, operator in ((slow, "//"), (fast, "%"))
        ]
        named = [edit.block(outer.node.body[:-1])] if outer.node.body[:-1] else []
        body = "\n".join([*counters, *named, *edit.comments_above(inner.node), edit.block(inner.node.body)])
        header = f"for {step} in {edit.of(inner.call.func)}({_trips(edit, slow)} * {trips}{settings}):"
        edit.replace(outer.node, edit.nested(header, body))
        yield edit.result()


def _require_plain_nest(kernel: Kernel, outer: Loop, inner: Loop) -> None:
    flow, line = kernel.flow, outer.node.lineno
    if any(kernel.integer(loop.start) != 0 or (kernel.integer(loop.step) or 1) < 0 for loop in (outer, inner)):
        raise NotApplicable(f"the loops on line {line} do not count up from 0")
    bounds = [node for loop in (outer, inner) for part in (loop.stop, loop.step) for node in ast.walk(part)]
    written = {node.id for node in _writes(kernel, outer.node)}
    if any(getattr(node, "id", "") in written or kernel.op(node) in ("load", "helper") for node in bounds):
        raise NotApplicable(f"the loop on line {line} changes a bound")
    for statement in outer.node.body[:-1]:
        is_pure = not (kernel.has_effect(statement) or kernel.calls("load", "descriptor_load", within=statement))
        if not (isinstance(statement, ast.Assign) and is_pure):
            raise NotApplicable(f"line {statement.lineno} must not run more often")
    # These are set again on every step, so nothing may carry over in them, into the next step or out of the loop.
    for write in [*_writes(kernel, *outer.node.body[:-1]), outer.node.target, inner.node.target]:
        assert isinstance(write, ast.Name)
        is_alone = sum(other.id == write.id for other in _writes(kernel, outer.node)) == 1
        reads = [read for read in kernel.reads(write.id) if write in flow.reaching[read]]
        if not (is_alone and all(flow.write(read) is write and flow.is_inside(read, outer.node) for read in reads)):
            raise NotApplicable(f"{write.id} carries over between steps, or out of the loop")


def _only_adds_up(kernel: Kernel, outer: Loop) -> bool:
    """Whether all that carries over is `acc += ...` or `acc = tl.dot(a, b, acc)`, and nothing is written to memory."""
    flow, inside = kernel.flow, set[Write](_writes(kernel, outer.node))
    for read, writes in flow.reaching.items():
        if len(writes) < 2 or writes.isdisjoint(inside):
            continue
        match flow.statement(min(writes & inside, key=lambda write: write.lineno)):
            case ast.AugAssign(total, ast.Add()):
                pass
            case ast.Assign(_, ast.Call() as call) if kernel.op(call) == "dot" and (own := kernel.operand(call, "acc")):
                total = own  # type: ignore[assignment]
            case _:
                return False
        is_sum = len(writes & inside) == 1 and not (writes & inside).isdisjoint(flow.reaching.get(total, ()))
        if not is_sum or (read is not total and flow.is_inside(read, outer.node)):
            return False
    return not kernel.has_effect(outer.node)


def _writes(kernel: Kernel, *statements: ast.stmt) -> list[ast.Name]:
    nodes = (node for statement in statements for node in kernel.program.under(statement))
    return [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _strides(loop: Loop) -> bool:
    return not (isinstance(loop.step, ast.Constant) and loop.step.value == 1)


def _trips(edit: Rewrite, loop: Loop) -> str:
    if _strides(loop):
        return f"{edit.tl}.cdiv({edit.of(loop.stop)}, {edit.of(loop.step)})"
    return bracket(edit.of(loop.stop), PRODUCT + 1)
