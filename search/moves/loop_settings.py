"""Give one loop its own pipeline depth or unroll factor. Each is a knob from then on.

    for k in range(0, K, BK):   ->   for k in tl.range(0, K, BK, num_stages=3):

A launch's `num_stages` pipelines only the loads that feed a `tl.dot`; a loop's own pipelines them all. Always valid,
since `rewrite/unrolling.py` sees to it that an unrolled loop cannot stop before it starts.
"""

from functools import partial

from search.ir.errors import NotApplicable
from search.ir.function import Loop
from search.ir.kernel import Kernel
from search.ir.operations import LOADS
from search.moves.move import Move
from search.moves.structural import labelled, structural
from search.rewrite.rewrite import Rewrite


def _without(kernel: Kernel, keyword: str, innermost: bool) -> list[Loop]:
    loops = (loop for loop in kernel.loops if loop.kind == "range" and keyword not in loop.settings)
    return [loop for loop in loops if any(at.kind == "range" for at in loop.inner) != innermost]


def _set(edit: Rewrite, loop: Loop, keyword: str, value: str) -> None:
    edit.require_own(loop)
    edit.replace(loop.header.func, f"{edit.tl}.range")
    edit.set_keyword(loop.header, keyword, value)


def _setting(name: str, summary: str, keyword: str, value: str, innermost: bool = True) -> Move:
    def loops(kernel: Kernel) -> dict[str, Loop]:
        if not (innermost or kernel.values("dot")):
            raise NotApplicable("the kernel has no tl.dot")
        return labelled(kernel, (at for at in _without(kernel, keyword, innermost) if kernel.values(*LOADS, within=at)))

    otherwise = f"no {'inner' if innermost else 'outer'} for loop that loads is without {keyword}"
    return structural(name, summary, targets=loops, otherwise=otherwise)(partial(_set, keyword=keyword, value=value))


def unpipeline_descriptor_loops(edit: Rewrite) -> None:
    """An inner loop of one turn folds away, and Triton 3.6 cannot pipeline an outer one that makes descriptors."""
    for loop in _without(edit.kernel, "num_stages", innermost=False):
        if edit.kernel.values("make_tensor_descriptor", within=loop):
            _set(edit, loop, "num_stages", "1")


PIPELINE = _setting("pipeline", "pipeline the loads of a loop", "num_stages", "3")
UNROLL = _setting("unroll", "unroll a loop", "loop_unroll_factor", "2")
FLATTEN = _setting("flatten", "pipeline across the iterations of an outer loop", "flatten", "True", innermost=False)
