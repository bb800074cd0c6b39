"""Give each program several rows at once.

    row = tl.program_id(0)          row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    total = tl.sum(x, axis=0)  ->   total = tl.sum(x, axis=1, keep_dims=True)

The program id becomes a column, and broadcasting does the rest. The GPU starts about one program a clock, so narrow
rows need this to fill the memory bus. Valid for scalars and vectors, where control flow does not follow the id.
"""

import ast

from search.ir.calls import expanded
from search.ir.dtypes import literal_type
from search.ir.errors import NotApplicable
from search.ir.function import Branch
from search.ir.kernel import Kernel
from search.ir.operations import ATOMICS, ELEMENTWISE, JOINS, REDUCTIONS, SCANS, WRITES
from search.ir.value import Value
from search.moves.structural import structural
from search.rewrite.editor import ATOM
from search.rewrite.launches import LaunchEdit
from search.rewrite.printing import host_cdiv
from search.rewrite.rewrite import Rewrite

_ELEMENTS = {"few": 1024, "many": 4096}
_ROWS = {"few": 2, "many": 8}
_BATCHABLE = ELEMENTWISE | REDUCTIONS | SCANS | ATOMICS | JOINS | {"load", "store", "program_id", "item"}
_ONCE_A_ROW = (WRITES | {"helper", "inline_asm_elementwise", "debug_barrier"}) - {"store"}


def _axes(kernel: Kernel) -> dict[str, Value]:
    ids = (value for value in kernel.program_ids() if value["axis"].integer is not None)
    return dict(sorted((f"axis {value['axis'].integer}", value) for value in ids))


@structural(
    "rows",
    "give each program several rows at once",
    targets=_axes,
    otherwise="the kernel does not read its program id",
    arguments={"size": tuple(_ROWS)},
    weight=5,
    retune=True,
)
def ROWS(edit: Rewrite, program_id: Value, size: str) -> None:
    _Batch(edit, program_id).rewrite(size)


