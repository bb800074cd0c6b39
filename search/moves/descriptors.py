"""Move the tiles of a matrix kernel with tensor descriptors, which use the TMA unit on Hopper and later.

    tl.load(a_ptr + rows[:, None] * K + ks[None, :], mask, 0.0)   ->   a_desc.load([pid * BM, k])

Valid for a 2-D tile that is a window on a strided matrix, masked by that matrix's bounds and padded with zeros. The
host guards it: one stride must be 1, the others and the address multiples of 16 bytes, and no size or stride 0. A store
writes whole chunks of 16 bytes, so its rows must end on one. Where a loop picks the matrix, as a convolution's taps do,
its count becomes one more axis. On older cards Triton compiles descriptors back to pointers.
"""

import ast
import re
from dataclasses import replace
from itertools import takewhile

from search.ir.errors import NotApplicable
from search.ir.legality import is_invariant, require_independent_programs, require_no_early_start, rewritable
from search.ir.operations import LOADS
from search.ir.polynomial import ONE, Polynomial
from search.ir.value import Value
from search.ir.window import Window, window_of
from search.moves.loop_settings import unpipeline_descriptor_loops
from search.moves.structural import structural
from search.rewrite.descriptors import can_guard, conditions_of, provide_scratch, require_eager
from search.rewrite.layouts import with_one_layout_each
from search.rewrite.rewrite import Rewrite


# A descriptor's store goes through shared memory, which may leave too little for the loads' pipeline.
@structural(
    "descriptors",
    "load and store tiles through tensor descriptors (TMA)",
    arguments={"stores": (True, False)},
    weight=5,
    retune=True,
    prepare=with_one_layout_each,
)
def DESCRIPTORS(edit: Rewrite, stores: bool) -> None:
    require_no_early_start(edit.kernel)
    kernel = edit.kernel
    if not kernel.values("dot"):
        raise NotApplicable("the kernel has no tl.dot, and plain loads already stream at full speed")
    require_independent_programs(kernel, ", and a descriptor's copy would not")
    rewritable(kernel)
    found = (window_of(kernel, access) for access in kernel.accesses if kernel.can_edit(access))
    windows = [window for window in found if window and can_guard(kernel, conditions_of(kernel, window))]
    if not windows:
        raise NotApplicable("no 2-D tile is a zero-padded window on a strided matrix")
    if not stores and len({window.access.op for window in windows}) < 2:
        raise NotApplicable("it has no loads to take without the stores")
    windows = [window for window in windows if stores or window.access.op == "load"]
    edit.require_own(*(window.access for window in windows))
    edit.substitute({window.access: _through_descriptor(edit, window) for window in windows})
    require_eager(edit)
    edit.require(*(at for window in windows for at in conditions_of(kernel, window)))
    provide_scratch(edit)
    edit.then(unpipeline_descriptor_loops)


def _through_descriptor(edit: Rewrite, window: Window) -> Value:
    index, table, access = edit.kernel.index, edit.kernel.table, window.access
    axes = [*window.stacks, window.outer, replace(window.inner, stride=ONE)]
    layout = [
        table.make("tuple", *(index.value(getattr(at, part)) for at in axes)) for part in ("extent", "stride", "size")
    ]
    base = index.value(window.start + Polynomial.of(window.tensor), access["pointer"].dtype.is_wide)
    name = edit.text(edit.fresh(re.sub(r"(?i)_?ptr$", "", window.tensor.data.name).lower() + "_desc"))
    made, place = base.then("make_tensor_descriptor", *layout), _place(edit, window)
    speller = edit.speller(place)
    speller.again = [at for at in edit.kernel.function.upstream([made]) if at.op in LOADS]
    edit.before(place, f"{name.data} = {speller(made)}")
    # Descriptors take 32-bit offsets.
    int32, offsets = table.make("import", data="triton.language.int32"), [index.value(axis.offset) for axis in axes]
    at = table.make(
        "tuple", *(at if at.dtype.is_index and not at.dtype.is_wide else at.then("cast", int32) for at in offsets)
    )
    if access.op == "store":
        return name.then(
            "descriptor_store", at, access["value"].then("trans") if window.transposed else access["value"]
        )
    tile = name.then("descriptor_load", at)
    tile = tile.then("reshape", table.make("tuple", *layout[2].inputs[-2:])) if window.stacks else tile
    return tile.then("trans") if window.transposed else tile


def _place(edit: Rewrite, window: Window) -> ast.stmt:
    """Where to make the descriptor: outside every loop that it can leave, as soon as its parts are known."""
    kernel, function = edit.kernel, edit.kernel.function
    parts = [*window.start.atoms, *(atom for axis in (window.outer, window.inner) for atom in axis.extent.atoms)]
    loops = function.loops_around(window.access)
    left = [loop.node for loop in takewhile(lambda loop: all(is_invariant(kernel, at, loop) for at in parts), loops)]
    latest = left[-1] if left else function.statement(edit.nodes(window.access)[0])
    known = max((function.first.get(part, 0) for part in parts), default=0)
    block = kernel.body if function.block_of(latest) is kernel.node.body else function.block_of(latest)
    return next(at for at in block if at is latest or function.span[at][0] > known)
