"""Move the tiles of a matrix kernel with tensor descriptors, which use the TMA unit on Hopper and later.

    tl.load(a_ptr + rows[:, None] * K + ks[None, :], mask, 0.0)   ->   a_desc.load([pid * BM, k])

Valid for a 2-D tile that is a window on a strided matrix, masked by that matrix's bounds and padded with zeros. The
host guards it: one stride must be 1, and the others and the address multiples of 16 bytes. On older cards Triton
compiles descriptors back to pointers.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from search.analysis.editor import ATOM, PRODUCT, SUM, bracket
from search.analysis.errors import NotApplicable
from search.analysis.host import Host, hosts
from search.analysis.index import Index, is_spellable, lanes
from search.analysis.kernel import Access, Kernel
from search.analysis.polynomial import Polynomial
from search.analysis.rewrite import Rewrite
from search.analysis.tidy import without_dead_code
from search.moves.structural import structural

_ONE = Polynomial.of(1)
_SCRATCH = """def {name}(size, alignment, stream):
    return {torch}.empty(size, dtype={torch}.int8, device="cuda")"""


@dataclass(frozen=True)
class _Axis:
    size: Polynomial
    offset: Polynomial
    extent: Polynomial
    stride: Polynomial


@dataclass(frozen=True)
class _Window:
    access: Access
    tensor: str
    base: Polynomial
    outer: _Axis
    inner: _Axis
    transposed: bool
    after: ast.stmt | None
    """The last statement that the base depends on."""


@structural("descriptors", "load and store tiles through tensor descriptors (TMA)", weight=5, retune=True)
def DESCRIPTORS(kernel: Kernel) -> Iterator[str]:
    if not kernel.calls("dot"):
        raise NotApplicable("the kernel has no tl.dot, and plain loads already stream at full speed")
    launches = hosts(kernel)
    windows = [window for access in kernel.accesses if (window := _window(kernel, launches[0], access))]
    if not windows:
        raise NotApplicable("no 2-D tile is a zero-padded window on a strided matrix")
    yield _rewrite(kernel, launches, windows)
    # A descriptor's store goes through shared memory, which may leave too little for the loads' pipeline.
    if loads := [window for window in windows if window.access.op == "load"]:
        yield _rewrite(kernel, launches, loads)


def _window(kernel: Kernel, host: Host, access: Access) -> _Window | None:
    is_load, index = access.op == "load", Index(kernel, unwrap=access.op == "load")
    padding = kernel.flow.resolve(access.value) if is_load and access.value else ast.Constant(0)
    if access.op not in ("load", "store") or not (isinstance(padding, ast.Constant) and padding.value == 0):
        return None
    address = index.of(access.pointer)
    conditions = index.conditions(access.mask) if access.mask else []
    if conditions is None or sorted(found := lanes(address)) != [0, 1] or len(kernel.shape(access.call) or ()) != 2:
        return None
    bounds = {index.bound(difference) for difference in conditions + index.wrapped}
    by_axis = {bound.axis: bound for bound in bounds if bound}
    if len(by_axis) != len(bounds):
        return None
    axes = []
    for axis in (1, 0):
        (lane, size), bound = found[axis], by_axis.get(axis)
        stride = address.where(lambda product, atom=str(lane): atom in product).divided(lane)  # type: ignore[misc]
        if not (stride and stride.atoms <= kernel.parameters.keys()) or (bound and bound.lane != lane):
            return None
        axes.append(_Axis(size, bound.offset if bound else Polynomial(), bound.limit if bound else size, stride))
        address -= (axes[-1].offset + lane) * stride
    tensors = address.where(lambda product: len(product) == 1).atoms & kernel.parameters.keys()
    transposed = _guess_unit(host, axes[0]) > _guess_unit(host, axes[1])
    outer, inner = axes[::-1] if transposed else axes
    if len(tensors) != 1 or not is_spellable(address) or len(inner.stride.terms) > 1:
        return None
    if inner.stride != _ONE and str(inner.stride) not in kernel.parameters:
        return None
    # A descriptor is too slow to make in the loop that uses it.
    named = [index.nodes[atom] for atom in address.atoms if atom in index.nodes]
    loop = next((node for node in kernel.program.ancestors(access.call) if isinstance(node, ast.For | ast.While)), None)
    is_tile_loop = isinstance(loop, ast.For) and kernel.follows_program(loop.iter) and len(kernel.loops) > 1
    counters = {other.counter for other in kernel.loops} & address.atoms
    if loop and not is_tile_loop and (counters or any(kernel.flow.varies_in(node, loop) for node in named)):
        return None
    if inner.offset and not index.is_multiple(inner.offset, inner.size):
        return None
    named += [index.nodes[atom] for axis in axes for atom in axis.extent.atoms if atom in index.nodes]
    writes = [write for node in named for name in ast.walk(node) for write in kernel.flow.reaching.get(name, ())]
    statements = [kernel.flow.statement(write) for write in writes if isinstance(write, ast.Name)]
    after = max(statements, key=lambda statement: statement.lineno, default=None)
    return _Window(access, tensors.pop(), address, outer, inner, transposed, after)


def _guess_unit(host: Host, axis: _Axis) -> int:
    """Highest for the axis most likely to have stride 1. The guard has the last word."""
    given = host.given(str(axis.stride)) if str(axis.stride) in host.kernel.parameters else None
    position = re.search(r"stride\((-?\d)\)$", ast.unparse(host.resolve(given))) if given else None
    return 99 if axis.stride == _ONE else int(position[1]) % 9 if position else 0


def _rewrite(kernel: Kernel, launches: list[Host], windows: list[_Window]) -> str:
    edit = Rewrite(kernel)
    for window in windows:
        outer, inner, access = window.outer, window.inner, window.access
        name = edit.fresh(re.sub(r"(?i)_?ptr$", "", window.tensor).lower() + "_desc")
        layout = f"[{outer.extent}, {inner.extent}], [{outer.stride}, 1], [{outer.size}, {inner.size}]"
        made = f"{name} = {edit.tl}.make_tensor_descriptor({_address(edit, window)}, {layout})"
        if window.after and hasattr(window.after, "body"):
            edit.before(window.after.body[0], made)
        elif window.after:
            edit.after(window.after, made)
        else:
            edit.before(edit.body[0], made)
        at, flip = f"[{_offset(edit, outer)}, {_offset(edit, inner)}]", ".T" * window.transposed
        if access.op == "load":
            edit.replace(access.call, f"{name}.load({at}){flip}")
        elif access.value:
            edit.replace(access.call, f"{name}.store({at}, {edit.of(access.value, ATOM if flip else 0)}{flip})")
    allocator = edit.fresh("descriptor_scratch")
    edit.define(_SCRATCH.format(name=allocator, torch=edit.module("torch")))
    setup = [f"{edit.module('triton')}.set_allocator({allocator})"]
    edit.guard(launches, lambda host: _condition(edit, host, windows), lambda host: setup)
    source = without_dead_code(kernel.again(edit.result()))
    if any(len(kernel.again(source).flow.writes[w.tensor]) > 1 for w in windows if w.after):
        raise NotApplicable("a pointer argument is advanced for another use")
    return source


def _address(edit: Rewrite, window: _Window) -> str:
    """The polynomial has no types, so where the pointer had 64-bit offsets they are put back."""
    kernel, rest = edit.kernel, window.base - Polynomial.of(window.tensor)
    if _is_wide(kernel, window.access.pointer):
        rest = rest.renamed(
            lambda atom: atom if atom in kernel.parameters else f"{edit.tl}.cast({atom}, {edit.tl}.int64)"
        )
    return f"{window.tensor} + {bracket(str(rest), SUM)}" if rest else window.tensor


def _offset(edit: Rewrite, axis: _Axis) -> str:
    """Descriptors take 32-bit offsets."""
    named = [read for atom in axis.offset.atoms for read in edit.kernel.reads(atom)]
    is_wide = any(_is_wide(edit.kernel, read) for read in named) or "int64" in str(axis.offset)
    return f"{edit.tl}.cast({axis.offset}, {edit.tl}.int32)" if is_wide else str(axis.offset)


def _is_wide(kernel: Kernel, node: ast.expr) -> bool:
    return any("int64" in ast.unparse(call) for call in kernel.calls("to", "cast") if call in kernel.flow.feeds(node))


def _condition(edit: Rewrite, host: Host, windows: list[_Window]) -> str:
    tests, parameters = [], edit.kernel.parameters
    for window in windows:
        tensor = bracket(edit.on_host(host, window.tensor))
        if window.inner.stride != _ONE:
            tests.append(f"{edit.on_host(host, str(window.inner.stride))} == 1")
        tests.append(f"{tensor}.data_ptr() % 16 == 0")
        steps = [window.outer.stride]
        for product, factor in (window.base - Polynomial.of(window.tensor)).terms:
            steps.append(Polynomial(((tuple(atom for atom in product if atom in parameters), abs(factor)),)))
        for step in (step for step in steps if step is steps[0] or step.divided(steps[0]) is None):
            tests.append(f"{bracket(edit.on_host(host, str(step)), PRODUCT)} * {tensor}.element_size() % 16 == 0")
    first, *others = dict.fromkeys(tests)
    return "(\n" + "".join(f"{edit.unit}{line}\n" for line in [first, *(f"and {test}" for test in others)]) + ")"
