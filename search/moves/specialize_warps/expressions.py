"""The Gluon source of one operation in a role, from that of its operands."""

from collections.abc import Sequence
from typing import NoReturn

from search.ir.errors import NotApplicable
from search.ir.operations import ELEMENTWISE, HINTS, LOADS
from search.ir.value import Value, closure
from search.moves.specialize_warps.library import Library
from search.moves.specialize_warps.roles import ALONE, FLAT, PRODUCTS, Role, Share
from search.rewrite.editor import PRODUCT, bracket
from search.rewrite.printing import printed
from search.rewrite.rewrite import Rewrite

_REDUCTIONS = ("sum", "max", "min")
_LAYOUT_FREE = {*ELEMENTWISE - {"zeros_like"}, "load", "store", "atomic_add", "atomic_max", "atomic_min"}


class Expressions:
    def __init__(self, edit: Rewrite, library: Library, groups: int, group: str) -> None:
        self.edit, self.kernel, self.function = edit, edit.kernel, edit.kernel.function
        self.library, self.gl, self.groups = library, library.gl, groups
        self.group = group
        """The parameter that tells a computing partition which of the groups it is."""
        self.rows = Role(PRODUCTS, (0, 1), Share(0, group) if groups > 1 else None)
        """How a product's result is held."""

    def text(self, value: Value, role: Role | None = None) -> str:
        raise NotImplementedError

    def layout(self, role: Role) -> str:
        raise NotImplementedError

    def refuse(self, value: Value, reason: str) -> NoReturn:
        raise NotApplicable(f"line {self.function.line(value)} {reason}")

    def expression(self, value: Value, role: Role | None) -> str:
        op, gl = value.op, self.gl
        if op == "attribute" and (value.inputs[0].shape != () or value.inputs[0].op in LOADS):
            return self._dtype(value)
        if op in _REDUCTIONS and value["input"].rank and not {"return_indices", "dtype"} & set(value.names):
            return self._reduced(value, role)
        if value.shape == () and all(at.shape == () for at in value.inputs):
            return self.plain(value, None)
        if not role or value.rank > 2:
            self.refuse(value, f"has a `{op}` that is not on vectors or matrices of known shape")
        match op:
            case "arange":
                return self._counted(value, role)
            case "full":
                parts = self.shape(value, role), self.text(value["value"]), self.text(value["dtype"])
                return f"{gl}.full({', '.join(parts)}, layout={self.layout(role)})"
            case "zeros_like":
                return f"{gl}.zeros_like({self.text(value['input'], role)})"
            case "expand" if value.inputs[0].rank == 1:
                return self._spread(value.inputs[0], role.along((role.axes[1 - value.data[0]],)))
            case "trans" if len(value.inputs) == 1:
                return self.text(value.inputs[0], role.turned)
            case "broadcast_to" if value["input"].rank:
                return f"{self.edit.tl}.broadcast_to({self.operand(value['input'], role)}, {self.shape(value, role)})"
            case "cumsum" | "cumprod" if value.rank == 1:
                return self.moved(value, self.plain(value, ALONE), ALONE, role)
        if op not in {*_LAYOUT_FREE, *HINTS, "choice"}:
            self.refuse(value, f"has a `{op}`, whose layout cannot be inferred")
        return self.text(value.inputs[0], role) if op in HINTS else self.plain(value, role)

    def plain(self, value: Value, role: Role | None) -> str:
        """As in Triton."""
        text = printed(self.edit, value, lambda operand: self.operand(operand, role), in_kernel=True)
        return text or self.refuse(value, "has a value that cannot be written again")

    def operand(self, value: Value, role: Role | None) -> str:
        """Of an elementwise operation in this role."""
        own = role and role.of_operand(value)
        return self._spread(value, own) if role and 0 < value.rank < len(role.axes) else self.text(value, own)

    def shape(self, value: Value, role: Role) -> str:
        sizes = [self.size(size, at == role.cut) for at, size in enumerate(value.shape or ())]
        return listed(sizes[::-1] if role.axes == (1, 0) else sizes)

    def size(self, size: Value, is_cut: bool) -> str:
        text = self.text(size)
        return f"{bracket(text, PRODUCT)} // {self.groups}" if is_cut and size.literal != 1 else text

    def natural(self, value: Value) -> Role | None:
        """The role in which it needs no exchange between threads."""
        if value.rank == 2:
            is_turned = value.op == "trans" and self.kernel.follows(value, "dot")
            return self.rows.turned if is_turned else self.rows
        vectors = closure([value], lambda at: (part for part in at.inputs if part.rank == 1))
        sources = [at for at in vectors if at.op in _REDUCTIONS and at["input"].rank == 2 and at.rank == 1]
        if sources and value.rank:
            return self.rows.along((1 - sources[0]["axis"].literal,))
        return ALONE if value.rank else None

    def moved(self, value: Value, text: str, held: Role, wanted: Role) -> str:
        if held == wanted:
            return text
        if held.cut != wanted.cut:
            self.refuse(value, "needs the rows of more than one group")
        is_turned = value.rank == 2 and held.axes != wanted.axes
        return f"{self.gl}.convert_layout({bracket(text)}{'.permute((1, 0))' * is_turned}, {self.layout(wanted)})"

    def _spread(self, vector: Value, role: Role | None) -> str:
        assert role
        return bracket(self.text(vector, role)) + ("[:, None]", "[None, :]")[role.axes[0]]

    def _counted(self, value: Value, role: Role) -> str:
        (size,), start, layout = value.shape or (), self.text(value["start"]), self.layout(role)
        if not role.share or size.literal == 1:
            return f"{self.gl}.arange({start}, {self.text(value['end'])}, layout={layout})"
        each = self.size(size, is_cut=True)
        terms = [start, part_of(role.share.part, each), f"{self.gl}.arange(0, {each}, layout={layout})"]
        return " + ".join(term for term in terms if term != "0")

    def _reduced(self, value: Value, role: Role | None) -> str:
        tile, axis, name = value["input"], value.get("axis"), f"{self.gl}.{value.op}"
        if value.shape is None or tile.rank > 2 or ("keep_dims" in value.names and not (axis and tile.rank == 2)):
            self.refuse(value, "has a reduction whose layout cannot be inferred")
        if not (axis and role):
            whole = self.natural(tile)
            assert whole
            text = f"{name}({self.text(tile, Role(whole.layout, whole.axes))}, {tile.rank - 1})"
            return text if tile.rank == 1 else f"{name}({text}, 0)"
        kept = role.along((role.axes[1 - axis.literal],)) if value.rank == 2 else role
        assert kept
        own = Role(PRODUCTS, (1 - axis.literal,)) if kept.layout == FLAT else kept
        (place,) = own.axes
        axes = (place, 1 - place) if axis.literal else (1 - place, place)
        text = self.moved(
            value, f"{name}({self.text(tile, Role(own.layout, axes, own.share))}, {1 - place})", own, kept
        )
        return text + ("[:, None]", "[None, :]")[place] * (value.rank == 2)

    def _dtype(self, value: Value) -> str:
        """Without the tile itself, which may never be in registers."""
        tile = value.inputs[0]
        while tile.op in ("trans", "reshape"):
            tile = tile.inputs[0]
        if value.data != "dtype":
            self.refuse(value, f"reads a tile's `{value.data}`")
        if tile.op == "cast":
            return self.text(tile["dtype"])
        if tile.op in LOADS and len(tensors := self.kernel.tensors(tile["pointer"])) == 1:
            return f"{self.text(next(iter(tensors)))}.dtype.element_ty"
        return f"{bracket(self.text(tile, self.natural(tile)))}.dtype"


def listed(parts: Sequence[str]) -> str:
    return f"[{', '.join(parts)}]"


def part_of(part: str, each: str) -> str:
    """Where a group's share of an axis begins."""
    return "0" if part == "0" else each if part == "1" else f"{part} * {bracket(each, PRODUCT + 1)}"
