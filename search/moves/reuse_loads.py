"""Keep a loaded tile in registers rather than loading it again.

    x = tl.load(p + cols, mask)        x = tl.load(p + cols, mask)
    ...                           ->   ...
    y = tl.load(p + cols, mask)        y = x

Valid for two loads in one block with the same address and mask, and no write to memory between them.
"""

import ast
import itertools
from collections.abc import Iterator
from functools import cache, partial

from search.analysis.errors import NotApplicable
from search.analysis.index import Index
from search.analysis.kernel import Access, Kernel
from search.analysis.rewrite import Rewrite
from search.analysis.tidy import without_dead_code
from search.analysis.values import value_number
from search.moves.structural import structural


@structural("reuse_loads", "reuse a value that is loaded twice", weight=3)
def REUSE_LOADS(kernel: Kernel) -> Iterator[str]:
    if (source := with_loads_reused(kernel)) == kernel.text.source:
        raise NotApplicable("nothing is loaded twice in one block")
    yield source


def with_loads_reused(kernel: Kernel) -> str:
    loads = [access for access in kernel.accesses if access.op == "load" and not kernel.is_set(access.call, "volatile")]
    index, number = Index(kernel), cache(partial(value_number, kernel))
    for first, second in itertools.combinations(loads, 2):
        if not (_is_undisturbed(kernel, first, second) and number(first.mask) == number(second.mask)):
            continue
        if number(first.pointer) == number(second.pointer) or index.of(first.pointer) == index.of(second.pointer):
            source = without_dead_code(kernel.again(_reuse(kernel, first, second)))
            return with_loads_reused(kernel.again(source))
    return kernel.text.source


def _is_undisturbed(kernel: Kernel, first: Access, second: Access) -> bool:
    """Whether they are in separate statements of one block, with no write to memory between."""
    start, end = (kernel.flow.statement(access.call) for access in (first, second))
    block = kernel.block_of(start)
    if end not in block or hasattr(start, "body") or hasattr(end, "body") or start is end:
        return False
    return not any(map(kernel.has_effect, block[block.index(start) : block.index(end)]))


def _reuse(kernel: Kernel, first: Access, second: Access) -> str:
    edit = Rewrite(kernel)
    start, end = (kernel.flow.statement(access.call) for access in (first, second))
    same_padding = second.value is None or value_number(kernel, first.value) == value_number(kernel, second.value)
    match start, end:
        case ast.Assign([ast.Name() as held], old), ast.Assign([ast.Name() as target], new):
            later = [w for w in kernel.flow.writes[held.id] if start.lineno < w.lineno < end.lineno]
            converted = [edit.of(value).replace(edit.of(a.call), "@") for value, a in ((old, first), (new, second))]
            names = {
                n.id for n in ast.walk(new) if isinstance(n, ast.Name) and not kernel.flow.is_inside(n, second.call)
            }
            if same_padding and not later and converted[0] == converted[1] and names.isdisjoint(kernel.flow.writes):
                edit.replace(end, "" if target.id == held.id else f"{target.id} = {held.id}")
                return edit.result()
    name = edit.fresh("loaded")
    edit.before(start, f"{name} = {edit.of(first.call)}")
    edit.replace(first.call, name)
    if second.mask and second.value and not same_padding:
        name = f"{edit.tl}.where({edit.of(second.mask)}, {name}, {edit.of(second.value)}).to({name}.dtype)"
    edit.replace(second.call, name)
    return edit.result()
