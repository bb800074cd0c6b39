"""Scale a product's scores after their maximum is taken, so that each is scaled and shifted by one fused multiply-add.

    s = tl.dot(q, k) * scale           s = tl.dot(q, k)
    m = tl.max(s, 1)             ->    m = tl.max(s, 1) * scale
    p = tl.exp(s - m[:, None])         p = tl.exp(s * scale - m[:, None])

Valid for a scale above zero, which keeps the order of the scores and any masking by infinities. The host guards the
arguments that it is made of.
"""

import ast
from collections.abc import Iterator
from functools import partial

from search.analysis.editor import PRODUCT, SUM
from search.analysis.errors import NotApplicable
from search.analysis.flow import Write
from search.analysis.host import hosts
from search.analysis.kernel import Kernel
from search.analysis.rewrite import Rewrite
from search.moves.structural import any_of, structural

_SHIFTS = {ast.Add: "+", ast.Sub: "-"}


@structural("late_scale", "scale a tl.dot's result after its maximum is taken", weight=3)
def LATE_SCALE(kernel: Kernel) -> Iterator[str]:
    attempts = (partial(_delay, kernel, *scaling) for scaling in _scalings(kernel))
    return any_of(attempts, "no variable holds a tl.dot's result times a scalar")


def _scalings(kernel: Kernel) -> Iterator[tuple[ast.Name, ast.expr, ast.expr]]:
    """The variable, the tile and the scale."""
    for node in kernel.nodes:
        match node:
            case ast.Assign([ast.Name() as target], value) if factors := kernel.scaled(value):
                tile, scale = factors
            case ast.AugAssign(ast.Name() as target, ast.Mult(), scale) if kernel.shape(scale) == ():
                tile = target
            case _:
                continue
        if kernel.fed_by(tile, "dot"):
            yield target, tile, scale


def _delay(kernel: Kernel, first: ast.Name, tile: ast.expr, scale: ast.expr) -> list[str]:
    edit, readers, scaling = Rewrite(kernel), _readers(kernel, first), kernel.flow.statement(first)
    maxima = {read: call for read in readers if (call := _maximum_of(kernel, read))}
    if not maxima:
        raise NotApplicable(f"{first.id} reaches no tl.max through masking by infinities alone")
    arguments = _positive_if(kernel, scale)
    factor = edit.of(scale)
    if not isinstance(scale, ast.Name) or len(kernel.flow.writes.get(scale.id, ())) > 1:
        factor = edit.fresh(f"{first.id}_scale")
        edit.before(scaling, f"{factor} = {edit.of(scale)}")
    edit.replace(scaling, "" if ast.unparse(tile) == first.id else f"{first.id} = {edit.of(tile)}")
    for read in sorted(readers, key=lambda read: isinstance(read.ctx, ast.Store)):
        match kernel.program.parent[read]:
            case ast.AugAssign(target, op, value) as update if target is read:
                if type(op) not in _SHIFTS:
                    raise NotApplicable(f"line {read.lineno} changes {read.id} in place")
                edit.replace(update, f"{read.id} = {read.id} * {factor} {_SHIFTS[type(op)]} {edit.of(value, SUM + 1)}")
            case _:
                node = maxima.get(read, read)
                edit.replace(node, f"{edit.of(node, PRODUCT)} * {factor}")
    if arguments:
        test = " and ".join(f"{name} > 0" for name in arguments)
        edit.guard(hosts(kernel), lambda host: edit.on_host(host, test), lambda host: [])
    return [edit.result()]


def _target(kernel: Kernel, value: ast.AST) -> ast.Name | None:
    match kernel.program.parent[value]:
        case ast.Assign([ast.Name() as target]):
            return target
    return None


def _readers(kernel: Kernel, first: ast.Name) -> list[ast.Name]:
    """The reads that need the scale, of this variable and of its masked copies."""
    reads = [node for node in kernel.nodes if isinstance(node, ast.Name) and node in kernel.flow.reaching]
    unscaled: set[Write] = {first}
    while True:
        found = [read for read in reads if kernel.flow.reaching[read] & unscaled]
        copies = {read: copy for read in found if (copy := _masked_copy(kernel, read))}
        if unscaled.issuperset(copies.values()):
            break
        unscaled.update(copies.values())
    if mixed := next((read for read in found if not kernel.flow.reaching[read] <= unscaled), None):
        raise NotApplicable(f"on line {mixed.lineno}, {mixed.id} is not always the scaled product")
    return [read for read in found if read not in copies]


def _masked_copy(kernel: Kernel, read: ast.Name) -> ast.Name | None:
    """`y`, for the `x` in `y = tl.where(mask, x, -inf)` or `y = x + tl.where(mask, 0, -inf)`."""
    match parent := kernel.program.parent[read]:
        case ast.Call(args=[_, *choices]) if read in choices and _unmasked(kernel, parent) is read:
            return _target(kernel, parent)
        case ast.BinOp(own, ast.Add(), bias) | ast.AugAssign(own, ast.Add(), bias) if own is read:
            kept = _unmasked(kernel, kernel.flow.resolve(bias))
            if isinstance(kept, ast.Constant) and kept.value == 0:
                return read if isinstance(parent, ast.AugAssign) else _target(kernel, parent)
    return None


def _unmasked(kernel: Kernel, node: ast.AST) -> ast.expr | None:
    """The choice of a `tl.where` that is not minus infinity, if the other one is."""
    choices = node.args[1:] if isinstance(node, ast.Call) and kernel.op(node) == "where" else []
    kept = [at for at in choices if ast.unparse(kernel.flow.resolve(at)) not in ("-float('inf')", "float('-inf')")]
    return kept[0] if len(choices) == 2 and len(kept) == 1 else None


def _maximum_of(kernel: Kernel, read: ast.Name) -> ast.Call | None:
    plain = (call for call in kernel.calls("max") if not kernel.is_set(call, "return_indices"))
    return next((call for call in plain if kernel.operand(call, "input") is read), None)


def _positive_if(kernel: Kernel, node: ast.expr) -> list[str]:
    """The parameters that must be above zero for this scalar to be."""
    if name := kernel.parameter(node):
        return [name]
    match node := kernel.flow.resolve(node):
        case ast.Constant(value=int(value) | float(value)) if value > 0:
            return []
        case ast.BinOp(left, ast.Mult() | ast.Div(), right):
            return _positive_if(kernel, left) + _positive_if(kernel, right)
        case ast.BinOp(base, ast.Pow()):
            return _positive_if(kernel, base)
        case ast.Call(args=[operand]) if kernel.op(node) in ("sqrt", "rsqrt", "float", "constexpr"):
            return _positive_if(kernel, operand)
        case ast.Name() if node not in kernel.flow.reaching and node not in (values := [*kernel.program.values(node)]):
            return [name for value in values for name in _positive_if(kernel, value)]
    raise NotApplicable(f"the host cannot tell that {ast.unparse(node)} is above zero")
