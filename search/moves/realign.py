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
from collections.abc import Iterator
from functools import partial

from search.analysis.editor import SUM, Editor, bracket
from search.analysis.errors import NotApplicable
from search.analysis.index import Index, is_spellable
from search.analysis.kernel import Kernel, Loop
from search.analysis.operations import ELEMENTWISE
from search.analysis.polynomial import Polynomial
from search.analysis.rewrite import Rewrite
from search.analysis.sweep import sweep
from search.analysis.tidy import without_dead_code
from search.moves.structural import any_of, structural

# In elements, so that it is 16 bytes or more in every dtype.
_ALIGNMENT = 16
_UNORDERED = ELEMENTWISE - {"rand", "randn", "randint"} | {
    "load",
    "store",
    "arange",
    "zeros",
    "full",
    "sum",
    "max",
    "min",
}


@structural("realign", "loop over the aligned middle of a row apart from its ends", retune=True)
def REALIGN(kernel: Kernel) -> Iterator[str]:
    attempts = (partial(_realign, kernel, loop) for loop in kernel.loops if sweep(kernel, loop))
    return any_of(attempts, "no for loop steps through a row by a tile that the launch passes")


def _realign(kernel: Kernel, loop: Loop) -> list[str]:
    _require_unordered(kernel, loop)
    split = _Split(kernel, loop)
    after = kernel.again(without_dead_code(kernel.again(split.rewrite())))
    ends = next(other.node for other in after.loops if other.counter == split.counter)
    for name in (node for node in after.program.under(ends) if isinstance(node, ast.Name)):
        earlier = [write for write in after.flow.reaching.get(name, ()) if not after.flow.is_inside(write, ends)]
        has_lanes = any(after.fed_by(value, "arange") for write in earlier for value in after.flow.inputs(write))
        if name.id == loop.counter or (has_lanes and after.shape(name)) or len(after.calls("arange", within=ends)) > 1:
            raise NotApplicable(
                f"the loop on line {loop.node.lineno} uses an element's place for more than its address"
            )
    return [after.text.source]


def _require_unordered(kernel: Kernel, loop: Loop) -> None:
    for node in kernel.program.under(loop.node):
        line = f"line {getattr(node, 'lineno', 0)}"
        if isinstance(node, ast.Call) and (node is not loop.call or kernel.op(node) != "range"):
            is_known = kernel.op(node) in _UNORDERED and not kernel.is_set(node, "return_indices")
            if not is_known:
                raise NotApplicable(f"{line}: {ast.unparse(node.func)} may depend on the order of the elements")
            if (shape := kernel.shape(node)) is None or len(shape) > 1:
                raise NotApplicable(f"{line}: it is not a scalar or a vector")
    reductions = kernel.calls("sum", "max", "min", within=loop.node)
    for store in kernel.calls("store", within=loop.node):
        fed = kernel.flow.feeds(kernel.operand(store, "value") or store)
        carried = (
            len({kernel.flow.is_inside(w, loop.node) for w in kernel.flow.reaching.get(at, ())}) > 1 for at in fed
        )
        if not kernel.shape(store) or not fed.isdisjoint(reductions) or any(carried):
            raise NotApplicable(f"line {store.lineno}: what it stores depends on the tiles so far")