class _Batch:
    def __init__(self, edit: Rewrite, program_id: Value) -> None:
        kernel = self.kernel = edit.kernel
        self.edit, self.id, self.axis = edit, program_id, program_id["axis"].literal
        self.batched = kernel.function.downstream([program_id])
        self.exits = [node for node in kernel.body if isinstance(node, ast.If) and self._is_exit(node)]
        self._require_vectors()
        self.widths = list(dict.fromkeys(at.shape[0] for at in kernel.values("arange") if at.shape))
        self.rows, self.count, self.live = map(edit.fresh, ("ROWS", "row_count", "row_mask"))

    def rewrite(self, size: str) -> None:
        kernel, edit, tl = self.kernel, self.edit, self.edit.tl
        row, launches, live = edit.fresh("row_ids"), edit.launches(), edit.text(self.live)
        column = "[:, None]" if self.widths else ""
        first = f"{row} = {tl}.program_id({self.axis}) * {self.rows} + {tl}.arange(0, {self.rows}){column}"
        edit.before(kernel.body[0], first, f"{self.live} = {row} < {self.count}")
        changes, uses = {self.id: edit.text(row)}, dict[tuple[Value, Value], Value]()
        changes |= {at: edit.text(self.count) for at in kernel.values("num_programs") if at["axis"] is self.id["axis"]}
        accesses = [access for access in kernel.accesses if access["pointer"] in self.batched]
        for access in accesses:
            stored = access.get("value") or access.get("val")
            if stored and stored.shape and stored not in self.batched:
                uses[access, stored] = expanded(stored, [0])
            if mask := access.get("mask"):
                uses[access, mask] = mask & live
            else:
                edit.set_operand(access, "mask", live)
        for value in (at for at in kernel.values(*REDUCTIONS, *SCANS) if at in self.batched):
            edit.set_operand(value, "axis", kernel.table.constant(1))
            if value.op in REDUCTIONS:
                edit.set_operand(value, "keep_dims", kernel.table.constant(True))
        # A variable that a loop or a branch updates row by row must have a row axis on every way there.
        joins = [at for at in kernel.values("carried", "choice") if at in self.batched]
        narrow = [
            (join, part) for join in joins for part in join.inputs[join.op == "choice" :] if part not in self.batched
        ]
        edit.require_own(*(join for join, _ in narrow))
        uses |= {(join, part): self._widened(part, join) for join, part in narrow if join in kernel.function.places}
        edit.substitute(changes, uses)
        for join, part in narrow:
            for edge in (edge for edge in kernel.function.edges.get(join, ()) if edge.value is part):
                edit.rejoin(edge, self._widened(part, join))
        for exit in self.exits:
            edit.replace(exit, f"{self.live} = {self.live} & ~{edit.of(exit.test, ATOM)}")
        edit.add_parameter(self.count)
        edit.add_parameter(self.rows, constexpr=True)
        for launch in launches:
            self._launch(launch, size)

    def _is_exit(self, node: ast.If) -> bool:
        """`if row >= n: return`"""
        test = self.kernel.function.value[node.test]
        is_bare = not node.orelse and [*map(type, node.body)] == [ast.Return]
        return is_bare and test in self.batched and test.dtype.is_test and test.op not in ("both", "either", "not")

    def _require_vectors(self) -> None:
        kernel, function = self.kernel, self.kernel.function
        control = [(at.node, at.test) for at in function.branches if at.node not in self.exits]
        control += [(loop.node, part) for loop in function.loops for part in (*loop.bounds, loop.test) if part]
        for node in (node for node, value in control if value in self.batched and not isinstance(node, ast.BoolOp)):
            raise NotApplicable(f"line {getattr(node, 'lineno', 0)}: the control flow depends on the program id")
        for value in kernel.values():
            if reason := self._objection(value):
                raise NotApplicable(f"line {function.line(value)}: {reason}")

    def _objection(self, value: Value) -> str:
        if value.rank > 1:
            return "the tiles have two axes already"
        if value not in self.batched:
            region = self.kernel.function.region(value) if value.op == "store" else None
            is_skipped = region and any(isinstance(at, Branch) and at.node in self.exits for at in region.outwards())
            return "it must run once for each row" * bool(value.op in _ONCE_A_ROW or is_skipped)
        if value.op not in _BATCHABLE or value.shape is None:
            return f"{'that call' if value.op == 'helper' else value.op} cannot take several rows"
        if value.op in REDUCTIONS | SCANS and not value["input"].shape:
            return "it reduces a scalar"
        is_shared = "pointer" in value.names and value["pointer"] not in self.batched
        return "every row uses the same address" * is_shared

    def _widened(self, value: Value, join: Value) -> Value:
        table, rows = self.kernel.table, self.edit.text(self.rows)
        shape = table.make("tuple", rows, *(value.shape or [table.constant(1)] * bool(self.widths)))
        if value.op == "full":
            return shape.then("full", value["value"], value["dtype"])
        if dtype := literal_type(value.literal):
            number = value.inputs[0] if value.op == "named" and not value.is_static else value
            return shape.then("full", number, table.make("import", data=f"triton.language.{dtype}"))
        if value.is_static:
            raise NotApplicable(f"line {self.kernel.function.line(join)}: a constant stands in for a value of each row")
        return (expanded(value, [0]) if value.shape else value).then("broadcast_to", shape)

    def _launch(self, launch: LaunchEdit, size: str) -> None:
        sizes = launch.grid()
        if self.axis >= len(sizes):
            raise NotApplicable(f"the grid on line {launch.launch.line} has no axis {self.axis}")
        count = launch.named(self.count, sizes[self.axis])
        # Where the width follows the data, the knob is the elements in a program: it then suits every width.
        given = {at.data.name: launch.launch.given(at.data.name) for at in self.widths if at.op == "parameter"}
        width = next((name for name in sorted(given) if given[name]), "")
        rows = str(_ROWS[size] if self.widths else _ELEMENTS[size] // 4)
        if width and getattr(given[width], "literal", None) is None:
            rows = f"max(1, {_ELEMENTS[size]} // {launch.variable(width, 'width')})"
        launch.before(f"{self.rows} = {rows}")
        sizes[self.axis] = host_cdiv(count, self.rows)
        launch.set_grid(sizes)
        launch.pass_value(self.count, count)
        launch.pass_value(self.rows, self.rows)
