"""Replace a tile that covers a row by loops over the row, for rows too wide for the registers.

    x = tl.load(p + cols, cols < N)        for start in range(0, N, BLOCK):
    total = tl.sum(x)                 ->       ...; total_lanes += x
    tl.store(q + cols, x / total)          total = tl.sum(total_lanes)
                                           for start in range(0, N, BLOCK):
                                               ...; tl.store(q + cols, x / total)

Each reduction gets a loop that computes its input again, and the stores get the last. Valid for a straight-line kernel
with one masked vector, whose reductions are sums, maxima or minima, and which stores after its last load.
"""

import ast

from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel
from search.ir.operations import ELEMENTWISE, REDUCTIONS
from search.ir.value import Value, closure
from search.moves.structural import structural
from search.moves.vector_accumulator import COMBINERS, empty_lanes, lanes_update
from search.rewrite.editor import Editor
from search.rewrite.respell import Respell
from search.rewrite.rewrite import Rewrite

_TILE = 4096
# Each costs a pass over the row, and a copy of the statements that lead to it.
_MOST_REDUCTIONS = 16
_REPLAYABLE = ELEMENTWISE | {"load", "store", "arange", "full", *COMBINERS}


@structural("tile_row", "replace a tile that covers the row by loops over it", weight=2, retune=True)
def TILE_ROW(edit: Rewrite) -> None:
    kernel, function = edit.kernel, edit.kernel.function
    lane, tile, length = _row(kernel)
    launches = edit.launches()
    _require_replayable(kernel)
    edit.require_own(lane, *kernel.values(*REDUCTIONS, "store"))
    calls = {node: value for value in kernel.values(*REDUCTIONS) for node in edit.nodes(value)}
    if not all(_is_named(kernel, call) for call in calls):
        raise Respell(_with_reductions_named, "a reduction cannot be given a line of its own")
    reductions = {function.statement(call): call for call in calls}
    vectors = [statement for statement in kernel.body if _has_vector(kernel, statement)]
    stores = [statement for statement in vectors if function.has_effect(function.span[statement])]
    _require_unchanged(kernel, vectors)
    start = edit.fresh("start")
    edit.substitute({lane: edit.text(start) + lane})

    def steps(ends: list[ast.stmt]) -> list[ast.stmt]:
        needed = _needed(kernel, ends, set(vectors) - reductions.keys())
        return [statement for statement in vectors if statement in needed and statement not in reductions]

    def loop(ends: list[ast.stmt], *last: str) -> str:
        header = f"for {start} in range(0, {edit.spell(length, ends[-1])}, {tile}):"
        return edit.nested(header, "\n".join([*map(edit.statement, steps(ends)), *last]))

    texts = {stores[-1]: loop(stores)} if stores else {}
    for statement, call in reductions.items():
        assert isinstance(statement, ast.Assign) and isinstance(call, ast.Call)
        reduction, lanes = calls[call], edit.fresh(f"{edit.of(statement.targets[0])}_lanes")
        source = function.operands[call]["input"]
        dtype, setup, result = kernel.table.make("import", data="triton.language.float32"), list[str](), ""
        initial = empty_lanes(reduction, dtype)
        if not reduction["input"].dtype.is_float32:
            first, setup = _first_tile(edit, steps([statement]), source)
            # `tl.max` widens whatever has fewer than 32 bits, and keeps any other type. Integers have no infinity.
            dtype = edit.text(f"{edit.tl}.max({first}).dtype")
            initial = empty_lanes(reduction, dtype) if reduction.op == "sum" else edit.text(first).then("cast", dtype)
            result = f".to({edit.tl}.sum({first}).dtype)" * (reduction.op == "sum")
        setup.append(f"{lanes} = {edit.spell(initial, statement)}")
        body = loop([statement], lanes_update(edit, lanes, reduction, statement))
        edit.replace(source, lanes)
        edit.replace(call, edit.of(call) + result)
        texts[statement] = "\n".join([*setup, body, edit.statement(statement)])
    for statement in vectors:
        edit.replace(statement, texts.get(statement, ""))
    for launch in launches:
        launch.pass_value(tile, str(_TILE))


def _row(kernel: Kernel) -> tuple[Value, str, Value]:
    """The one `tl.arange`, its tile, and the row's length."""
    function, found = kernel.function, kernel.values("arange")
    blocks = (
        node for statement in kernel.body if hasattr(statement, "body") for node in kernel.program.under(statement)
    )
    if any(kernel.follows(function.value[node], "arange") for node in blocks if node in function.value):
        raise NotApplicable("the kernel already loops or branches over its vectors")
    bounds = map(kernel.index.bound_in, kernel.values("lt", "le"))
    lengths = {bound.limit for bound in bounds if bound and not bound.offset}
    is_row = len(found) == len(lengths) == 1 and found[0]["start"].literal == 0 and found[0]["end"].op == "parameter"
    if not is_row or not 0 < len(kernel.values(*REDUCTIONS)) <= _MOST_REDUCTIONS:
        raise NotApplicable("the kernel does not reduce one masked vector that covers a row")
    tile, length = found[0]["end"], kernel.index.value(lengths.pop())
    is_computed_with = any(user.op in ("add", "sub", "mul", "truediv", "floordiv") for user in kernel.users(tile))
    if is_computed_with or tile in function.upstream([length]):
        raise NotApplicable(f"{tile.data.name} is more than the vector's length")
    return found[0], tile.data.name, length


