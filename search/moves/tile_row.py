"""Replace a tile that covers a row by loops over the row, for rows too wide for the registers.

    x = tl.load(p + cols, cols < N)        for start in range(0, N, BLOCK):
    total = tl.sum(x)                 ->       ...; total_lanes += x
    tl.store(q + cols, x / total)          total = tl.sum(total_lanes)
                                           for start in range(0, N, BLOCK):
                                               ...; tl.store(q + cols, x / total)

Each reduction gets a loop that computes its input again, and the stores get the last. Valid for a straight-line kernel
with one masked vector, whose reductions are sums, maxima or minima of floats, and which stores after its last load.
"""

import ast
from collections.abc import Iterator

from search.analysis.errors import NotApplicable
from search.analysis.host import hosts
from search.analysis.index import Index
from search.analysis.kernel import Kernel
from search.analysis.operations import ELEMENTWISE, REDUCTIONS
from search.analysis.rewrite import Rewrite
from search.moves.structural import structural
from search.moves.vector_accumulator import Lanes

_TILE = 4096


@structural("tile_row", "replace a tile that covers the row by loops over it", weight=2, retune=True)
def TILE_ROW(kernel: Kernel) -> Iterator[str]:
    _row(kernel)
    kernel = _with_reductions_named(kernel)
    (lane, tile, length), edit = _row(kernel), Rewrite(kernel)
    vectors = [s for s in edit.body if any(kernel.shape(n) for n in ast.walk(s) if isinstance(n, ast.Name | ast.Call))]
    reductions = {kernel.flow.statement(call): call for call in kernel.calls(*REDUCTIONS)}
    stores = [statement for statement in vectors if kernel.has_effect(statement)]
    _require_replayable(kernel, vectors, stores)
    start = edit.fresh("start")
    edit.replace(lane, f"{start} + {edit.of(lane)}")

    def loop(ends: list[ast.stmt], *last: str) -> str:
        needed = [s for s in vectors if s in _needed(kernel, ends, set(vectors) - reductions.keys()) or s in ends]
        lines = [edit.statement(statement) for statement in needed if statement not in reductions]
        return edit.nested(f"for {start} in range(0, {length}, {tile}):", "\n".join([*lines, *last]))

    texts = {stores[-1]: loop(stores)} if stores else {}
    for statement, call in reductions.items():
        lanes = Lanes(edit, call, ast.unparse(getattr(statement, "targets", [call])[0]), f"{edit.tl}.float32")
        body = loop([statement], lanes.update())
        edit.replace(lanes.input, lanes.name)
        texts[statement] = "\n".join([lanes.setup(), body, edit.statement(statement)])
    for statement in vectors:
        edit.replace(statement, texts.get(statement, ""))
    for host in hosts(kernel):
        edit.pass_value(host, tile, str(_TILE))
    yield edit.result()


def _row(kernel: Kernel) -> tuple[ast.Call, str, str]:
    """The one `tl.arange`, its tile, and the row's length."""
    if any(hasattr(node, "body") and kernel.fed_by(node, "arange") for node in kernel.function.body):
        raise NotApplicable("the kernel already loops or branches over its vectors")
    found, index = kernel.calls("arange"), Index(kernel)
    tile = len(found) == 1 and (end := kernel.operand(found[0], "end")) and kernel.parameter(end)
    bounds = [index.bound(difference) for difference in map(index.comparison, kernel.nodes) if difference]
    lengths = {str(bound.limit) for bound in bounds if bound and not bound.offset}
    if not tile or len(lengths) != 1 or not kernel.calls(*REDUCTIONS):
        raise NotApplicable("the kernel does not reduce one masked vector that covers a row")
    if any(isinstance(kernel.program.parent[read], ast.BinOp) for read in kernel.reads(tile)):
        raise NotApplicable(f"{tile} is more than the vector's length")
    return found[0], tile, lengths.pop()


def _with_reductions_named(kernel: Kernel) -> Kernel:
    for call in reversed(kernel.calls(*REDUCTIONS)):
        statement = kernel.flow.statement(call)
        if not (isinstance(statement, ast.Assign) and statement.value is call):
            edit = Rewrite(kernel)
            name = edit.fresh(f"row_{kernel.op(call)}")
            edit.before(statement, f"{name} = {edit.of(call)}")
            edit.replace(call, name)
            return _with_reductions_named(kernel.again(edit.result()))
    return kernel


def _needed(kernel: Kernel, ends: list[ast.stmt], vectors: set[ast.stmt]) -> set[ast.stmt]:
    found = list(ends)
    for statement in found:
        writes = [write for node in ast.walk(statement) for write in kernel.flow.reaching.get(node, ())]
        found += {kernel.flow.statement(write) for write in writes} & vectors - set(found)
    return set(found)


def _require_replayable(kernel: Kernel, vectors: list[ast.stmt], stores: list[ast.stmt]) -> None:
    flow = kernel.flow
    known = ELEMENTWISE | {"load", "store", "arange", "zeros", "full", "sum", "max", "min", "program_id"}
    for node in (node for statement in vectors for node in ast.walk(statement)):
        if isinstance(node, ast.Call) and (kernel.op(node) not in known or kernel.is_set(node, "return_indices")):
            raise NotApplicable(f"line {node.lineno}: {ast.unparse(node.func)} cannot be done a tile at a time")
        if isinstance(node, ast.Name) and node in flow.reaching:
            if (shape := kernel.shape(node)) is None or len(shape) > 1:
                raise NotApplicable(f"line {node.lineno}: {node.id} is not a scalar or a vector")
            # The statement runs again later, in a loop.
            writes = flow.writes[node.id]
            mixed = shape and not all(flow.statement(write) in vectors for write in writes)
            if mixed or (not shape and flow.write(node) is not writes[-1]):
                raise NotApplicable(f"line {node.lineno}: {node.id} is assigned again")
    if stores and any(call.lineno > stores[0].lineno for call in kernel.calls("load", *REDUCTIONS)):
        raise NotApplicable("the kernel loads or reduces after it has stored a vector")
