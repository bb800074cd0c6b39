"""Triton counts an unrolled loop's turns without a sign, so one that stops before it starts runs on and on."""

from search.ir.function import Loop
from search.ir.kernel import Kernel, kernels
from search.rewrite.constants import is_count
from search.rewrite.rewrite import Rewrite


def with_unrolled_loops_bounded(source: str) -> str:
    """Each such loop then stops where it starts. Any rewrite may have given one other bounds."""
    for number in range(len(kernels(source)) if "loop_unroll_factor" in source else 0):
        edit = Rewrite(kernel := kernels(source)[number])
        for loop in (at for at in kernel.loops if "loop_unroll_factor" in at.settings and kernel.can_edit(at)):
            step, given = loop.bounds[2], loop.header.args
            bound = "minimum" if (step.number or 0) < 0 or step.op == "neg" else "maximum"
            if given and loop.node in kernel.function.span and not _is_bounded(kernel, loop, bound):
                start, stop = (edit.of(given[0]), given[1]) if given[1:] else ("0", given[0])
                edit.replace(stop, f"{edit.tl}.{bound}({edit.of(stop)}, {start})")
        source = edit.result()
    return source


def _is_bounded(kernel: Kernel, loop: Loop, bound: str) -> bool:
    start, stop, _ = loop.bounds
    if stop.op == bound and start in stop.inputs:
        return True
    if start.number is not None and stop.number is not None:
        return stop.number >= start.number if bound == "maximum" else stop.number <= start.number
    return bound == "maximum" and start.number == 0 and is_count(kernel, stop)
