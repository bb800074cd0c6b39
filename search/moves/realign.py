"""Give the middle of a row a loop of its own, which starts at an aligned address and needs no mask.

    for start in range(0, N, BLOCK):              for ... in range(0, N - middle, BLOCK):   # both ends, masked
        cols = start + tl.arange(0, BLOCK)   ->       ...
        x = tl.load(p + row * N + cols,           for ... in range(0, middle, BLOCK):
                    cols < N)                         x = tl.load(p + aligned + cols)

Where the width is odd, no row but the first is aligned, and every load takes one element instead of 16 bytes. Valid
where the order of the elements does not matter: their index only makes addresses and the tail mask, and tiles meet
only in sums, maxima and minima. The first tile stays as it was, since an online softmax needs a finite value there.
"""

import ast

from search.ir.errors import NotApplicable
from search.ir.function import Loop
from search.ir.index import Bound, is_scalar
from search.ir.kernel import Kernel
from search.ir.legality import is_invariant
from search.ir.operations import EFFECTS, ELEMENTWISE, JOINS, RANDOM
from search.ir.polynomial import Polynomial
from search.ir.value import Value, closure
from search.moves.structural import labelled, structural
from search.rewrite.editor import SUM, Editor
from search.rewrite.rewrite import Rewrite

# In elements, so that it is 16 bytes or more in every dtype.
_ALIGNMENT = 16
_REDUCTIONS = ("sum", "max", "min")
_UNORDERED = ELEMENTWISE - RANDOM | JOINS | {"load", "store", "arange", "full", *_REDUCTIONS}
_UNORDERED |= {"counter", "constant", "attribute", "tuple"}


@structural(
    "realign",
    "loop over the aligned middle of a row apart from its ends",
    targets=lambda kernel: labelled(kernel, filter(kernel.index.sweep, kernel.loops)),
    otherwise="no for loop steps through a row by a tile that the launch passes",
    retune=True,
)
def REALIGN(edit: Rewrite, loop: Loop) -> None:
    kernel, index, tails = edit.kernel, edit.kernel.index, edit.kernel.index.sweep(loop)
    _require_unordered(kernel, loop)
    tail = next(iter(tails.values()))
    if any(other.offset != Polynomial.of(loop.iteration) * tail.size for other in tails.values()):
        raise NotApplicable(f"the loop on line {loop.line} does not start at its row's first element")
    accesses = [access for access in kernel.values("load", "store", within=loop) if access["pointer"].shape]
    rows = {at: index.of(at["pointer"]) - tail.offset - Polynomial.of(tail.lane) for at in accesses}
    for access, row in rows.items():
        if not (is_scalar(row) and all(is_invariant(kernel, atom, loop) for atom in row.atoms)):
            raise NotApplicable(f"line {kernel.function.line(access)}: its elements are not neighbours in a row")
    _require_places_unused(kernel, loop, rows, tails)
    edit.require_own(loop, *rows, *tails)
    _split(edit, loop, rows, tails)


def _require_unordered(kernel: Kernel, loop: Loop) -> None:
    line = kernel.function.line
    if loop.inner or loop.kind != "range":
        raise NotApplicable(f"the loop on line {loop.line} may depend on the order of the elements")
    for value in (at for at in kernel.values(within=loop) if loop in at.loops or at.op in EFFECTS):
        if value.op not in _UNORDERED or "return_indices" in value.names:
            raise NotApplicable(f"line {line(value)} may depend on the order of the elements")
        if value.shape is None or value.rank > 1:
            raise NotApplicable(f"line {line(value)}: it is not a scalar or a vector")
    for store in kernel.values("store", within=loop):
        stored = closure(
            [store["value"]], lambda value: value.inputs if loop in value.loops and value.op != "load" else ()
        )
        if not store.shape or any(loop in at.loops and at.op in ("carried", *_REDUCTIONS) for at in stored):
            raise NotApplicable(f"line {line(store)}: what it stores depends on the tiles so far")


