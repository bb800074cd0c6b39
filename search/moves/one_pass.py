"""Find a row's maximum or mean in the same pass as the sum that needs it.

    for ...: top = max(top, x)                 for ...:
    for ...: total += exp(x - top)        ->       before, top = top, max(top, x)
                                                   total = total * exp(before - top) + exp(x - top)

The sum is kept right for the statistic so far. For a variance that is Chan's update, which adds the squared shift of
the mean for each earlier element. Valid for two neighbouring loops over one range that only read and reduce.
"""

import ast
from functools import partial
from itertools import pairwise

from search.ir.errors import NotApplicable
from search.ir.function import Loop
from search.ir.index import Bound
from search.ir.kernel import Kernel
from search.ir.legality import Accumulation, accumulation
from search.ir.online import LOWEST, is_advanced, powers
from search.ir.polynomial import Polynomial
from search.ir.value import Value, rebuilt
from search.moves.move import Promise
from search.moves.structural import structural
from search.rewrite.editor import PRODUCT, Editor
from search.rewrite.printing import spread
from search.rewrite.rewrite import Rewrite

_STEPS = {"maximum": ("max", "cast"), "add": ("sum", "cast", "truediv")}


def _neighbours(kernel: Kernel) -> dict[str, tuple[Loop, Loop]]:
    outer = [at for at in kernel.loops if kernel.can_edit(at) and not at.around]
    return {kernel.label(a): (a, b) for a, b in pairwise(outer) if a.bounds == b.bounds and a.parent is b.parent}


@structural(
    "one_pass",
    "find a row's maximum or mean in the same pass as its sum",
    targets=_neighbours,
    otherwise="no two neighbouring loops run over the same range",
    weight=5,
    retune=True,
    promise=Promise(),
)
def ONE_PASS(edit: Rewrite, loops: tuple[Loop, Loop]) -> None:
    (first, second), kernel, tl = loops, edit.kernel, edit.tl
    edit.require_own(first, second)
    (source, *others), totals = _accumulations(kernel, first), _accumulations(kernel, second)
    if others or source.combine not in _STEPS or kernel.function.has_effect((first.span[0], second.span[1])):
        raise NotApplicable(f"the loop on line {first.line} finds more than one maximum or sum, or the two store")
    statistic = _statistic(kernel, source, second)
    name, running, before = (
        edit.speller(second.node).at_hand(statistic),
        edit.fresh(f"{source.total.name}_so_far"),
        edit.fresh("before"),
    )
    _require_apart(kernel, first, second, source.total.name, name)
    changes = {source.total.result: edit.text(running)}
    if source.combine == "add":
        bound = _sweep(kernel, second, statistic)
        seen, size, limit = (kernel.index.value(at) for at in (bound.offset, bound.size, bound.limit))
        changes[statistic.inputs[1]] = (seen + size).then("minimum", limit)
        updates = [_recentred(edit, source, at, statistic, f"{before} - {name}", bound) for at in totals]
    else:
        updates = [_rescaled(edit, at, statistic, f"{before} - {name}") for at in totals]
    now = edit.spell(_unnamed(edit, statistic, changes), second.node.body[0])
    if source.combine == "maximum":
        edit.before(second.node, f"{name} = {tl}.maximum({name}, {LOWEST!r})")
        now = f"{tl}.maximum({before}, {now})"
    copy = Editor(kernel.program, kernel.text)
    renames = {source.total.name: running, edit.of(first.target): edit.of(second.target)}
    for node in (at for statement in first.node.body for at in kernel.program.under(statement)):
        if isinstance(node, ast.Name) and node.id in renames:
            copy.replace(node, renames[node.id])
    edit.replace(first.node, f"{running} = {source.total.name}")
    edit.before(
        second.node.body[0],
        copy.block(first.node.body),
        f"{before} = {name}",
        f"{name} = {now}",
        *filter(None, updates),
    )


def _accumulations(kernel: Kernel, loop: Loop) -> list[Accumulation]:
    found = [accumulation(kernel, at) for at in kernel.carried(loop) if not is_advanced(kernel, at)]
    if not (found and all(found)) or any(at in kernel.function.live for at in loop.leaks.values()):
        raise NotApplicable(f"the loop on line {loop.line} does more than reduce")
    return list(filter(None, found))


def _statistic(kernel: Kernel, source: Accumulation, second: Loop) -> Value:
    """What the second loop takes from the first. Nothing else may need that before the second has ended."""
    value, first = source.total.result, kernel.function.first
    while True:
        users = [at for at in kernel.users(value) if first.get(at, -1) < second.span[0]]
        if not users and value.dtype.is_float32:
            return value
        if (
            len(kernel.users(value)) > 1
            or not users
            or users[0].op not in _STEPS[source.combine]
            or users[0].inputs[0] is not value
        ):
            raise NotApplicable(f"line {second.line} does not take one float32 maximum or mean from the loop before")
        value = users[0]


def _require_apart(kernel: Kernel, first: Loop, second: Loop, total: str, statistic: str) -> None:
    """The first loop's body will run among the second's variables."""
    block = kernel.function.block_of(first.node)
    passed = block[block.index(first.node) + 1 : block.index(second.node)]

    def names(statements: list[ast.stmt], kind: type) -> set[str]:
        return {
            at.id
            for line in statements
            for at in ast.walk(line)
            if isinstance(at, ast.Name) and isinstance(at.ctx, kind)
        }

    own = names(first.node.body, ast.expr_context) - {total}
    carried = {at.name for at in kernel.carried(first)} - {total}
    theirs = names(passed, ast.Store) | {at.name for at in kernel.carried(second)}
    is_reset = statistic in names(second.node.body, ast.Store) or carried & names(
        [*passed, second.node], ast.expr_context
    )
    if not statistic or is_reset or own & theirs:
        raise NotApplicable(f"the loops on lines {first.line} and {second.line} use one name for two things")


