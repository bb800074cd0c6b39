"""Index maps: addresses and masks as polynomials over parameters, scalars, iterations and the lanes of a tile.

A loop's counter and a pointer that it advances are both multiples of its iteration, so they compare equal.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from search.ir.calls import expanded
from search.ir.dtypes import ARGUMENT, WHOLE
from search.ir.function import Function, Loop
from search.ir.operations import HINTS
from search.ir.polynomial import ONE, Polynomial, arithmetic
from search.ir.value import Value, fold


@dataclass(frozen=True)
class Bound:
    """`offset + lane < limit`, where the lane runs over a tile of `size` along an axis counted from the right."""

    axis: int
    size: Polynomial
    offset: Polynomial
    limit: Polynomial
    lane: Value


def is_lane(atom: Value) -> bool:
    """A tile in a polynomial is `laid` along some axes. It is a lane if it is a `tl.arange`."""
    return atom.op == "laid" and atom.inputs[0].op == "arange"


def is_scalar(polynomial: Polynomial) -> bool:
    return all(atom.op != "laid" for atom in polynomial.atoms)


def is_never_negative(value: Value) -> bool:
    """Divisors and constants are taken to be sizes."""
    if value.op in ("counter", "iteration"):
        start, _, step = value.data.bounds
        return value.op == "iteration" or (is_never_negative(start) and (step.integer or 1) > 0)
    if value.op in ("floordiv", "mod", "cast", "item", "named", "sum"):
        return value.inputs[0].dtype.is_test or is_never_negative(value.inputs[0])
    if value.op in ("add", "mul", "minimum", "swizzle2d"):
        return all(map(is_never_negative, value.inputs[:2]))
    return value.op in ("program_id", "num_programs") or (value.is_static and (value.integer or 0) >= 0)


def lanes(polynomial: Polynomial) -> dict[int, Value]:
    """By axis; empty if an axis has two."""
    found = [atom for atom in polynomial.atoms if is_lane(atom)]
    by_axis = {atom.data[0]: atom for atom in found}
    return by_axis if len(by_axis) == len(found) else {}


class Index:
    def __init__(self, function: Function, is_fixed: Callable[[Value], bool]) -> None:
        """`is_fixed` says whether a value is the same for every program and iteration."""
        self._function, self._table, self.is_fixed = function, function.table, is_fixed
        self._steps = {
            at.value: step
            for loop in function.loops
            for at in loop.carried
            if loop.bounds[2:] and (step := at.step or (at.decrement and at.decrement.then("neg")))
        }
        self._known: dict[Value, Polynomial] = {}

    def of(self, value: Value) -> Polynomial:
        return fold(value, self._parts, self._combined, self._known)

    def size(self, lane: Value) -> Polynomial:
        return self.of(lane.inputs[0]["end"])

    def value(self, polynomial: Polynomial, wide: bool = False) -> Value:
        """The way back. With `wide`, whatever differs between programs is multiplied in 64 bits."""
        for iteration in [atom for atom in polynomial.atoms if atom.op == "iteration"]:
            loop, rate = iteration.data, polynomial.coefficient(iteration)
            if (per_count := rate.divided(self.of(loop.bounds[2]))) is not None:
                counted = Polynomial.of(loop.counter) - self.of(loop.bounds[0])
                polynomial = polynomial - rate * Polynomial.of(iteration) + per_count * counted
        return polynomial.substituted(lambda atom: Polynomial.of(self._spelt(atom, wide))).value(self._table)

    def bound(self, difference: Polynomial) -> Bound | None:
        """`difference < 0` as a bound on one lane."""
        if len(found := lanes(difference)) != 1:
            return None
        ((axis, lane),) = found.items()
        if not is_scalar(rest := difference - Polynomial.of(lane)):
            return None
        limit = Polynomial() - rest.where(lambda product: all(map(self.is_fixed, product)))
        return Bound(axis, self.size(lane), rest + limit, limit, lane) if limit else None

    def largest(self, polynomial: Polynomial) -> Polynomial | None:
        """Over a tile, if each lane is only added or subtracted and there is no other tile in it."""
        for lane in filter(is_lane, polynomial.atoms):
            if (factor := polynomial.coefficient(lane)) not in (ONE, Polynomial.of(-1)):
                return None
            polynomial += (self.size(lane) - ONE if factor == ONE else Polynomial()) - factor * Polynomial.of(lane)
        return polynomial if is_scalar(polynomial) else None

    def comparison(self, test: Value) -> Polynomial | None:
        """What is below 0 just where the test holds, if its sides are integers."""
        if test.op not in ("lt", "le"):
            return None
        difference = self.of(test.inputs[0]) - self.of(test.inputs[1])
        if any(at.op == "truediv" or isinstance(at.literal, float) for at in difference.atoms):
            return None
        return difference - Polynomial.of(int(test.op == "le"))

    def bound_in(self, test: Value) -> Bound | None:
        return self.bound(difference) if test.shape and (difference := self.comparison(test)) else None

    def conditions(self, mask: Value) -> list[Polynomial] | None:
        """A mask as differences that must all be negative; None if it is more than that."""
        match mask:
            case Value("and" | "both", (left, right)):
                first, second = self.conditions(left), self.conditions(right)
                return None if first is None or second is None else first + second
            case Value("lt", (tile, Value("minimum", ends))) if len(ends) == 2:
                # `lanes < min(TILE, left)`, where every lane passes the first.
                lane = self.of(tile).atom
                others = [at for at in ends if not (lane and is_lane(lane) and self.of(at) == self.size(lane))]
                if len(others) == 1:
                    return [self.of(tile) - self.of(others[0])]
            case Value("full") if mask["value"].literal is True:
                return []
            case Value("or") if test := self.guarded(mask):
                return self.conditions(test)
            case Value("expand", (inner,)) if mask.shape:
                found = self.conditions(inner)
                return found and [self._moved(difference, mask) for difference in found]
            case Value("trans", (inner,)) if mask.rank == 2:
                found = self.conditions(inner)
                is_of_vectors = found and all(len(at.data) == 1 for own in found for at in own.atoms if at.op == "laid")
                return [self._along(difference, (0, 1)) for difference in found] if found and is_of_vectors else None
        difference = self.comparison(mask)
        return None if difference is None else [difference]

    def guarded(self, mask: Value) -> Value | None:
        """The first test in `(index < n) | (n % TILE == 0)` or `(index < n) | (n == TILE)`."""
        for test, other in mask.pairs() if mask.op == "or" else ():
            for left, right in other.pairs() if other.op == "eq" and (bound := self.bound_in(test)) else ():
                limit, tile = left.inputs if left.op == "mod" and right.literal == 0 else (left, right)
                if bound and (bound.limit, bound.size) == (self.of(limit), self.of(tile)):
                    return test
        return None

    def unwrapped(self, polynomial: Polynomial) -> tuple[Polynomial, list[Polynomial]]:
        """With each tile `index % n` read as `index`; and for each, `index - n`."""
        wrapped = []

        def opened(atom: Value) -> Polynomial:
            tile = atom.inputs[0] if atom.op == "laid" else atom
            if not (tile.op == "mod" and tile.inputs[0].shape and tile.inputs[1].shape == ()):
                return Polynomial.of(atom)
            inner = self._along(self.of(tile.inputs[0]), atom.data)
            wrapped.append(inner - self.of(tile.inputs[1]))
            return inner

        return polynomial.substituted(opened), list(dict.fromkeys(wrapped))

    def sweep(self, loop: Loop) -> dict[Value, Bound]:
        """The tests against the row's end, in a loop that steps from 0 through a row by a tile that is a parameter."""
        if not loop.bounds[2:] or self.of(loop.bounds[0]):
            return {}
        stop, step = map(self.of, loop.bounds[1:])
        length, tile = (self._ceiling(stop.atom) if step == ONE else (stop, step)) or (stop, step)
        if not (tile.atom and tile.atom.op == "parameter"):
            return {}
        bounds = {test: self.bound_in(test) for test in self._function.values("lt", "le", within=loop.span)}
        return {test: bound for test, bound in bounds.items() if bound and (bound.size, bound.limit) == (tile, length)}

    def _ceiling(self, value: Value | None) -> tuple[Polynomial, Polynomial] | None:
        if not value or value.op not in ("cdiv", "floordiv"):
            return None
        whole, part = map(self.of, value.inputs)
        return whole if value.op == "cdiv" else whole - part + ONE, part

    def _parts(self, value: Value) -> tuple[Value, ...]:
        op, inputs = value.op, value.inputs
        if op in ("add", "sub", "mul", "neg"):
            return inputs[:2]
        if op == "named":
            # A constant with a name may be a knob, and must keep that name in whatever is written from this.
            return () if value.is_static and value.data.name and inputs[0].op == "constant" else inputs
        if op in HINTS or (op == "expand" and value.shape) or _is_widened(value) or _is_spread_already(value):
            return inputs[:1]
        return inputs[1:] if op == "choice" else ()

    def _combined(self, value: Value) -> Polynomial:
        parts, found = [self._known[part] for part in self._parts(value)], None
        match value.op:
            case "add" | "sub" | "mul" | "neg":
                found = arithmetic(value, parts)
            case "expand" if parts:
                found = self._moved(parts[0], value)
            case "choice":
                found = parts[0] if parts[0] == parts[1] else None
            case "arange" if value.shape:
                lane = self._table.call("arange", 0, value.shape[0])
                found = self.of(value["start"].plain) + Polynomial.of(self._table.make("laid", lane, data=(0,)))
            case "counter" if value.inputs[2:]:
                found = self.of(value.inputs[0]) + self.of(value.inputs[2]) * Polynomial.of(value.data.iteration)
            case "carried" if value in self._steps and not self._is_loaded_in(self._steps[value], value.data):
                found = self.of(value.inputs[0]) + self.of(self._steps[value]) * Polynomial.of(value.data.iteration)
            case _ if parts:
                found = parts[0]
        if found is not None:
            return found
        axes = tuple(reversed(range(value.rank)))
        return Polynomial.of(value if value.shape == () else self._table.make("laid", value, data=axes))

    def _is_loaded_in(self, step: Value, loop: Loop) -> bool:
        return not self.is_fixed(step) and any(
            at.op in ("load", "helper") and loop.span[0] <= self._function.first[at]
            for at in self._function.upstream([step])
        )

    def _moved(self, polynomial: Polynomial, expand: Value) -> Polynomial:
        return self._along(polynomial, [expand.rank - 1 - at for at in range(expand.rank) if at not in expand.data])

    def _along(self, polynomial: Polynomial, axes: Sequence[int]) -> Polynomial:
        """A tile's polynomial, with its axes, from the left, laid along these."""

        def moved(atom: Value) -> Polynomial:
            if atom.op != "laid":
                return Polynomial.of(atom)
            return Polynomial.of(self._table.make("laid", *atom.inputs, data=tuple(axes[-1 - at] for at in atom.data)))

        return polynomial.substituted(moved)

    def _spelt(self, atom: Value, wide: bool) -> Value:
        value = atom
        if atom.op == "laid":
            rank = max(atom.data, default=-1) + 1
            value = expanded(atom.inputs[0], [at for at in range(rank) if rank - 1 - at not in atom.data])
        elif atom.op == "iteration":
            start, _, step = atom.data.bounds
            value = (atom.data.counter if start.literal == 0 else atom.data.counter - start) // step
        is_narrow = wide and not self.is_fixed(atom) and not value.dtype.is_wide
        return value.then("cast", self._table.make("import", data="triton.language.int64")) if is_narrow else value


def _is_spread_already(value: Value) -> bool:
    """A broadcast to the shape that the tile has, as Inductor writes around an address."""
    return value.op == "broadcast_to" and bool(value.shape) and value.shape == value.inputs[0].shape


def _is_widened(value: Value) -> bool:
    """A cast that leaves an index as it is. One to 32 bits may be rounding an argument that is a float."""
    if value.op != "cast" or len(value.inputs) > 2:
        return False
    return value.dtype <= WHOLE and value.inputs[0].dtype <= (WHOLE if value.dtype.is_wide else WHOLE - {ARGUMENT})
