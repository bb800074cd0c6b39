"""Let a warp's threads run along the other axis of a tile whose addresses hide which axis is contiguous.

    x = tl.load(at, mask, 0.0)   ->   x = tl.trans(tl.load(tl.trans(at), tl.trans(mask), 0.0))

Behind a `//` or a `%`, as in a convolution, the compiler cannot see neighbouring addresses. It then picks an axis by
position, the first in Triton 3.6 and the last in 3.9, and a wrong pick gives each thread a sector of its own. Always
valid.
"""

from search.ir.calls import expanded
from search.ir.index import lanes
from search.ir.kernel import Kernel
from search.ir.polynomial import ONE
from search.ir.value import Value
from search.moves.structural import labelled, structural
from search.rewrite.rewrite import Rewrite

_TILES = ("pointer", "mask", "value", "other")


def _hidden(kernel: Kernel) -> dict[str, Value]:
    divided = kernel.function.downstream(value for value in kernel.values("floordiv", "mod") if value.shape)
    return labelled(
        kernel, (at for at in kernel.values("load", "store") if at["pointer"] in divided and _can_turn(kernel, at))
    )


def _can_turn(kernel: Kernel, access: Value) -> bool:
    pointer = access["pointer"]
    if (
        pointer.rank != 2
        or access.shape is None
        or pointer.op == "trans"
        or any(at.literal == 1 for at in pointer.shape or ())
    ):
        return False
    address = kernel.index.of(pointer)
    return not any(address.coefficient(lane) == ONE for lane in lanes(address).values())


@structural(
    "transpose",
    "run a warp along the other axis of a tile whose contiguity is hidden",
    targets=_hidden,
    otherwise="no 2-D load or store hides its contiguous axis behind // or %",
    weight=5,
    retune=True,
)
def TRANSPOSE(edit: Rewrite, access: Value) -> None:
    tiles = (part for name in _TILES if (part := access.get(name)) and part.rank)
    turned = {(access, part): part.then("trans") if part.rank == 2 else expanded(part, [1]) for part in tiles}
    edit.substitute({access: access.then("trans")} if access.op == "load" else {}, turned)
