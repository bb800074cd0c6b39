"""A kernel for each way in which its launches lay their matrices out.

    matmul_kernel[grid](x, weight.t(), ...)    ->   matmul_kernel[grid](x, weight.t(), ...)
    matmul_kernel[grid](grad, weight, ...)          matmul_kernel2[grid](grad, weight, ...)

A copy by TMA is written for one contiguous axis, so launches with another would get only its fallback.
"""

from contextlib import suppress
from functools import lru_cache

from search.ir.buffers import is_turned
from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel, kernels
from search.ir.launch import Launch
from search.rewrite.guards import guards
from search.rewrite.hosts import flattened, with_own_kernel

Layout = frozenset[str]
"""The parameters that are given a stride of a transposed view."""


@lru_cache(maxsize=32)
def with_one_layout_each(source: str) -> str:
    """Unchanged, unless a product's launches differ, or a function that launches it hides a transpose."""
    if not any(map(_takes_strides, kernels(source))):
        return source
    flat = flattened(source)
    seen = {kernel.name: list(_by_layout(kernel)) for kernel in kernels(source)}
    found = {kernel.name: list(_by_layout(kernel)) for kernel in kernels(flat) if _takes_strides(kernel)}
    if all(len(layouts) == 1 and layouts == seen.get(name) for name, layouts in found.items()):
        return source
    for name, layouts in found.items():
        for layout in layouts[1:]:
            kernel = next(at for at in kernels(flat) if at.name == name)
            with suppress(NotApplicable):
                flat = with_own_kernel(kernel, *_by_layout(kernel)[layout]).text.source
    return flat


def _takes_strides(kernel: Kernel) -> bool:
    """A kernel with a guard is left out, since its fallback is paired with it by name."""
    if not kernel.values("dot") or any(guard.launch in kernel.launches for guard in guards(kernel.graph)):
        return False
    given = (launch.given(name) for launch in kernel.launches for name in kernel.parameters)
    return any(at and at.op == "stride" for at in given)


def _by_layout(kernel: Kernel) -> dict[Layout, list[Launch]]:
    found: dict[Layout, list[Launch]] = {}
    for launch in kernel.launches:
        given = {name: launch.given(name) for name in kernel.parameters}
        turned = (name for name, at in given.items() if at and at.op == "stride" and is_turned(at.inputs[0]))
        found.setdefault(frozenset(turned), []).append(launch)
    return found
