"""Give one loop its own pipeline depth or unroll factor. Each is a knob from then on.

    for k in range(0, K, BK):   ->   for k in tl.range(0, K, BK, num_stages=3):

A launch's `num_stages` pipelines only the loads that feed a `tl.dot`; a loop's own pipelines them all. Always valid.
"""

from search.analysis.errors import NotApplicable
from search.analysis.kernel import Kernel, Loop
from search.analysis.rewrite import Rewrite
from search.moves.structural import structural
from search.source.program import argument


def _loops_without(kernel: Kernel, keyword: str, innermost: bool) -> list[Loop]:
    return [
        loop
        for loop in kernel.loops
        if kernel.op(loop.call) == "range"
        and (len(kernel.calls("range", within=loop.node)) > 1) != innermost
        and not argument(loop.call, keyword)
    ]


def _set(kernel: Kernel, loops: list[Loop], keyword: str, value: str) -> str:
    edit = Rewrite(kernel)
    for loop in loops:
        edit.replace(loop.call.func, f"{edit.tl}.range")
        edit.set_keyword(loop.call, keyword, value)
    return edit.result()


def _with_setting(kernel: Kernel, keyword: str, value: str, innermost: bool = True) -> list[str]:
    variants = [
        _set(kernel, [loop], keyword, value)
        for loop in _loops_without(kernel, keyword, innermost)
        if kernel.calls("load", "descriptor_load", within=loop.node)
    ]
    if not variants:
        raise NotApplicable(f"no {'inner' if innermost else 'outer'} for loop that loads is without {keyword}")
    return variants


def with_descriptor_loops_unpipelined(kernel: Kernel) -> str:
    """An inner loop of one turn folds away, and Triton 3.6 cannot pipeline an outer one that makes descriptors."""
    outer = _loops_without(kernel, "num_stages", innermost=False)
    making = [loop for loop in outer if kernel.calls("make_tensor_descriptor", within=loop.node)]
    return _set(kernel, making, "num_stages", "1")


@structural("pipeline", "pipeline the loads of a loop")
def PIPELINE(kernel: Kernel) -> list[str]:
    return _with_setting(kernel, "num_stages", "3")


@structural("unroll", "unroll a loop")
def UNROLL(kernel: Kernel) -> list[str]:
    return _with_setting(kernel, "loop_unroll_factor", "2")


@structural("flatten", "pipeline across the iterations of an outer loop")
def FLATTEN(kernel: Kernel) -> list[str]:
    if not kernel.calls("dot"):
        raise NotApplicable("the kernel has no tl.dot")
    return _with_setting(kernel, "flatten", "True", innermost=False)
