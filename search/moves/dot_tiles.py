"""Turn products and sums that make up a matrix product into `tl.dot`.

    acc += tl.sum(a[:, :, None] * b[None, :, :], 1)   ->   acc += tl.dot(a, b, input_precision="ieee")

    for k in range(K):                                     for k in range(0, K, BLOCK_K):
        acc += a[:, None] * b[None, :]                ->       acc += tl.dot(a_tile, b_tile, input_precision="ieee")

Valid where the sum is in float32. Both precisions are exact to float32's rounding; see `split_dot`.
"""

import ast
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from search.ir.errors import NotApplicable
from search.ir.function import Carried, Loop
from search.ir.kernel import Kernel
from search.ir.legality import accumulation
from search.ir.value import Value
from search.moves.move import Promise
from search.moves.structural import numbered, structural
from search.rewrite.copier import Copier
from search.rewrite.editor import bracket
from search.rewrite.inductions import advanced, with_closed_forms
from search.rewrite.respell import Respell
from search.rewrite.rewrite import Rewrite

_DEPTH = 16


@dataclass(frozen=True)
class _Products:
    """`total += column * row`, to be done for a tile of one loop's steps at a time. That may be any loop around it."""

    total: Carried
    column: Value
    row: Value
    along: Loop


def _targets(kernel: Kernel) -> dict[str, Value | _Products]:
    sums = [at for at in kernel.editable("sum") if at["input"].op == "mul" and at["input"].rank == 3]
    found: dict[str, Value | _Products] = {**numbered("sum", sums)}
    for loop in (at for at in kernel.loops if not at.inner and kernel.can_edit(at)):
        for total in kernel.carried(loop):
            if factors := _outer_product(total.next, total.value):
                around = (at for at in loop.outwards() if at in kernel.loops and isinstance(at, Loop))
                # A convolution's innermost loops are its kernel's few taps, and its outermost the channels.
                found |= {kernel.label(at): _Products(total, *factors, at) for at in reversed(list(around))}
    return found


def _outer_product(update: Value, total: Value) -> tuple[Value, Value] | None:
    """The column and the row in `total + column * row`."""
    term = update.beside(total) if update.op == "add" else None
    for column, row in term.pairs() if term and term.op == "mul" and term.rank == 2 else ():
        is_row = row.rank == 1 or (row.shape and row.rank == 2 and row.shape[0].literal == 1)
        if is_row and column.shape and column.rank == 2 and column.shape[1].literal == 1:
            return column, row
    return None


@structural(
    "dot_tiles",
    "make tl.dot of a multiply and a sum",
    targets=_targets,
    otherwise="no sum of products is a matrix product",
    arguments={"precision": ("bf16x6", "ieee")},
    weight=8,
    retune=True,
    promise=Promise(),
)
def DOT_TILES(edit: Rewrite, target: Value | _Products, precision: str) -> None:
    if isinstance(target, Value):
        _of_sum(edit, target, precision)
    else:
        _of_loop(edit, target, precision)


def _of_sum(edit: Rewrite, total: Value, precision: str) -> None:
    kernel, factors, axis = edit.kernel, total["input"].inputs, total.get("axis")
    is_spread = all(at.op == "expand" and at.inputs[0].rank == 2 for at in factors)
    if (
        not (is_spread and axis and set(total.names) == {"input", "axis"})
        or len({axis.literal, *(at.data[0] for at in factors)}) != 3
    ):
        raise NotApplicable(f"line {kernel.function.line(total)} does not sum along the one axis that two tiles share")
    if not all(kernel.rounds_to_float32(at) for at in kernel.users(total)) and not kernel.rounds_to_float32(total):
        raise NotApplicable(f"the sum on line {kernel.function.line(total)} is not known to be in float32")
    # The left operand is the one that lacks the result's columns.
    left, right = sorted(factors, key=lambda at: -at.data[0])
    float32 = kernel.table.make("import", data="triton.language.float32")
    a, b = (at.inputs[0] if at.dtype.is_float32 else at.inputs[0].then("cast", float32) for at in (left, right))
    a, b = a if right.data[0] < axis.literal else a.then("trans"), b if axis.literal < left.data[0] else b.then("trans")
    edit.substitute({total: a.then("dot", b, input_precision=kernel.table.constant(precision))})


