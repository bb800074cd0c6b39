"""Load a group's scale once for a tile that lies inside the group, rather than for each element.

    s = tl.load(s_ptr + cols // GROUP)   ->   SPAN: tl.constexpr = 1 if GROUP % BLOCK == 0 else BLOCK
                                              few = pid * BLOCK + tl.arange(0, SPAN)
                                              s = tl.broadcast_to(tl.load(s_ptr + few // GROUP), [BLOCK])

The group's size becomes a constant. A mask along the tile is applied after the load, where `drop_masks` can fold it.
Valid where the tile starts at a multiple of its size that is not negative, and the quotient only says where loads read.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from search.ir.calls import expanded
from search.ir.errors import NotApplicable
from search.ir.index import is_lane, is_never_negative, is_scalar, lanes
from search.ir.kernel import Kernel
from search.ir.legality import rewritable
from search.ir.polynomial import ONE, Polynomial
from search.ir.value import Value, closure
from search.moves.move import Promise
from search.moves.structural import numbered, structural
from search.rewrite.constants import can_be_constexpr
from search.rewrite.rewrite import Rewrite, Use

_ADDRESSING = ("add", "sub", "mul", "cast", "expand", "carried")
_ARITHMETIC = ("add", "sub", "mul", "floordiv")


def _quotients(kernel: Kernel) -> dict[str, Value]:
    found = (at for at in kernel.editable("floordiv") if at.rank and at in kernel.addressing)
    return numbered("quotient", (at for at in found if at.inputs[1].shape == () and _loads_by(kernel, at)))


def _loads_by(kernel: Kernel, quotient: Value) -> list[Value]:
    """Empty if anything else reads it, since its shape is about to change."""
    parts = closure([quotient], lambda value: (at for at in kernel.users(value) if at.op in _ADDRESSING))
    ends = [(user, part) for part in parts for user in kernel.users(part) if user not in parts]
    uses = [(user, part) for user, part in ends if user.op != "result" or kernel.users(user)]
    is_pointer = (user.op == "load" and user["pointer"] is part and user.shape for user, part in uses)
    return list(dict.fromkeys(user for user, _ in uses)) if all(is_pointer) else []


@structural(
    "group_load",
    "load a group's scale once for a tile inside the group",
    targets=_quotients,
    otherwise="no tile of indices is divided only to say where loads read",
    weight=3,
    retune=True,
    promise=Promise(after=20),
)
def GROUP_LOAD(edit: Rewrite, quotient: Value) -> None:
    kernel, index, (tile, group) = edit.kernel, edit.kernel.index, quotient.inputs
    rewritable(kernel)
    opened, _ = index.unwrapped(index.of(tile))
    tiles = [at for at in opened.atoms if at.op == "laid"]
    if len(tiles) != 1 or not is_lane(tiles[0]) or not index.size(tiles[0]).atom:
        raise NotApplicable(f"line {kernel.function.line(quotient)} divides something else than a run of indices")
    span = _Span(edit, quotient, index.size(tiles[0]), edit.text(edit.fresh("span")))
    run = span.narrowed(index.of(tile), index.of(group), tile.rank)
    if quotient.dtype.is_wide:
        run = run.then("cast", kernel.table.make("import", data="triton.language.int64"))
    changes, masks = {quotient: run // group}, dict[Use, Value]()
    for load in _loads_by(kernel, quotient):
        axis, shape = span.axis_in(load), kernel.table.make("tuple", *load.shape or ())
        changes[load] = load.then("broadcast_to", shape)
        if (mask := load.get("mask")) and (few := span.mask(mask, axis)) is not mask:
            padding = shape.then("full", load.get("other") or 0, _element_type(kernel, load))
            # As a value, it would be spelt from the load's own operand, which is about to change.
            whole = edit.text(edit.spell(mask, edit.nodes(load)[0]))
            changes[load], masks[load, mask] = whole.then("where", load, padding), few
    span.define()
    edit.substitute(changes, masks)


def _element_type(kernel: Kernel, load: Value) -> Value:
    address = kernel.index.of(load["pointer"])
    tensors = [at for at in kernel.tensors(load["pointer"]) if address.coefficient(at) == ONE]
    if len(tensors) != 1:
        raise NotApplicable(f"line {kernel.function.line(load)} loads from a tensor that cannot be told")
    return kernel.table.make("attribute", kernel.table.make("attribute", tensors[0], data="dtype"), data="element_ty")


@dataclass
class _Span:
    """The lanes that stand for a tile's: the first alone, or all of them."""

    edit: Rewrite
    quotient: Value
    size: Polynomial
    variable: Value
    multiples: dict[tuple[Polynomial, Polynomial], None] = field(default_factory=dict)
    """The first lane will do if in each of these pairs the second divides the first."""

    def narrowed(self, run: Polynomial, period: Polynomial, rank: int) -> Value:
        """A run of indices, in which nothing changes but at multiples of the period."""
        index = self.edit.kernel.index
        (tile, *others) = (at for at in run.atoms if at.op == "laid")
        step = run.coefficient(tile)
        start, width = run - step * Polynomial.of(tile), step * self.size
        is_forward = all(factor > 0 for factor in run.terms.values()) and not step.atoms
        is_whole = start.divided(width) is not None and all(map(is_never_negative, start.atoms))
        if others or not (is_forward and is_whole and is_scalar(period)):
            raise self._refusal("divides a tile that may not start at a multiple of its size")
        self.multiples[period, width] = None
        if is_lane(tile) and index.size(tile) == self.size:
            few = self.variable
        elif (wrapped := tile.inputs[0]).op == "mod" and wrapped.rank == wrapped.inputs[0].rank == 1:
            inner, length = wrapped.inputs
            few = self.narrowed(index.of(inner), index.of(length), 1) % length
        else:
            raise self._refusal("divides something else than a run of indices")
        return self._value(start + step * _laid(few, tile, rank))

    def axis_in(self, load: Value) -> int:
        """The one that the quotient runs along, counted from the right. Nothing else in the load may."""
        tiles = [at for at in self.edit.kernel.index.of(load["pointer"]).atoms if at.op == "laid"]
        own = {axis for at in tiles if at.inputs[0] is self.quotient for axis in _axes(at)}
        others = {axis for at in tiles if at.inputs[0] is not self.quotient for axis in _axes(at)}
        if len(own) != 1 or own & others or ("other" in load.names and load["other"].shape != ()):
            raise self._refusal("leads to a load that differs within the group")
        return own.pop()

    def mask(self, mask: Value, axis: int) -> Value:
        """For the first lane, which passes if any does."""
        if mask.shape is not None and (mask.rank <= axis or mask.shape[-1 - axis].literal == 1):
            return mask
        if mask.op in ("and", "both"):
            return self.mask(mask.inputs[0], axis) & self.mask(mask.inputs[1], axis)
        match self.edit.kernel.index.conditions(mask):
            case [difference] if (lane := lanes(difference).get(axis)) and is_scalar(difference - Polynomial.of(lane)):
                start, limit = (difference - Polynomial.of(lane)).sides
                return self._value(start + _laid(self.variable, lane, mask.rank)).then("lt", self._value(limit))
        raise self._refusal("leads to a load whose mask is more than a bound")

    def define(self) -> None:
        edit, kernel = self.edit, self.edit.kernel
        sizes = (atom for pair in self.multiples for size in pair for atom in size.atoms)
        parts = closure(sizes, lambda at: at.inputs if at.op in _ARITHMETIC else ())
        atoms = [at for at in parts if at.op not in _ARITHMETIC]
        if not all(can_be_constexpr(kernel, atom) for atom in atoms):
            raise self._refusal("needs a size that cannot become a constant")
        edit.make_constexpr(*atoms)
        node, value = edit.nodes(self.quotient)[0], kernel.index.value
        place = next(at for at in kernel.body if kernel.program.holds(at, node))
        tests = (edit.static((value(whole) % value(part)).then("eq", 0), place) for whole, part in self.multiples)
        size, name = edit.static(value(self.size), place), edit.fresh("SPAN")
        edit.before(place, f"{name}: {edit.tl}.constexpr = 1 if {' and '.join(tests)} else {size}")
        edit.before(place, f"{self.variable.data} = {edit.tl}.arange(0, {name})")

    def _value(self, polynomial: Polynomial) -> Value:
        return self.edit.kernel.index.value(polynomial, wide=self.quotient.dtype.is_wide)

    def _refusal(self, reason: str) -> NotApplicable:
        return NotApplicable(f"line {self.edit.kernel.function.line(self.quotient)} {reason}")


def _laid(vector: Value, like: Value, rank: int) -> Polynomial:
    return Polynomial.of(expanded(vector, [at for at in range(rank) if rank - 1 - at not in like.data]))


def _axes(tile: Value) -> Iterator[int]:
    shape = tile.inputs[0].shape or ()
    return (axis for axis, size in zip(tile.data, shape, strict=True) if size.literal != 1)
