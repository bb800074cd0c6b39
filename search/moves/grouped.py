"""Visit a 2-D grid's tiles in groups, so that programs that run together share their operands in L2.

    m = tl.program_id(0)   ->   slow, fast = tl.swizzle2d(tl.program_id(1), tl.program_id(0), ..., 8)
    n = tl.program_id(1)        m = fast
                                n = slow

It permutes the tiles, so it is always valid. A flat id that is split by `//` and `%` counts as 2-D where the number of
ids is a multiple of the divisor.
"""

import ast
from collections.abc import Iterator

from search.analysis.editor import PRODUCT
from search.analysis.errors import NotApplicable
from search.analysis.host import hosts
from search.analysis.kernel import Kernel
from search.analysis.rewrite import Rewrite
from search.analysis.values import value_number
from search.moves.structural import structural

_GROUP = 8


@structural("grouped", "visit the tiles of a 2-D grid in groups", weight=2)
def GROUPED(kernel: Kernel) -> Iterator[str]:
    if kernel.calls("swizzle2d"):
        raise NotApplicable("the tiles are grouped already")
    edit = Rewrite(kernel)
    tl, slow, fast = edit.tl, edit.fresh("pid_slow"), edit.fresh("pid_fast")
    if kernel.program_ids(0) and kernel.program_ids(1):
        majors: list[ast.expr] = [*kernel.program_ids(1)]
        minors: list[ast.expr] = [*kernel.program_ids(0)]
        before = edit.body[0]
        arguments = [f"{tl}.{function}({axis})" for function in ("program_id", "num_programs") for axis in (1, 0)]
    else:
        major, minor, total = _split(kernel, edit)
        majors, minors = [major], [minor]
        before = min(map(kernel.flow.statement, (major, minor)), key=lambda statement: statement.lineno)
        own = next(node for node in (major, minor) if kernel.flow.statement(node) is before)
        whole, across = edit.of(own.left, PRODUCT), edit.of(own.right, PRODUCT + 1)
        arguments = [f"{whole} // {across}", f"{whole} % {across}", f"{total} // {across}", across]
    edit.before(before, f"{slow}, {fast} = {tl}.swizzle2d({', '.join(arguments)}, {_GROUP})")
    for nodes, name in ((majors, slow), (minors, fast)):
        for node in nodes:
            edit.replace(node, name)
    yield edit.result()


def _split(kernel: Kernel, edit: Rewrite) -> tuple[ast.BinOp, ast.BinOp, str]:
    """`id // n`, `id % n`, and the number of ids."""
    flow = kernel.flow
    sources = [(call, f"{edit.tl}.num_programs({kernel.axis(call)})") for call in kernel.program_ids()]
    sources += [(loop.node.target, edit.of(loop.stop, PRODUCT)) for loop in kernel.loops]  # type: ignore[misc]
    for source, total in sources if kernel.calls("dot") else ():
        # Any other use of the id would not follow the new order.
        reads = [n for n in kernel.nodes if isinstance(n, ast.expr) and source in (r := flow.resolve(n), flow.write(r))]
        uses = [kernel.program.parent[read] for read in reads if not isinstance(kernel.program.parent[read], ast.For)]
        match sorted((use for use in uses if not isinstance(use, ast.Assign)), key=lambda use: "%" in ast.unparse(use)):
            case [ast.BinOp(op=ast.FloorDiv()) as major, ast.BinOp(op=ast.Mod()) as minor]:
                is_pair = value_number(kernel, major.right) == value_number(kernel, minor.right)
                is_plain = kernel.follows_program(major.left) and not kernel.follows_program(major.right)
                is_first = len(kernel.program_ids()) == 1 or isinstance(source, ast.Name)
                if is_pair and is_plain and is_first and all(host.count(major) for host in hosts(kernel)):
                    return major, minor, total
    raise NotApplicable("the tiles do not form a plain 2-D grid")
