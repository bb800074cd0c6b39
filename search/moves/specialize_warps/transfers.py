"""How a tile can travel between memory and a ring: as a box for the TMA unit, or gathered in chunks of 16 bytes."""

from dataclasses import dataclass, replace

from search.ir.conditions import Condition, Kind, condition
from search.ir.index import is_lane, is_never_negative, is_scalar
from search.ir.kernel import Kernel
from search.ir.polynomial import ONE, Polynomial
from search.ir.value import Value
from search.ir.window import LARGEST, MOST_STACKS, Axis, Window, guess_unit, window_of
from search.rewrite.descriptors import can_guard, conditions_of


@dataclass(frozen=True)
class Transfer:
    access: Value
    tensor: Value
    transposed: bool
    """Whether the tile's first axis is the contiguous one."""
    conditions: tuple[Condition[Value], ...]
    window: Window | None = None
    """None for one that is gathered."""
    whole: tuple[Value, ...] = ()
    """For one that is gathered: the sizes that the host has found to be multiples of 16 bytes."""

    @property
    def kind(self) -> object:
        """Those of one kind can take turns in a ring."""
        return self.access.op, self.tensor, self.transposed, self.access.shape, bool(self.window)

    @property
    def matrix(self) -> object:
        """Those of one kind and matrix can share a descriptor."""
        axes = (*self.window.stacks, self.window.outer, self.window.inner) if self.window else ()
        return [(at.extent, at.stride) for at in axes]


def transfer_of(kernel: Kernel, access: Value) -> Transfer | None:
    is_described = access.op.startswith("descriptor_")
    window = _described(kernel, access) if is_described else window_of(kernel, access)
    if window and (window := _for_all_programs(kernel, window)):
        found = Transfer(access, window.tensor, window.transposed, tuple(conditions_of(kernel, window)), window)
        if can_guard(kernel, found.conditions):
            return found
    gathered = _gathered(kernel, access) if access.op == "load" else None
    return gathered if gathered and can_guard(kernel, gathered.conditions) else None


def _described(kernel: Kernel, access: Value) -> Window | None:
    made, index = access["pointer"], kernel.index
    if made.op != "make_tensor_descriptor" or "padding_option" in made.names:
        return None
    lists = [at.plain for at in (made["block_shape"], access["offsets"], made["shape"], made["strides"])]
    if any(at.op != "tuple" or len(at.inputs) < 2 for at in lists):
        return None
    *stacks, outer, inner = (Axis(*map(index.of, parts)) for parts in zip(*(at.inputs for at in lists), strict=True))
    tensors = list(kernel.tensors(made["base"]))
    if len(tensors) != 1 or any(at.size != ONE for at in stacks):
        return None
    start = index.of(made["base"]) - Polynomial.of(tensors[0])
    return Window(access, tensors[0], start, outer, inner, False, tuple(stacks))


def _for_all_programs(kernel: Kernel, window: Window) -> Window | None:
    """A descriptor is made once, so whatever picks the matrix becomes a further axis of it."""
    steps: dict[Polynomial, Polynomial] = {}
    for product, factor in window.start.terms.items():
        count = tuple(atom for atom in product if not kernel.is_fixed(atom))
        # Below 0 a descriptor gives zeros.
        if not (count and factor > 0 and all(map(is_never_negative, count))):
            return None
        stride = Polynomial([(tuple(filter(kernel.is_fixed, product)), factor)])
        steps[stride] = steps.get(stride, Polynomial()) + Polynomial([(count, 1)])
    stacks = (*(Axis(ONE, count, Polynomial.of(LARGEST), stride) for stride, count in steps.items()), *window.stacks)
    sizes = (at for axis in (*stacks, window.outer, window.inner) for at in (*axis.extent.atoms, *axis.stride.atoms))
    is_usable = len(stacks) <= MOST_STACKS and all(map(kernel.is_fixed, sizes)) and all(map(_may_be_whole, steps))
    return replace(window, start=Polynomial(), stacks=stacks) if is_usable else None


def _may_be_whole(step: Polynomial) -> bool:
    """Whether so many elements can be a multiple of 16 bytes."""
    return all(product or factor % 4 == 0 for product, factor in step.terms.items())


def rows_of(kernel: Kernel, access: Value) -> tuple[Value, Value] | None:
    """A matrix tile's tensor, and the lane along which it is likeliest to be contiguous."""
    address = kernel.index.of(access["pointer"])
    tensors = [at for at in kernel.tensors(access["pointer"]) if address.coefficient(at) == ONE]
    lanes = [at for at in address.atoms if is_lane(at) and _is_unit(address.coefficient(at))]
    if access.rank != 2 or len(tensors) != 1 or not lanes:
        return None
    return tensors[0], max(lanes, key=lambda at: guess_unit(kernel, address.coefficient(at)))


def _gathered(kernel: Kernel, load: Value) -> Transfer | None:
    address, padding = kernel.index.of(load["pointer"]), load.get("other")
    if not (rows := rows_of(kernel, load)) or (padding and padding.literal != 0):
        return None
    tensor, lane = rows
    stride, (axis,) = address.coefficient(lane), lane.data
    edges = _edges(kernel, load["mask"], lane) if "mask" in load.names else []
    if edges is None:
        return None
    rests = [address - Polynomial.of(tensor) - stride * Polynomial.of(lane), *edges]
    if any(at.op == "laid" and axis in at.data for rest in rests for at in rest.atoms):
        return None
    whole = _chunked(kernel, rests, kernel.index.size(lane))
    if whole is None:
        return None
    found = [condition(Kind.ALIGNED, tensor), *[condition(Kind.UNIT, kernel.index.value(stride))] * (stride != ONE)]
    found += [condition(Kind.WHOLE_CHUNKS, size, tensor) for size in whole]
    return Transfer(load, tensor, transposed=axis == 1, conditions=tuple(found), whole=whole)


def _chunked(kernel: Kernel, sums: list[Polynomial], tile: Polynomial) -> tuple[Value, ...] | None:
    """Sizes that make every term a multiple of 16 bytes, if they are such multiples themselves."""
    found: list[Value] = []
    terms = [Polynomial([term]) for at in sums for term in at.terms.items()]
    for term in sorted(terms, key=lambda at: sum(atom.op != "laid" and kernel.is_fixed(atom) for atom in at.atoms)):
        sizes = [at for at in term.atoms if at.op != "laid" and kernel.is_fixed(at)]
        if term.divided(tile) is None and term.divided(Polynomial.of(16)) is None and set(sizes).isdisjoint(found):
            if not sizes:
                return None
            found.append(max(sizes, key=lambda at: (not at.is_static, at.id)))
    return tuple(found)


def _is_unit(stride: Polynomial) -> bool:
    """Or may be: the host tests it."""
    return stride == ONE or bool(stride.atom and stride.atom.op == "parameter")


def _edges(kernel: Kernel, mask: Value, lane: Value) -> list[Polynomial] | None:
    """Where the mask changes along a lane. None if that cannot be told."""
    if mask.op in ("and", "both") and mask.rank == 2:
        first, second = (_edges(kernel, at, lane) for at in mask.inputs)
        return None if first is None or second is None else first + second
    sizes = (mask.shape or ())[::-1]
    if mask.shape is not None and (len(sizes) <= lane.data[0] or sizes[lane.data[0]].literal == 1):
        return []
    found = kernel.index.conditions(mask)
    if found is None:
        return None
    along = [at for at in found if any(atom.op == "laid" and lane.data[0] in atom.data for atom in at.atoms)]
    rests = [at - Polynomial.of(lane) for at in along]
    return rests if all(map(is_scalar, rests)) else None