def _of_loop(edit: Rewrite, products: _Products, precision: str) -> None:
    kernel, tl, loop, total = edit.kernel, edit.tl, products.along, products.total
    if advanced(kernel, loop):
        raise Respell(partial(with_closed_forms, labels=(kernel.label(loop),)), "the loop advances a pointer")
    varying = kernel.function.downstream([loop.counter])
    _require_only_adding(kernel, products, varying)
    edit.require_own(loop)
    update = kernel.function.statement(edit.nodes(total.next)[0])
    depth, steps, inside = map(edit.fresh, ("BLOCK_K", "steps", "is_step"))
    (start, stop), operands = (edit.spell(at, loop.node) for at in loop.bounds[:2]), []
    edit.replace(loop.header, f"range({start}, {stop}, {depth})")
    edit.before(
        loop.node.body[0], f"{steps} = {edit.of(loop.target)} + {tl}.arange(0, {depth})", f"{inside} = {steps} < {stop}"
    )
    for factor, spread in ((products.column, "[None, :]"), (products.row, "[:, None]")):
        copier = _Deepened(edit, update, varying, {loop.counter: steps + spread}, inside + spread)
        text, load = copier(factor), _load_behind(factor)
        is_padded = load in varying and load and ("other" not in load.names or load["other"].literal == 0)
        operands.append(
            f"{bracket(text if is_padded else f'{tl}.where({inside}{spread}, {text}, 0)')}.to({tl}.float32)"
        )
        edit.before(update, *copier.lines)
    edit.replace(update, f'{total.name} = {tl}.dot({", ".join(operands)}, {total.name}, input_precision="{precision}")')
    edit.add_parameter(depth, constexpr=True)
    for launch in edit.launches():
        launch.pass_value(depth, str(_DEPTH))
    edit.leaves_dead_code()


def _require_only_adding(kernel: Kernel, products: _Products, varying: Collection[Value]) -> None:
    function, loop, total = kernel.function, products.along, products.total
    nest = [at for at in total.value.data.outwards() if at is loop or loop in list(at.outwards())]
    totals = [own for at in nest if isinstance(at, Loop) for own in kernel.carried(at)]
    # Each loop around it hands the total to the one inside, and takes it back.
    is_handed = all(
        a.initial is b.value
        and b.next is a.result
        and set(kernel.users(a.result)) == {b.value}
        and set(kernel.users(b.value)) <= {a.value, b.result}
        for a, b in pairwise(totals)
    )
    conditions = [part for at in nest if at is not loop for part in (at.bounds if isinstance(at, Loop) else [at.test])]
    is_plain = not function.has_effect(loop.span) and not any(at in function.live for at in loop.leaks.values())
    is_even = (
        loop.bounds[2].literal == 1
        and function.region(total.next) is total.value.data
        and not any(at in varying for at in conditions)
    )
    if not (accumulation(kernel, total) and is_handed and is_plain and is_even and total.value.dtype.is_float32):
        raise NotApplicable(f"the loop on line {loop.line} does more than add outer products in float32, one at a time")


def _load_behind(tile: Value) -> Value | None:
    return _load_behind(tile.inputs[0]) if tile.op in ("cast", "expand") else tile if tile.op == "load" else None


class _Deepened(Copier):
    """One factor for a whole tile of the loop's steps."""

    def __init__(
        self, edit: Rewrite, at: ast.stmt, varying: Collection[Value], steps: dict[Value, str], inside: str
    ) -> None:
        super().__init__(edit, edit.kernel)
        self._rewrite, self._at, self._varying, self._steps, self._inside = edit, at, varying, steps, inside

    def special(self, value: Value) -> str:
        if value in self._varying:
            return self.load(value, self._inside) if value.op == "load" else self._steps.get(value, "")
        text, across = (
            self._rewrite.speller(self._at)(value),
            "[:, None]" if self._inside.endswith(":]") else "[None, :]",
        )
        return bracket(text) + across if value.rank == 1 else text
