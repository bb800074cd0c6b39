"""Read a transposed tensor where it lies, instead of copying it in every call.

    w_t = w.t().contiguous()   ->   w_t = w.t()

This saves a pass over the tensor, and TF32 products get the operand layout that the tensor cores need. Valid where the
copy is only loaded from, by kernels that take each of its strides and use them for nothing else.
"""

import ast
from collections.abc import Iterator
from functools import partial

from search.analysis.errors import NotApplicable
from search.analysis.index import Index
from search.analysis.kernel import Kernel
from search.analysis.pointers import pointers_from
from search.analysis.rewrite import Rewrite
from search.analysis.route import SIZES, Route
from search.moves.structural import any_of, structural
from search.source.program import passed

_TURNS = {"t", "T", "mT", "transpose", "permute"}


@structural("drop_copy", "read a transposed tensor in place, without `.contiguous()`", weight=6, retune=True)
def DROP_COPY(kernel: Kernel) -> Iterator[str]:
    attempts = []
    for call in kernel.program.calls:
        match call:
            case ast.Call(ast.Attribute(ast.Call(turn) | turn as view, "contiguous"), [], []):
                if isinstance(turn, ast.Attribute) and turn.attr in _TURNS:
                    attempts.append(partial(_dropped, kernel, call, view, turn.value))
    return any_of(attempts, "the host makes no contiguous copy of a transposed tensor")


def _dropped(kernel: Kernel, copy: ast.Call, view: ast.expr, original: ast.expr) -> Iterator[str]:
    route = Route(kernel, copy)
    if (readers := route.kernels()) and kernel is not next(iter(readers)):
        return
    if not readers or route.asked.keys() - SIZES != {"stride"}:
        raise NotApplicable(f"the host relies on the layout of the copy on line {copy.lineno}")
    axes = {node: axis for query in route.asked["stride"] for node, axis in _strides(kernel, query).items()}
    spent: set[ast.expr | None] = set()
    for reader, pointer in readers.items():
        for launch in (launch for launch in reader.launches if launch in route.launches):
            given = {name: passed(launch.call, reader.function, name) for name in reader.parameters}
            if ast.unparse(original) in (ast.unparse(value) for value in given.values() if value):
                raise NotApplicable(f"the launch on line {launch.call.lineno} also gets the original of the copy")
            _require_strided(reader, pointer, {name: axes[at] for name, at in given.items() if at in axes})
            spent.update(given.values())
    if not spent >= axes.keys():
        raise NotApplicable(f"the host relies on the strides of the copy on line {copy.lineno}")
    edit = Rewrite(kernel)
    edit.replace(copy, edit.of(view))
    yield edit.result()


def _strides(kernel: Kernel, query: ast.expr) -> dict[ast.expr | None, int]:
    """The expressions that stand for what `.stride` returns here, each with its axis."""
    program, call = kernel.program, kernel.program.parent[query]
    found: list[tuple[ast.AST, int | None]]
    match call, program.parent[call]:
        case ast.Call(args=[axis]), _:
            found = [(call, kernel.integer(axis))]
        case ast.Call(args=[]), ast.Assign([ast.Tuple(targets)]):
            found = [(target, axis) for axis, target in enumerate(targets)]
        case _:
            found = [(call, None)]
    strides: dict[ast.expr | None, int] = {}
    for node, number in found:
        names = [at for at in program.under(kernel.flow.statement(node)) if _is_written(at)]
        bindings = [program.binding[name] for name in names if node in (name, program.assigned(name))]
        if number is None or not isinstance(node, ast.expr) or any(len(at.writes) > 1 for at in bindings):
            raise NotApplicable(f"cannot follow the strides of line {query.lineno}")
        strides |= dict.fromkeys([read for at in bindings for read in at.reads] if bindings else [node], number)
    return strides


def _is_written(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def _require_strided(kernel: Kernel, pointer: str, axes: dict[str, int]) -> None:
    """`axes` has the parameters that get a stride."""
    pointers, index = pointers_from(kernel, pointer), Index(kernel)
    terms = [product for offset in pointers.offsets for product, _ in index.of(offset).terms]
    used = sorted({axes[atom] for product in terms for atom in product if atom in axes})
    if used != list(range(max(len(used), 2))) or any(sum(atom in axes for atom in product) != 1 for product in terms):
        raise NotApplicable(f"{kernel.name} does not address {pointer} by its strides alone")
    others = [at.pointer for at in kernel.accesses if at not in pointers.loads] + [at.mask for at in kernel.accesses]
    strides = {kernel.parameters[name] for name in axes}
    if strides & kernel.flow.feeding(filter(None, others)):
        raise NotApplicable(f"{kernel.name} uses the strides of {pointer} for more than its addresses")
