"""Make one loop of two nested ones, so that a matrix kernel's pipeline fills once and never drains.

    for tap in range(9):                   for step in range(9 * tl.cdiv(C, BC)):
        for c in range(0, C, BC):     ->       tap = step // tl.cdiv(C, BC)
            ...                                c = step % tl.cdiv(C, BC) * BC

Valid where both count up from 0, the inner one goes equally far each time, and the outer one only names values before
it. Where the loops do nothing but add up products, a second variant swaps their order, which a convolution's
overlapping reads prefer; a float sum then changes its order.
"""

from functools import partial

from search.ir.errors import NotApplicable
from search.ir.function import Loop
from search.ir.kernel import Kernel
from search.ir.legality import accumulation, is_invariant
from search.ir.operations import UNREPEATABLE
from search.moves.structural import labelled, structural
from search.rewrite.inductions import advanced, with_closed_forms
from search.rewrite.respell import Respell
from search.rewrite.rewrite import Rewrite


def _nests(kernel: Kernel) -> dict[str, Loop]:
    loops = {loop for loop in kernel.loops if loop.kind == "range" and kernel.values("dot", within=loop)}
    return labelled(kernel, (at for at in kernel.loops if at in loops and _inner(at) in loops))


def _inner(outer: Loop) -> Loop | None:
    """The last loop that is directly in it."""
    return next((loop for loop in reversed(outer.inner) if loop.parent is outer), None)


@structural(
    "collapse",
    "make one loop of two nested ones",
    targets=_nests,
    otherwise="no loop ends in another around a tl.dot",
    arguments={"swapped": (False, True)},
    weight=3,
)
def COLLAPSE(edit: Rewrite, outer: Loop, swapped: bool) -> None:
    kernel, inner = edit.kernel, _inner(outer)
    assert inner
    edit.require_own(outer, inner)
    if advanced(kernel, outer) or advanced(kernel, inner):
        closed = partial(with_closed_forms, labels=(kernel.label(outer), kernel.label(inner)))
        raise Respell(closed, f"the loops on line {outer.line} advance a pointer")
    _require_plain_nest(kernel, outer, inner)
    if swapped and not _only_adds_up(kernel, outer, inner):
        raise NotApplicable(f"the order of the steps of the loops on line {outer.line} matters")
    slow, fast = (inner, outer) if swapped else (outer, inner)
    step, spell = edit.text(edit.fresh("step")), partial(edit.spell, at=outer.node)
    trips = {
        at: at.bounds[1] if at.bounds[2].literal == 1 else at.bounds[1].then("cdiv", at.bounds[2])
        for at in (slow, fast)
    }
    counts = {slow: step // trips[fast], fast: step % trips[fast]}
    counters = [
        f"{edit.of(at.target)} = {spell(counts[at] if at.bounds[2].literal == 1 else counts[at] * at.bounds[2])}"
        for at in (slow, fast)
    ]
    settings = "".join(f", {edit.of(at)}" for at in inner.header.keywords if at.arg != "step")
    named = [edit.block(outer.node.body[:-1])] if outer.node.body[:-1] else []
    body = "\n".join([*counters, *named, *edit.comments_above(inner.node), edit.block(inner.node.body)])
    header = f"for {step.data} in {edit.of(inner.header.func)}({spell(trips[slow] * trips[fast])}{settings}):"
    edit.replace(outer.node, edit.nested(header, body))


def _require_plain_nest(kernel: Kernel, outer: Loop, inner: Loop) -> None:
    function, line = kernel.function, outer.line
    if inner.node is not outer.node.body[-1]:
        raise NotApplicable(f"line {outer.node.body[-1].lineno} must not run more often")
    if any(loop.bounds[0].literal != 0 or (loop.bounds[2].integer or 1) < 0 for loop in (outer, inner)):
        raise NotApplicable(f"the loops on line {line} do not count up from 0")
    if not all(is_invariant(kernel, bound, outer) for bound in inner.bounds):
        raise NotApplicable(f"the loop on line {line} changes a bound")
    if early := kernel.values(*UNREPEATABLE, within=(outer.span[0], inner.span[0])):
        raise NotApplicable(f"line {function.line(early[0])} must not run more often")
    # What the outer loop sets is set again on every step, so only what the inner one alone updates may carry over.
    passing = {(at.value, at.next) for at in kernel.carried(outer)}
    through = {(at.initial, at.result) for at in kernel.carried(inner)}
    for carried in (*kernel.carried(outer), *kernel.carried(inner)):
        is_outer = carried.value.data is outer
        is_plain = (
            (carried.value, carried.next) in through if is_outer else (carried.initial, carried.result) in passing
        )
        if not is_plain or (is_outer and len(set(kernel.users(carried.value)) - {carried.result}) > 1):
            raise NotApplicable(f"{carried.name} carries over between steps, or out of the loop")


def _only_adds_up(kernel: Kernel, outer: Loop, inner: Loop) -> bool:
    sums = (accumulation(kernel, carried) for carried in kernel.carried(inner))
    return all(at and at.combine == "add" for at in sums) and not kernel.function.has_effect(outer.span)
