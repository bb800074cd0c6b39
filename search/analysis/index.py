"""Addresses and masks as polynomials over parameters, scalars and the lanes of a tile."""

import ast
from dataclasses import dataclass

from search.analysis.flow import Write
from search.analysis.kernel import Kernel
from search.analysis.operations import HINTS
from search.analysis.polynomial import Polynomial, combine, expand

_LANE, _UNKNOWN = "@", "?"


@dataclass(frozen=True)
class Bound:
    """`offset + lane < limit`, where the lane runs over a tile of `size` along an axis counted from the right."""

    axis: int
    size: Polynomial
    offset: Polynomial
    limit: Polynomial
    lane: Polynomial


def is_lane(atom: str) -> bool:
    return atom.startswith(_LANE)


def is_spellable(polynomial: Polynomial) -> bool:
    """Whether its text is a scalar expression that the kernel can evaluate."""
    return not any(atom.startswith((_LANE, _UNKNOWN)) for atom in polynomial.atoms)


def lanes(polynomial: Polynomial) -> dict[int, tuple[Polynomial, Polynomial]]:
    """The lane and its tile's size, for each axis."""
    found = [(atom, *atom[1:].split(":", 1)) for atom in sorted(polynomial.atoms) if is_lane(atom)]
    return {
        int(axis): (Polynomial.of(a), Polynomial.of(int(size) if size.isdigit() else size)) for a, axis, size in found
    }


