"""What the host must test and provide before a kernel makes tensor descriptors."""

import ast
from collections.abc import Iterable

from search.ir.conditions import Condition, Kind, condition
from search.ir.errors import NotApplicable
from search.ir.function import Branch
from search.ir.kernel import Kernel
from search.ir.launch import Launch
from search.ir.polynomial import ONE, Polynomial
from search.ir.value import Value
from search.ir.window import LARGEST, Window
from search.rewrite.rewrite import Rewrite

# Triton asks for scratch in every launch, and allocating it takes 2 µs.
_SCRATCH = """def {name}(size, alignment, stream, kept={{}}):
    # A stream's kernels run one after another, so they can share it. A graph may be replayed on any stream.
    if {torch}.cuda.is_current_stream_capturing():
        return {torch}.UntypedStorage(size, device="cuda")
    key = {torch}._C._cuda_getDevice(), stream
    if key not in kept or kept[key][0] < size:
        kept[key] = size, {torch}.UntypedStorage(size, device="cuda")
    return kept[key][1]"""


def require_eager(edit: Rewrite) -> None:
    """torch.compile traces neither an address nor an allocator, so it gets the old kernel."""
    edit.require(condition(Kind.EAGER, edit.kernel.table.make("import", data="torch")))


def provide_scratch(edit: Rewrite) -> None:
    launches = edit.launches()
    if not all(_has_allocator(at.launch) for at in launches):
        allocator = edit.fresh("descriptor_scratch")
        edit.define(_SCRATCH.format(name=allocator, torch=edit.module("torch")))
        # `triton.set_allocator` sets this variable, but gives no way to put the host program's allocator back.
        variable = edit.constant("ALLOCATOR", f"{edit.module('triton')}.runtime._allocation._allocator")
        token = edit.fresh("allocator_before")
        for launch in launches:
            edit.when_guarded(launch, f"{token} = {variable}.set({allocator})", undo=f"{variable}.reset({token})")


def _has_allocator(launch: Launch) -> bool:
    program, host = launch.program, launch.host
    holder = program.parent[launch.statement]
    if isinstance(holder, ast.Try) and any(
        getattr(at, "attr", "") == "_allocator" for at in program.reach(*holder.finalbody)
    ):
        return True
    setting = (call for call in host.values("call") if call.inputs[0].data == "triton.set_allocator")
    return any(host.dominates(host.statement(host.places[call][0]), launch.call) for call in setting)


def can_guard(kernel: Kernel, conditions: Iterable[Condition[Value]]) -> bool:
    operands = {operand for at in conditions for operand in at.operands}
    try:
        return all(launch.spell(operand) for launch in Rewrite(kernel).launches() for operand in operands)
    except NotApplicable:
        return False


def conditions_of(kernel: Kernel, window: Window) -> list[Condition[Value]]:
    tensor, inner, value, found = window.tensor, window.inner, kernel.index.value, []
    region = kernel.function.region(window.access)
    if region and any(isinstance(at, Branch) and not at.is_exit for at in region.outwards()):
        found.append(condition(Kind.PRESENT, tensor))
    if inner.stride != ONE:
        found.append(condition(Kind.UNIT, value(inner.stride)))
    found.append(condition(Kind.ALIGNED, tensor))
    strides = [window.outer.stride, *(stack.stride for stack in window.stacks)]
    steps = list(strides)
    for product, factor in window.start.terms.items():
        steps.append(Polynomial([(tuple(atom for atom in product if atom.op == "parameter"), abs(factor))]))
    chunked = [step for step in steps if step is steps[0] or step.divided(steps[0]) is None]
    if inner.limit and window.access.op == "store":
        chunked.append(inner.limit)
    # The gate has seen a tile that is a number, and its value here would not follow the knob.
    tile = inner.size.atom
    if (
        tile
        and tile.op == "parameter"
        and any((at := launch.given(tile.data.name)) and at.literal is None for launch in kernel.launches)
    ):
        chunked.append(inner.size)
    found += [condition(Kind.WHOLE_CHUNKS, value(step), tensor) for step in chunked]
    sizes = [axis.limit for axis in (window.outer, inner) if axis.limit] + strides
    return found + [condition(Kind.WITHIN, value(size), kernel.table.constant(LARGEST)) for size in sizes if size.atoms]