def _require_replayable(kernel: Kernel) -> None:
    line = kernel.function.line
    for value in (at for at in kernel.values() if at.shape or any(part.shape for part in at.inputs)):
        is_known = value.op in _REPLAYABLE and (
            value.op not in REDUCTIONS or {"return_indices", "dtype"}.isdisjoint(value.names)
        )
        if not is_known and value.data != "dtype":
            raise NotApplicable(f"line {line(value)}: that cannot be done a tile at a time")
        if value.shape is None or value.rank > 1:
            raise NotApplicable(f"line {line(value)}: it is not a scalar or a vector")
        if "pointer" in value.names and value["pointer"].shape and "mask" not in value.names:
            raise NotApplicable(f"line {line(value)}: without a mask, the last tile would pass the row's end")
    stored = next((kernel.function.first[at] for at in kernel.values("store") if at.shape), None)
    if stored and kernel.values("load", *REDUCTIONS, within=(stored, len(kernel.function.trace))):
        raise NotApplicable("the kernel loads or reduces after it has stored a vector")


def _require_unchanged(kernel: Kernel, vectors: list[ast.stmt]) -> None:
    """The statements run again later, so each scalar that they read must still be the same."""
    function = kernel.function
    end = function.span[vectors[-1]][0]
    for node in (node for statement in vectors for node in kernel.program.under(statement) if node in function.seen):
        read = function.seen[node]
        if not (read.value.shape or function.variables.holds(read.binding, read.value, end)):
            raise Respell(_with_scalars_apart, f"{read.binding.name} is assigned again")


def _with_scalars_apart(kernel: Kernel) -> Kernel:
    """With a copy of each scalar that a vector is computed from, if its variable is later used for something else."""
    edit, function = Rewrite(kernel), kernel.function
    for statement in (at for at in kernel.body if _has_vector(kernel, at)):
        for node in (at for at in kernel.program.under(statement) if isinstance(at, ast.Name) and at in function.seen):
            read = function.seen[node]
            is_kept = function.variables.holds(read.binding, read.value, function.span[kernel.body[-1]][0])
            if not (read.value.shape or is_kept):
                copy = edit.names.of(function, node, f"{node.id}_before")
                if isinstance(update := kernel.program.parent[node], ast.AugAssign) and update.target is node:
                    edit.replace(update, f"{node.id} = {edit.expression(update, copy)}")
                else:
                    edit.replace(node, copy)
    return kernel.again(edit.result())


def _has_vector(kernel: Kernel, statement: ast.stmt) -> bool:
    function = kernel.function
    values = [function.value[node] for node in kernel.program.under(statement) if node in function.value]
    return any(value.shape for value in (*values, *function.trace[slice(*function.span[statement])]))


def _is_named(kernel: Kernel, call: ast.AST) -> bool:
    parent = kernel.program.parent[call]
    return isinstance(parent, ast.Assign) and [*map(type, parent.targets)] == [ast.Name]


def _with_reductions_named(kernel: Kernel) -> Kernel:
    edit = Rewrite(kernel)
    for value in kernel.values(*REDUCTIONS):
        for call in (at for at in edit.nodes(value) if not _is_named(kernel, at)):
            if isinstance(call, ast.Call) and edit.names.can_name(kernel.function, call):
                edit.names.of(kernel.function, call, f"row_{value.op}")
    return kernel.again(edit.result())


def _first_tile(edit: Rewrite, steps: list[ast.stmt], value: ast.expr) -> tuple[str, list[str]]:
    """A name for a reduction's input on the first tile, and the lines that compute it. Only they can tell its type."""
    copy, seen = Editor(edit.kernel.program, edit.kernel.text), edit.kernel.function.seen
    names = [node for part in (*steps, value) for node in ast.walk(part) if isinstance(node, ast.Name)]
    written = {name: None for name in names if isinstance(name.ctx, ast.Store)}
    renamed = {name: edit.fresh(f"first_{name}") for name in dict.fromkeys(at.id for at in written)}
    for name in (at for at in names if at in written or (at in seen and seen[at].node in written)):
        copy.replace(name, renamed[name.id])
    lines = [copy.statement(statement) for statement in steps]
    if isinstance(value, ast.Name):
        return copy.of(value), lines
    first = edit.fresh("first_tile")
    return first, [*lines, f"{first} = {copy.of(value)}"]


def _needed(kernel: Kernel, ends: list[ast.stmt], vectors: set[ast.stmt]) -> dict[ast.stmt, None]:
    function = kernel.function

    def sources(statement: ast.stmt) -> list[ast.stmt]:
        reads = (function.seen[node] for node in kernel.program.under(statement) if node in function.seen)
        return [source for read in reads for at in read.writes() if (source := function.statement(at)) in vectors]

    return closure(ends, sources)
