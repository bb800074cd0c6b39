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
from search.moves.reuse_loads import value_number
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
        across = edit.of(major.right, PRODUCT + 1)
        arguments = [edit.of(major), edit.of(minor), f"{total} // {across}", across]
    edit.before(before, f"{slow}, {fast} = {tl}.swizzle2d({', '.join(arguments)}, {_GROUP})")
    for nodes, name in ((majors, slow), (minors, fast)):
        for node in nodes:
            edit.replace(node, name)
    yield edit.result()


def _split(kernel: Kernel, edit: Rewrite) -> tuple[ast.BinOp, ast.BinOp, str]:
    """`id // n`, `id % n`, and the number of ids."""
    flow = kernel.flow
    splits = [n for n in kernel.nodes if isinstance(n, ast.BinOp) and isinstance(n.op, ast.FloorDiv | ast.Mod)]
    for major in (node for node in splits if isinstance(node.op, ast.FloorDiv) and kernel.follows_program(node.left)):
        whole = flow.resolve(major.left)
        same = [n for n in splits if value_number(kernel, n.left) == value_number(kernel, whole)]
        minor = next(
            (n for n in same if value_number(kernel, n.right) == value_number(kernel, major.right) and n is not major),
            None,
        )
        loop = next((loop for loop in kernel.loops if flow.write(whole) is loop.node.target), None)
        if not (minor and len(same) == 2 and (loop or kernel.op(whole) == "program_id") and kernel.calls("dot")):
            continue
        # Any other use of the id would not follow the new order.
        uses = [n for n in kernel.nodes if isinstance(n, ast.expr) and flow.resolve(n) is whole and n is not whole]
        if set(uses) <= {major.left, minor.left} and all(host.count(major) for host in hosts(kernel)):
            return (
                major,
                minor,
                edit.of(loop.stop, PRODUCT) if loop else edit.of(whole).replace("program_id", "num_programs"),
            )
    raise NotApplicable("the tiles do not form a plain 2-D grid")
