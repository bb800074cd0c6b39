"""A 2-D tile as a window on a strided matrix, which is what a tensor descriptor can load or store."""

from dataclasses import dataclass, field
from itertools import takewhile

from search.ir.buffers import is_turned, operator_of
from search.ir.index import Bound, is_scalar, lanes
from search.ir.kernel import Kernel
from search.ir.legality import may_overlap
from search.ir.operations import REDUCTIONS, SCANS, WRITES
from search.ir.polynomial import ONE, Polynomial
from search.ir.value import Value

# A descriptor has at most five axes, each under 2**31. One that picks the matrix had no bound, so it gets the most.
MOST_STACKS, LARGEST = 3, 2**31 - 1


@dataclass(frozen=True)
class Axis:
    size: Polynomial
    offset: Polynomial
    extent: Polynomial
    stride: Polynomial
    limit: Polynomial = field(default_factory=Polynomial)
    """The extent, where a mask gives it."""


@dataclass(frozen=True)
class Window:
    access: Value
    tensor: Value
    start: Polynomial
    """How far into the tensor the matrix begins."""
    outer: Axis
    inner: Axis
    transposed: bool
    stacks: tuple[Axis, ...]
    """The leading axes, of which a tile takes one entry."""


def window_of(kernel: Kernel, access: Value) -> Window | None:
    is_load, index, padding = access.op == "load", kernel.index, access.get("other")
    if access.op not in ("load", "store") or access.rank != 2 or (padding and padding.literal != 0):
        return None
    address, wrapped = index.of(access["pointer"]), list[Polynomial]()
    if is_load:
        address, wrapped = index.unwrapped(address)
    conditions = index.conditions(access["mask"]) if "mask" in access.names else []
    if conditions is None or sorted(found := lanes(address)) != [0, 1]:
        return None
    conditions = [at for at in conditions if not _is_implied(kernel, at, conditions)]
    # `index % n < n` always holds, and so bounds nothing.
    opened = [index.unwrapped(at)[0] if wrapped else at for at in conditions]
    bounds = {index.bound(difference) for difference in opened + wrapped}
    by_axis = {bound.axis: bound for bound in bounds if bound}
    if len(by_axis) != len(bounds) or (is_load and _may_be_stale(kernel, access)):
        return None
    # Below 0 a descriptor gives zeros, where the mask had no bound.
    if any(factor < 0 for edge in by_axis.values() for factor in edge.offset.terms.values()):
        return None
    if not all(edge and _is_discarded(kernel, access, edge) for edge in bounds - _masked(kernel, access)):
        return None
    axes = []
    for axis in (1, 0):
        lane, bound = found[axis], by_axis.get(axis)
        size, stride = index.size(lane), address.coefficient(lane)
        if not _is_of_arguments(stride) or (bound and bound.lane is not lane):
            return None
        axes.append(
            Axis(size, bound.offset, bound.limit, stride, bound.limit)
            if bound
            else Axis(size, Polynomial(), size, stride)
        )
        address -= (axes[-1].offset + Polynomial.of(lane)) * stride
    tensors = [at for at in kernel.tensors(access["pointer"]) if address.coefficient(at) == ONE]
    transposed = guess_unit(kernel, axes[0].stride) > guess_unit(kernel, axes[1].stride)
    outer, inner = axes[::-1] if transposed else axes
    if len(tensors) != 1 or not is_scalar(address) or not (inner.stride == ONE or inner.stride.atom):
        return None
    stacks = [_stack(kernel, address, atom) for atom in _moving(kernel, address, access)]
    if not all(stacks) or len(stacks) > (MOST_STACKS if is_load else 0) or inner.offset.divided(inner.size) is None:
        return None
    for stack in filter(None, stacks):
        address -= stack.offset * stack.stride
    start = address - Polynomial.of(tensors[0])
    return Window(access, tensors[0], start, outer, inner, transposed, tuple(filter(None, stacks)))