def _unnamed(edit: Rewrite, statistic: Value, changes: dict[Value, Value]) -> Value:
    steps = {op for ops in _STEPS.values() for op in ops}
    return rebuilt(statistic, changes, lambda at: at.op in steps and at not in changes)


def _spread_for(kernel: Kernel, total: Accumulation, statistic: Value) -> str:
    """The index that lays the statistic along the total's rows."""
    if statistic.rank in (0, total.total.value.rank):
        return ""
    laid = [at for at in kernel.users(statistic) if at.op == "expand" and at.rank == total.total.value.rank]
    if len(laid) != 1:
        raise NotApplicable(f"{total.total.name} does not have the rows of the statistic that it needs")
    return spread(laid[0])


def _rescaled(edit: Rewrite, total: Accumulation, maximum: Value, shift: str) -> str:
    kernel, name = edit.kernel, total.total.name
    if total.term not in kernel.function.downstream([maximum]):
        return ""
    if not (total.combine == "add" and _starts_at_zero(total) and (power := powers(kernel, total.term, maximum))):
        raise NotApplicable(f"{name} is no sum of exponentials less the maximum")
    return f"{name} = {name} * {edit.tl}.{power}({shift}){_spread_for(kernel, total, maximum)}"


def _starts_at_zero(total: Accumulation) -> bool:
    initial = total.total.initial.plain
    return bool((initial["value"] if initial.op == "full" else initial).literal == 0)


def _sweep(kernel: Kernel, loop: Loop, mean: Value) -> Bound:
    bounds = list(kernel.index.sweep(loop).values())
    count = mean.inputs[1] if mean.op == "truediv" else None
    count = count.inputs[0] if count and count.op == "cast" else count
    if not (bounds and count and kernel.index.of(count) == bounds[0].limit):
        raise NotApplicable(f"the loop on line {loop.line} does not go through the row that the mean is of")
    return bounds[0]


def _recentred(edit: Rewrite, source: Accumulation, total: Accumulation, mean: Value, shift: str, bound: Bound) -> str:
    kernel, name, at = edit.kernel, total.total.name, total.total.value.data.node.body[0]
    square = _bare(kernel, total.term)
    difference = (
        _bare(kernel, square.inputs[0]) if square.op == "mul" and square.inputs[0] is square.inputs[1] else square
    )
    is_centred = difference is not square and difference.op == "sub" and _bare(kernel, difference.inputs[1]) is mean
    is_summed = total.term.op == "sum" or all(user.op == "sum" for user in kernel.users(total.total.result))
    if not (
        total.combine == "add"
        and is_centred
        and is_summed
        and _starts_at_zero(source)
        and _is_same(kernel, source.term, difference.inputs[0])
    ):
        raise NotApplicable(f"{name} is no sum of squared differences from the mean")
    seen, size = (edit.spell(kernel.index.value(part), at, PRODUCT + 1) for part in (bound.offset, bound.size))
    # Each lane of a sum that is kept by lanes takes its share.
    squared = f"({shift}){_spread_for(kernel, total, mean)}"
    return f"{name} += {squared} * {squared} * {seen}" + f" / {size}" * (total.term.op != "sum")


def _bare(kernel: Kernel, value: Value) -> Value:
    """Without sums, casts, axes of 1, and zeros past the row's end."""
    if value.op in ("sum", "cast", "expand") and not (value.op == "cast" and not value.dtype.is_float32):
        return _bare(kernel, value.inputs[0])
    is_padding = value.op == "where" and value.inputs[2].literal == 0 and _is_within(kernel, value.inputs[0])
    return _bare(kernel, value.inputs[1]) if is_padding else value


def _is_within(kernel: Kernel, mask: Value) -> bool:
    """Whether it only cuts off the end of the row that a loop goes through, and rows past the last."""
    bounds = [kernel.index.bound(at) for at in kernel.index.conditions(mask) or [Polynomial()]]
    ends = {(at.offset, at.limit) for loop in kernel.loops for at in kernel.index.sweep(loop).values()}
    return all(
        at and ((at.offset, at.limit) in ends or (at.offset and not any(part.loops for part in at.offset.atoms)))
        for at in bounds
    )


def _is_same(kernel: Kernel, first: Value, second: Value) -> bool:
    """Whether the two loops compute one thing, iteration for iteration."""
    first, second = _bare(kernel, first), _bare(kernel, second)
    if first.op == second.op == "load":
        return _address(kernel, first) == _address(kernel, second)
    if (
        first is second
        or not first.inputs
        or (first.op, first.data, first.names) != (second.op, second.data, second.names)
    ):
        return first is second
    orders = second.pairs() if len(second.inputs) == 2 else [second.inputs]
    return any(all(map(partial(_is_same, kernel), first.inputs, order)) for order in orders)


def _address(kernel: Kernel, load: Value) -> Polynomial:
    step = Polynomial.of(kernel.table.text("iteration"))
    return kernel.index.of(load["pointer"]).substituted(lambda at: step if at.op == "iteration" else Polynomial.of(at))
