"""Move the tiles of a matrix kernel with tensor descriptors, which use the TMA unit on Hopper and later.

    tl.load(a_ptr + rows[:, None] * K + ks[None, :], mask, 0.0)   ->   a_desc.load([pid * BM, k])

Valid for a 2-D tile that is a window on a strided matrix, masked by that matrix's bounds and padded with zeros. The
host guards it: one stride must be 1, and the others and the address multiples of 16 bytes. Where a loop picks the
matrix, as a convolution's taps do, its count becomes one more axis. On older cards Triton compiles descriptors back to
pointers.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from search.analysis.editor import ATOM, PRODUCT, SUM, bracket
from search.analysis.errors import NotApplicable
from search.analysis.host import Host, hosts
from search.analysis.index import Index, is_spellable, lanes
from search.analysis.kernel import Access, Kernel
from search.analysis.polynomial import Polynomial
from search.analysis.rewrite import Rewrite
from search.analysis.tidy import without_dead_code
from search.moves.loop_settings import with_descriptor_loops_unpipelined
from search.moves.structural import structural

_ONE = Polynomial.of(1)
# A descriptor has at most five axes. One that picks the matrix had no bound, so it gets the largest.
_MOST_STACKS, _UNBOUNDED = 3, 2**31 - 1
# Triton asks for scratch in every launch, and a storage is made in half a tensor's time.
_SCRATCH = """def {name}(size, alignment, stream):
    return {torch}.UntypedStorage(size, device="cuda")"""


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
    stacks: tuple[_Axis, ...]
    """The leading axes, of which a tile takes one entry."""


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
    stacks = [_stack(kernel, index, address, atom) for atom in _moving(kernel, index, address, access)]
    if not all(stacks) or len(stacks) > (_MOST_STACKS if is_load else 0):
        return None
    for stack in filter(None, stacks):
        address -= stack.offset * stack.stride
    if inner.offset and not index.is_multiple(inner.offset, inner.size):
        return None
    named = [index.nodes[atom] for atom in address.atoms if atom in index.nodes]
    named += [index.nodes[atom] for axis in axes for atom in axis.extent.atoms if atom in index.nodes]
    writes = [write for node in named for name in ast.walk(node) for write in kernel.flow.reaching.get(name, ())]
    statements = [kernel.flow.statement(write) for write in writes if isinstance(write, ast.Name)]
    after = max(statements, key=lambda statement: statement.lineno, default=None)
    return _Window(access, tensors.pop(), address, outer, inner, transposed, after, tuple(filter(None, stacks)))


def _moving(kernel: Kernel, index: Index, address: Polynomial, access: Access) -> list[str]:
    """The address's atoms that change from step to step. A descriptor is too slow to make for each."""
    loops = [node for node in kernel.program.ancestors(access.call) if isinstance(node, ast.For | ast.While)]
    if len(kernel.loops) > 1:
        # A program that loops over whole tiles can afford one for each.
        loops = list(takewhile(lambda at: not (isinstance(at, ast.For) and kernel.follows_program(at.iter)), loops))
    counters = {loop.counter for loop in kernel.loops if loop.node in loops}
    return [
        atom
        for atom in sorted(address.atoms)
        if atom in counters
        or (atom in index.nodes and any(kernel.flow.varies_in(index.nodes[atom], at) for at in loops))
    ]


def _stack(kernel: Kernel, index: Index, address: Polynomial, atom: str) -> _Axis | None:
    count = Polynomial.of(atom)
    stride = address.where(lambda product: atom in product).divided(count)
    if not (stride and stride.atoms <= kernel.parameters.keys() and all(factor > 0 for _, factor in stride.terms)):
        return None
    is_usable = atom in index.nodes and _counts_up(kernel, index.nodes[atom])
    return _Axis(_ONE, count, Polynomial.of(_UNBOUNDED), stride) if is_usable else None


