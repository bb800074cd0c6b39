"""Give one loop its own pipeline depth or unroll factor. Each is a knob from then on.

    for k in range(0, K, BK):   ->   for k in tl.range(0, K, BK, num_stages=3):

A launch's `num_stages` pipelines only the loads that feed a `tl.dot`; a loop's own pipelines them all. Always valid.
"""

from search.analysis.errors import NotApplicable
from search.analysis.kernel import Kernel
from search.analysis.rewrite import Rewrite
from search.moves.structural import structural
from search.source.program import argument


def _with_setting(kernel: Kernel, keyword: str, value: str, innermost: bool = True) -> list[str]:
    variants = []
    for loop in kernel.loops:
        holds_another = len(kernel.calls("range", within=loop.node)) > 1
        loads = kernel.calls("load", "descriptor_load", within=loop.node)
        if (
            kernel.op(loop.call) == "range"
            and loads
            and holds_another != innermost
            and not argument(loop.call, keyword)
        ):
            edit = Rewrite(kernel)
            edit.replace(loop.call.func, f"{edit.tl}.range")
            edit.set_keyword(loop.call, keyword, value)
            variants.append(edit.result())
    if not variants:
        raise NotApplicable(f"no {'inner' if innermost else 'outer'} for loop that loads is without {keyword}")
    return variants


def with_descriptor_loops_unpipelined(kernel: Kernel) -> str:
    """An inner loop of one turn folds away, and Triton 3.6 cannot pipeline an outer one that makes descriptors."""
    edit = Rewrite(kernel)
    for loop in kernel.loops:
        is_outer = kernel.op(loop.call) == "range" and len(kernel.calls("range", within=loop.node)) > 1
        if (
            is_outer
            and kernel.calls("make_tensor_descriptor", within=loop.node)
            and not argument(loop.call, "num_stages")
        ):
            edit.replace(loop.call.func, f"{edit.tl}.range")
            edit.set_keyword(loop.call, "num_stages", "1")
    return edit.result()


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
