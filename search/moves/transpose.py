"""Let a warp's threads run along the other axis of a tile whose addresses hide which axis is contiguous.

    x = tl.load(at, mask, 0.0)   ->   x = tl.trans(tl.load(tl.trans(at), tl.trans(mask), 0.0))

Behind a `//` or a `%`, as in a convolution, the compiler cannot see neighbouring addresses. It then picks an axis by
position, the first in Triton 3.6 and the last in 3.9, and a wrong pick gives each thread a sector of its own. Always
valid.
"""

import ast
from collections.abc import Iterator

from search.analysis.editor import ATOM
from search.analysis.errors import NotApplicable
from search.analysis.index import Index, lanes
from search.analysis.kernel import Access, Kernel
from search.analysis.rewrite import Rewrite
from search.moves.structural import structural


@structural("transpose", "run a warp along the other axis of a tile whose contiguity is hidden", weight=5, retune=True)
def TRANSPOSE(kernel: Kernel) -> Iterator[str]:
    if not (hidden := [access for access in kernel.accesses if _is_hidden(kernel, access)]):
        raise NotApplicable("no 2-D load or store hides its contiguous axis behind // or %")
    for access in hidden:
        edit = Rewrite(kernel)
        for part in filter(None, (access.pointer, access.mask, access.value)):
            if rank := len(kernel.shape(part) or ()):
                turned = f"{edit.tl}.trans({edit.of(part)})" if rank == 2 else f"{edit.of(part, ATOM)}[:, None]"
                edit.replace(part, turned)
        if access.op == "load":
            edit.replace(access.call, f"{edit.tl}.trans({edit.of(access.call)})")
        yield edit.result()


def _is_hidden(kernel: Kernel, access: Access) -> bool:
    shape = kernel.shape(access.pointer) or ()
    if access.op not in ("load", "store") or len(shape) != 2 or "1" in shape or kernel.op(access.pointer) == "trans":
        return False
    if any(part and kernel.shape(part) is None for part in (access.mask, access.value)):
        return False
    divides = any(
        isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv | ast.Mod) and kernel.shape(node)
        for node in kernel.flow.feeds(access.pointer)
    )
    address = Index(kernel).of(access.pointer)
    return divides and not any(lane.terms[0] in address.terms for lane, _ in lanes(address).values())
