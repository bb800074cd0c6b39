"""Make one launch of two, so that the tensor between them is not written and read again.

    product[grid](a, b, t)                ->   product_softmax[grid](a, b, t, out_ptr=out)
    softmax[rows](t, out)

There are three ways, and each has its own file. All need the second launch to follow the first in one block, once the
functions around them are written out, and the tensor to come from `torch.empty`. What the host cannot be seen to
ensure about sizes and strides, it tests, and otherwise it launches the two kernels as before.
"""

from collections.abc import Callable

from search.ir.handover import Handover, handovers
from search.ir.legality import rewritable
from search.moves.fuse_kernels.epilogue import into_epilogue
from search.moves.fuse_kernels.partials import as_partials
from search.moves.fuse_kernels.prologue import into_loads
from search.moves.move import Promise
from search.moves.structural import structural
from search.rewrite.hosts import between, flattened, sunk
from search.rewrite.respell import Respell
from search.rewrite.rewrite import Rewrite

_WAYS: dict[str, Callable[[Rewrite, Handover], None]] = {
    "epilogue": into_epilogue,
    "loads": into_loads,
    "partials": as_partials,
}


@structural(
    "fuse_kernels",
    "join a kernel with the one that reads its output",
    targets=handovers,
    otherwise="the next launch reads no new tensor that this one writes",
    arguments={"into": tuple(_WAYS)},
    weight=8,
    retune=True,
    prepare=flattened,
    promise=Promise(),
)
def FUSE_KERNELS(edit: Rewrite, handover: Handover, into: str) -> None:
    first, second = handover.writer.launch, handover.reader.launch
    for side in (handover.writer, handover.reader):
        rewritable(side.kernel)
    handover.require_independent()
    if between(first, second.statement):
        raise Respell(lambda kernel: sunk(kernel, first, second.statement), "the launches cannot be made neighbours")
    _WAYS[into](edit, handover)