class _Split:
    def __init__(self, kernel: Kernel, loop: Loop) -> None:
        self.kernel, self.loop, self.edit, self.index = kernel, loop, Rewrite(kernel), Index(kernel)
        self.tails = sweep(kernel, loop)
        self.tail = tail = next(iter(self.tails.values()))
        counted = Polynomial.of(loop.counter) * (tail.size if kernel.integer(loop.step) == 1 else Polynomial.of(1))
        if any(other.offset != counted for other in self.tails.values()):
            raise NotApplicable(f"the loop on line {loop.node.lineno} does not start at its row's first element")
        inside = [
            at for at in kernel.accesses if kernel.flow.is_inside(at.call, loop.node) and kernel.shape(at.pointer)
        ]
        self.rows = {at.pointer: self.index.of(at.pointer) - tail.offset - tail.lane for at in inside}
        """Where each access's row starts."""
        for pointer, row in self.rows.items():
            if not self._is_known_before(row):
                raise NotApplicable(f"line {pointer.lineno}: its elements are not neighbours in a row")
        self.counter, self.place, self.aligned, self.lead, self.middle = map(
            self.edit.fresh, ("done", "place", "aligned", "lead", "middle")
        )
        self._copies: dict[str, str] = {}

    def rewrite(self) -> str:
        edit, tl, loop, tile = self.edit, self.edit.tl, self.loop, str(self.tail.size)
        if not (offset := next(filter(None, map(self._offset, self.rows.values())), None)):
            raise NotApplicable(f"the loop on line {loop.node.lineno} reads the same row in every program")
        length, start = self._spelt(self.tail.limit), self._spelt(offset)
        place = f"{self.place} = {self.counter} + {tl}.arange(0, {tile})"
        skip = f"{self.place} += {tl}.where({self.place} < {self.lead}, 0, {self.middle})"
        ends = self._body({at: self._spelt(row) for at, row in self.rows.items()}, f"{self.place} < {length}")
        moved = {
            at: f"{self._spelt(row - offset)} + {self.aligned}"
            if self._offset(row) == offset
            else f"{self._spelt(row)} + {self.lead}"
            for at, row in self.rows.items()
        }
        settings = "".join(f", {at.arg}={edit.of(at.value)}" for at in loop.call.keywords if at.arg != "step")
        lines = [
            f"{self.aligned} = {tl}.cdiv({start} + {tile}, {_ALIGNMENT}) * {_ALIGNMENT}",
            f"{self.lead} = {tl}.cast({self.aligned} - {bracket(start, SUM + 1)}, {tl}.int32)",
            f"{self.middle} = {tl}.maximum({length} - {self.lead}, 0) // {tile} * {tile}",
            edit.nested(
                f"for {self.counter} in range(0, {length} - {self.middle}, {tile}):", f"{place}\n{skip}\n{ends}"
            ),
            edit.nested(
                f"for {self.counter} in {edit.of(loop.call.func)}(0, {self.middle}, {tile}{settings}):",
                f"{place}\n{self._body(moved, f'{tl}.full([{tile}], True, {tl}.int1)')}",
            ),
        ]
        edit.replace(loop.node, "\n".join(lines))
        return edit.result()

    def _body(self, rows: dict[ast.expr, str], mask: str) -> str:
        copy = Editor(self.kernel.program, self.kernel.text)
        for pointer, row in rows.items():
            copy.replace(pointer, f"{row} + {self.place}")
        for comparison in self.tails:
            copy.replace(comparison, mask)
        return copy.block(self.loop.node.body)

    def _offset(self, row: Polynomial) -> Polynomial:
        """The part of a row's address that differs between programs."""
        return row.where(lambda product: not all(map(self.index.is_fixed, product)))

    def _is_known_before(self, row: Polynomial) -> bool:
        flow = self.kernel.flow
        parts = [part for atom in row.atoms & self.index.nodes.keys() for part in ast.walk(self.index.nodes[atom])]
        writes = [write for part in parts for write in flow.reaching.get(part, ())]
        return is_spellable(row) and not any(flow.is_inside(write, self.loop.node) for write in writes)

    def _spelt(self, value: Polynomial) -> str:
        """A polynomial knows nothing of casts, and means by a parameter the value that came in."""
        kernel, edit = self.kernel, self.edit
        is_wide = any(kernel.fed_by(pointer, "to", "cast") for pointer in self.rows)

        def spell(atom: str) -> str:
            if atom in kernel.parameters and len(kernel.flow.writes[atom]) > 1:
                if atom not in self._copies:
                    self._copies[atom] = edit.fresh(f"{atom}_given")
                    edit.before(edit.body[0], f"{self._copies[atom]} = {atom}")
                return self._copies[atom]
            return f"{edit.tl}.cast({atom}, {edit.tl}.int64)" if is_wide and not self.index.is_fixed(atom) else atom

        return str(value.renamed(spell))