def _require_places_unused(
    kernel: Kernel, loop: Loop, rows: dict[Value, Polynomial], tails: dict[Value, Bound]
) -> None:
    """Other than in the addresses and the tail mask, which are written anew."""

    def parts(value: Value) -> list[Value]:
        return (
            []
            if value in tails or value.data == "dtype" or loop not in value.loops
            else list(value.inputs[value in rows :])
        )

    function = kernel.function
    roots = [*kernel.values("store", within=loop), *(at.value for at in loop.carried if at.result in function.live)]
    roots += [branch.test for branch in function.branches if loop in branch.outwards()]
    for value in closure(roots, parts):
        is_steady = loop not in value.loops
        is_advanced = value.op == "carried" and loop.iteration in kernel.index.of(value).atoms
        if value is loop.counter or is_advanced or (is_steady and value.shape and kernel.follows(value, "arange")):
            raise NotApplicable(f"the loop on line {loop.line} uses an element's place for more than its address")


def _split(edit: Rewrite, loop: Loop, rows: dict[Value, Polynomial], tails: dict[Value, Bound]) -> None:
    kernel, index, tl, tail = edit.kernel, edit.kernel.index, edit.tl, next(iter(tails.values()))
    place, aligned, lead, middle = map(edit.fresh, ("place", "aligned", "lead", "middle"))
    is_wide = any(access["pointer"].dtype.is_wide for access in rows)

    def spelt(value: Polynomial, at: ast.AST = loop.node, level: int = 0) -> str:
        return edit.spell(index.value(value, is_wide), at, level)

    def offset_of(row: Polynomial) -> Polynomial:
        """The part of a row's address that differs between programs."""
        return row.where(lambda product: not all(map(kernel.is_fixed, product)))

    def body(is_middle: bool, mask: str) -> str:
        copy = Editor(kernel.program, kernel.text)
        for access, row in rows.items():
            (call,), is_first = edit.nodes(access), offset_of(row) == offset
            start = spelt(row - offset if is_middle and is_first else row, kernel.function.statement(call))
            skipped = f" + {aligned if is_first else lead}" * is_middle
            copy.replace(kernel.function.operands[call]["pointer"], f"{start}{skipped} + {place}")
        for node in (node for test in tails for node in edit.nodes(test)):
            copy.replace(node, mask)
        return copy.block(loop.node.body)

    if not (offset := next(filter(None, map(offset_of, rows.values())), Polynomial())):
        raise NotApplicable(f"the loop on line {loop.line} reads the same row in every program")
    length, tile, counter = spelt(tail.limit, level=SUM), spelt(tail.size), edit.of(loop.target)
    # The body may use its variables for something else before it tests the length again.
    limit = edit.static(index.value(tail.limit), loop.node)
    placing = f"{place} = {counter} + {tl}.arange(0, {tile})"
    ends = f"{placing}\n{place} += {tl}.where({place} < {lead}, 0, {middle})\n{body(False, f'{place} < {limit}')}"
    settings = "".join(f", {edit.of(at)}" for at in loop.header.keywords if at.arg != "step")
    lines = [
        f"{aligned} = {tl}.cdiv({spelt(offset)} + {tile}, {_ALIGNMENT}) * {_ALIGNMENT}",
        f"{lead} = {tl}.cast({aligned} - {spelt(offset, level=SUM + 1)}, {tl}.int32)",
        f"{middle} = {tl}.maximum({length} - {lead}, 0) // {tile} * {tile}",
        edit.nested(f"for {counter} in range(0, {length} - {middle}, {tile}):", ends),
        edit.nested(
            f"for {counter} in {edit.of(loop.header.func)}(0, {middle}, {tile}{settings}):",
            f"{placing}\n{body(True, f'{tl}.full([{tile}], True, {tl}.int1)')}",
        ),
    ]
    edit.replace(loop.node, "\n".join(lines))
    edit.leaves_dead_code()