def _is_implied(kernel: Kernel, difference: Polynomial, among: list[Polynomial]) -> bool:
    """Whether it is a test of a loop's first tile, beside the same test of the current one."""
    sizes = map(kernel.index.size, lanes(difference).values())
    ahead = ((other - difference).divided(size) for size in sizes for other in among)
    return any(tiles and tiles.atom and tiles.atom.op == "iteration" for tiles in ahead)


def _is_of_arguments(stride: Polynomial) -> bool:
    return bool(stride) and all(atom.op in ("parameter", "named") for atom in stride.atoms)


def _masked(kernel: Kernel, access: Value) -> set[Bound | None]:
    mask = access.get("mask")
    return set(map(kernel.index.bound, (mask and kernel.index.conditions(mask)) or ()))


def _is_discarded(kernel: Kernel, load: Value, bound: Bound) -> bool:
    """Whether lanes that wrap around reach no result. A descriptor gives them zeros, and not the first rows again."""
    fed = kernel.function.downstream([load])
    dots = [at for at in fed if at.op == "dot" and not fed.keys().isdisjoint(at.inputs[:2])]
    if len(dots) > 1 or any(at.op in ("helper", "descriptor_store", *REDUCTIONS, *SCANS) for at in fed):
        return False
    return bool(bound.offset) and all(
        any(
            at and (at.size, at.offset, at.limit) == (bound.size, bound.offset, bound.limit)
            for at in _masked(kernel, write)
        )
        for write in fed
        if write.op in WRITES
    )


def _may_be_stale(kernel: Kernel, load: Value) -> bool:
    """A descriptor's copy does not wait for the program's own earlier writes."""
    end = max([kernel.function.first[load], *(loop.span[1] for loop in kernel.function.loops_around(load))])
    return "volatile" in load.names or any(
        may_overlap(kernel, load, at) for at in kernel.values(*WRITES, within=(0, end))
    )


def _moving(kernel: Kernel, address: Polynomial, access: Value) -> list[Value]:
    """The address's atoms that change from step to step. A descriptor is too slow to make for each."""
    loops = kernel.function.loops_around(access)
    if len(kernel.loops) > 1:
        # A program that loops over whole tiles can afford one for each.
        loops = list(takewhile(lambda loop: not any(kernel.follows(at, "program_id") for at in loop.bounds), loops))
    return [atom for atom in address.atoms if not atom.loops.isdisjoint(loops)]


def _stack(kernel: Kernel, address: Polynomial, atom: Value) -> Axis | None:
    stride = address.coefficient(atom)
    is_usable = _is_of_arguments(stride) and all(factor > 0 for factor in stride.terms.values()) and _counts_up(atom)
    return Axis(ONE, Polynomial.of(atom), Polynomial.of(LARGEST), stride) if is_usable else None


def _counts_up(value: Value) -> bool:
    """Whether it is a loop's count from 0, or a digit of one. Below 0 a descriptor would give zeros."""
    if value.op in ("floordiv", "mod", "named"):
        return _counts_up(value.inputs[0])
    bounds: tuple[Value, ...] = value.data.bounds if value.op in ("counter", "iteration") else ()
    return bool(bounds[2:]) and bounds[0].literal == 0 and (bounds[2].integer or 1) > 0


def guess_unit(kernel: Kernel, step: Polynomial) -> int:
    """Highest for the stride that is most likely to be 1. The guard has the last word."""
    stride = step.atom
    match kernel.launches[0].given(stride.data.name) if stride and stride.op == "parameter" else None:
        case Value("stride", (tensor, at)) if at.integer is not None:
            moved = operator_of(tensor)
            if moved and moved.name == "movedim" and [own.integer for own in moved.operands[1:]] == [-1, at.integer]:
                return 98
            return 9 - at.integer % 9 if is_turned(tensor) else at.integer % 9
        case Value() as given if given.literal == 1:
            return 99
    return 99 * (step == ONE)
