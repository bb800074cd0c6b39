"""Visit a 2-D grid's tiles in groups, so that programs that run together share their operands in L2.

    m = tl.program_id(0)   ->   slow, fast = tl.swizzle2d(tl.program_id(1), tl.program_id(0), ..., 8)
    n = tl.program_id(1)        m = fast
                                n = slow

It permutes the tiles, so it is always valid. A flat id that is split by `//` and `%` counts as 2-D where the number of
ids is a multiple of the divisor.
"""

from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel
from search.ir.legality import rewritable
from search.ir.value import Value
from search.moves.move import ON_TUNED_PRODUCTS
from search.moves.structural import structural
from search.rewrite.rewrite import Rewrite

_GROUP = 8


@structural("grouped", "visit the tiles of a 2-D grid in groups", weight=2, promise=ON_TUNED_PRODUCTS)
def GROUPED(edit: Rewrite) -> None:
    kernel, function, table = edit.kernel, edit.kernel.function, edit.kernel.table
    if kernel.values("swizzle2d"):
        raise NotApplicable("the tiles are grouped already")
    if kernel.program_ids(0) and kernel.program_ids(1):
        major, minor, place = kernel.program_ids(1)[0], kernel.program_ids(0)[0], kernel.body[0]
        counts = table.call("num_programs", 1), table.call("num_programs", 0)
    else:
        major, minor, total = _split(kernel)
        counts, nodes = (total // major.inputs[1], major.inputs[1]), [*edit.nodes(major), *edit.nodes(minor)]
        source, first = major.inputs[0], min(function.span[node][0] for node in nodes)
        block = source.data.node.body if source.op == "counter" else kernel.body
        place = next(statement for statement in block if function.span[statement][1] > first)
    speller, (slow, fast) = edit.speller(place), map(edit.fresh, ("pid_slow", "pid_fast"))
    speller.opens = lambda value: value in (major, minor)
    edit.before(place, f"{slow}, {fast} = {speller(major.then('swizzle2d', minor, *counts, _GROUP))}")
    edit.substitute({major: edit.text(slow), minor: edit.text(fast)})


def _split(kernel: Kernel) -> tuple[Value, Value, Value]:
    """`id // n`, `id % n`, and the number of ids."""
    ids = kernel.program_ids()
    sources = {at: at["axis"].then("num_programs") for at in ids if len(ids) == 1}
    sources |= {loop.counter: loop.bounds[1] for loop in kernel.loops if kernel.follows(loop.counter, "program_id")}
    for source, total in sources.items() if kernel.values("dot") else ():
        # Any other use of the id would not follow the new order.
        match sorted(kernel.users(source), key=lambda user: user.op):
            case [Value("floordiv", (_, across)) as major, Value("mod", (_, same)) as minor] if across is same:
                if kernel.is_fixed(across) and all(launch.count(major) for launch in rewritable(kernel)):
                    return major, minor, total
    raise NotApplicable("the tiles do not form a plain 2-D grid")