class Index:
    def __init__(self, kernel: Kernel, unwrap: bool = False) -> None:
        """With `unwrap`, `index % n` reads as `index`, and is noted in `wrapped` as bounded by `n`."""
        self.kernel, self._unwrap = kernel, unwrap
        self.wrapped: list[Polynomial] = []
        self.nodes: dict[str, ast.expr] = {}
        """An expression for each scalar atom."""

    def of(self, node: ast.expr) -> Polynomial:
        return expand(node, self._leaf)

    def is_fixed(self, atom: str) -> bool:
        """Whether it is the same for every program and iteration."""
        if atom in self.kernel.parameters:
            return True
        return atom in self.nodes and not self.kernel.fed_by(
            self.nodes[atom], "program_id", "range", "static_range", "load"
        )

    def is_multiple(self, offset: Polynomial, size: Polynomial) -> bool:
        """Also for a loop's counter, if the loop starts and steps by multiples."""
        loops = [loop for loop in self.kernel.loops if loop.counter == str(offset)]
        parts = [self.of(part) for loop in loops for part in (loop.start, loop.step)] or [offset]
        return all(part.divided(size) is not None for part in parts)

    def bound(self, difference: Polynomial) -> Bound | None:
        """`difference < 0` as a bound on one lane."""
        if len(found := lanes(difference)) != 1:
            return None
        ((axis, (lane, size)),) = found.items()
        if not is_spellable(rest := difference - lane):
            return None
        limit = Polynomial() - rest.where(lambda product: all(map(self.is_fixed, product)))
        return Bound(axis, size, rest + limit, limit, lane) if limit else None

    def comparison(self, node: ast.AST) -> Polynomial | None:
        """For `a < b` or `b > a`: `a - b`."""
        match node:
            case ast.Compare(low, [ast.Lt()], [high]) | ast.Compare(high, [ast.Gt()], [low]):
                return self.of(low) - self.of(high)
        return None

    def conditions(self, mask: ast.expr) -> list[Polynomial] | None:
        """A mask as differences that must all be negative; None if it is more than that."""
        mask = self.kernel.flow.resolve(mask)
        match mask:
            case ast.BinOp(left, ast.BitAnd(), right) | ast.BoolOp(ast.And(), [left, right]):
                first, second = self.conditions(left), self.conditions(right)
                return None if first is None or second is None else first + second
            case ast.BinOp(left, ast.BitOr(), _) if is_guarded(self.kernel, mask):
                return self.conditions(left)
            case ast.Subscript(value, _):
                inner = self.conditions(value)
                return inner and [self._reshaped(difference, mask) for difference in inner]
        difference = self.comparison(mask)
        return None if difference is None else [difference]

    def _leaf(self, node: ast.expr) -> Polynomial:
        kernel, name = self.kernel, self.kernel.op(node)
        match node:
            case ast.Name():
                return self._name(node)
            case ast.Subscript(value, _) if kernel.shape(node):
                count = len(self.wrapped)
                inner = self.of(value)
                self.wrapped[count:] = [self._reshaped(difference, node) for difference in self.wrapped[count:]]
                return self._reshaped(inner, node)
            case ast.Call() if name in HINTS or (
                name in ("to", "cast") and _is_wide_integer(kernel.operands(node)[-1])
            ):
                return self.of(kernel.operands(node)[0])
            case ast.Call() if name == "arange" and (shape := kernel.shape(node)):
                return Polynomial.of(f"{_LANE}0:{shape[0]}")
            case ast.BinOp(left, ast.Mod(), right) if self._unwrap and kernel.shape(left) and kernel.shape(right) == ():
                self.wrapped.append(self.of(left) - self.of(right))
                return self.of(left)
        text = ast.unparse(node)
        return self._atom(node, text if isinstance(node, ast.Call | ast.Attribute) else f"({text})")

    def _atom(self, node: ast.expr, text: str) -> Polynomial:
        """Its text stands for it only if that means the same wherever it is written."""
        flow = self.kernel.flow
        names = [name for name in ast.walk(node) if isinstance(name, ast.Name) and name in flow.reaching]
        steady = all(len(flow.writes[name.id]) == 1 or self._counts(flow.write(name)) for name in names)
        if steady and self.kernel.shape(node) == ():
            self.nodes[text] = node
            return Polynomial.of(text)
        return Polynomial.of(f"{_UNKNOWN}{node.lineno}:{node.col_offset}:{text}")

    def _counts(self, write: Write | None) -> bool:
        return write is not None and isinstance(self.kernel.program.parent[write], ast.For)

    def _name(self, node: ast.Name) -> Polynomial:
        writes = self.kernel.flow.reaching.get(node, frozenset())
        value = self._written(*writes) if len(writes) == 1 else self._induction(node, writes) if writes else None
        # A scalar with a name keeps it, unless it is a sum or a product.
        is_plain = value is not None and len(value.terms) == 1 and value == Polynomial.of(str(value))
        if value is None or (is_plain and str(value) in self.nodes and not str(value).isidentifier()):
            named = self._atom(node, node.id)
            return named if value is None or is_spellable(named) else value
        return value

    def _written(self, write: Write) -> Polynomial | None:
        if isinstance(write, ast.arg):
            return Polynomial.of(write.arg)
        if value := self.kernel.program.assigned(write):
            return self.of(value)
        match self.kernel.program.parent[write]:
            case ast.AugAssign(_, ast.Add() | ast.Sub() | ast.Mult() as operator, value):
                return combine(operator, self._name(write), self.of(value))
        return None

    def _induction(self, node: ast.Name, writes: frozenset[Write]) -> Polynomial | None:
        """A variable that a loop advances by the same amount each time, read before it advances."""
        kernel, flow = self.kernel, self.kernel.flow
        first, last, *others = sorted(writes, key=lambda write: write.lineno)
        update = flow.statement(last)
        loop = next((loop for loop in kernel.loops if update in loop.node.body), None)
        if others or not loop or flow.is_inside(first, loop.node) or not flow.is_inside(node, loop.node):
            return None
        if not (stride := flow.increment(last)):
            return None
        outer = [o for o in kernel.loops if o is not loop and flow.is_inside(loop.node, o.node)]
        if flow.varies_in(stride, loop.node) or not all(flow.is_inside(first, o.node) for o in outer):
            return None
        initial, per_count = self._written(first), self.of(stride).divided(self.of(loop.step))
        if initial is None or per_count is None:
            return None
        return initial + per_count * (Polynomial.of(loop.counter) - self.of(loop.start))

    def _reshaped(self, polynomial: Polynomial, subscript: ast.Subscript) -> Polynomial:
        parts = subscript.slice.elts if isinstance(subscript.slice, ast.Tuple) else [subscript.slice]
        rank = len(self.kernel.shape(subscript) or ())
        added = {rank - 1 - at for at, part in enumerate(parts) if isinstance(part, ast.Constant)}
        kept = [axis for axis in range(rank) if axis not in added]

        def moved(atom: str) -> str:
            axis, _, size = atom[1:].partition(":")
            if is_lane(atom) and int(axis) < len(kept):
                return f"{_LANE}{kept[int(axis)]}:{size}"
            return f"{_UNKNOWN}{kept}{atom}" if atom.startswith((_LANE, _UNKNOWN)) else atom

        return polynomial.renamed(moved)


def is_guarded(kernel: Kernel, node: ast.AST) -> bool:
    """Whether this is `(index < n) | (n % TILE == 0)` or `(index < n) | (n == TILE)`."""
    match node:
        case ast.BinOp(ast.Compare() as test, ast.BitOr(), ast.Compare(left, [ast.Eq()], [right])):
            match left, right:
                case ast.BinOp(limit, ast.Mod(), tile), ast.Constant(value=0):
                    pass
                case limit, tile:
                    pass
            index = Index(kernel)
            bound = (difference := index.comparison(test)) and index.bound(difference)
            return isinstance(bound, Bound) and (bound.limit, bound.size) == (index.of(limit), index.of(tile))
    return False


def _is_wide_integer(dtype: ast.expr) -> bool:
    return ast.unparse(dtype).endswith((".int32", ".int64"))