def _counts_up(kernel: Kernel, node: ast.expr) -> bool:
    """Whether it is a loop's count from 0, or a digit of one. Below 0 a descriptor would give zeros."""
    node = kernel.flow.resolve(node)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv | ast.Mod):
        return _counts_up(kernel, node.left)
    loops = [loop for loop in kernel.loops if loop.node.target is kernel.flow.write(node)]
    return any(kernel.integer(loop.start) == 0 and (kernel.integer(loop.step) or 1) > 0 for loop in loops)


def _guess_unit(host: Host, axis: _Axis) -> int:
    """Highest for the axis most likely to have stride 1. The guard has the last word."""
    given = host.given(str(axis.stride)) if str(axis.stride) in host.kernel.parameters else None
    match given and host.resolve(given):
        case ast.Call(ast.Attribute(tensor, "stride"), [at]) if (position := host.kernel.integer(at)) is not None:
            is_turned = ast.unparse(host.resolve(tensor)).endswith((".t()", ".T", ".mT"))
            return 9 - position % 9 if is_turned else position % 9
    return 99 * (axis.stride == _ONE)


def _rewrite(kernel: Kernel, launches: list[Host], windows: list[_Window]) -> str:
    edit = Rewrite(kernel)
    for window in windows:
        outer, inner, access = window.outer, window.inner, window.access
        name = edit.fresh(re.sub(r"(?i)_?ptr$", "", window.tensor).lower() + "_desc")
        axes = [*window.stacks, outer, replace(inner, stride=_ONE)]
        layout = ", ".join(_listed(getattr(axis, part) for axis in axes) for part in ("extent", "stride", "size"))
        made = f"{name} = {edit.tl}.make_tensor_descriptor({_address(edit, window)}, {layout})"
        if window.after and hasattr(window.after, "body"):
            edit.before(window.after.body[0], made)
        elif window.after:
            edit.after(window.after, made)
        else:
            edit.before(edit.body[0], made)
        at, flip = _listed(_offset(edit, axis) for axis in axes), ".T" * window.transposed
        if access.op == "load":
            flat = f".reshape({outer.size}, {inner.size})" * bool(window.stacks)
            edit.replace(access.call, f"{name}.load({at}){flat}{flip}")
        elif access.value:
            edit.replace(access.call, f"{name}.store({at}, {edit.of(access.value, ATOM if flip else 0)}{flip})")
    setup = []
    if not all(map(_has_allocator, launches)):
        allocator = edit.fresh("descriptor_scratch")
        edit.define(_SCRATCH.format(name=allocator, torch=edit.module("torch")))
        setup = [f"{edit.module('triton')}.set_allocator({allocator})"]
    edit.guard(launches, lambda host: _condition(edit, host, windows), lambda host: setup)
    source = without_dead_code(kernel.again(edit.result()))
    if any(len(kernel.again(source).flow.writes[w.tensor]) > 1 for w in windows if w.after):
        raise NotApplicable("a pointer argument is advanced for another use")
    return with_descriptor_loops_unpipelined(kernel.again(source))


def _has_allocator(host: Host) -> bool:
    block, program = host.kernel.block_of(host.statement), host.kernel.program
    steps = (step.value for step in block[: block.index(host.statement)] if isinstance(step, ast.Expr))
    return "triton.set_allocator" in map(program.called, steps)


def _listed(values: Iterable[object]) -> str:
    return f"[{', '.join(map(str, values))}]"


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
        steps = [window.outer.stride, *(stack.stride for stack in window.stacks)]
        for product, factor in (window.base - Polynomial.of(window.tensor)).terms:
            steps.append(Polynomial(((tuple(atom for atom in product if atom in parameters), abs(factor)),)))
        for step in (step for step in steps if step is steps[0] or step.divided(steps[0]) is None):
            tests.append(f"{bracket(edit.on_host(host, str(step)), PRODUCT)} * {tensor}.element_size() % 16 == 0")
    return " and ".join(tests)
