"""A mask that lets a tile through or fills it, however it is spelt: turned round, added as a bias, or built up."""

from dataclasses import dataclass
from functools import reduce

from search.ir.function import Loop
from search.ir.index import Index
from search.ir.kernel import Kernel
from search.ir.polynomial import Polynomial
from search.ir.value import Value, closure

Wanted = tuple[Value, bool]
"""A test, and what it is to be in every lane."""
_ALL, _ANY = ("and", "both"), ("or", "either")
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1}


@dataclass(frozen=True)
class Masking:
    """`tl.where(mask, tile, fill)`, `tile + tl.where(mask, 0, fill)` or the like, with the arms in either order."""

    value: Value
    mask: Value
    passes: bool
    """What the mask is where the tile stays as it is."""
    tile: Value

    @property
    def parts(self) -> dict[Wanted, None]:
        """All that the mask is made of, each with what it is where it helps the tile through."""
        return closure([(self.mask, self.passes)], lambda wanted: _parts(*wanted))

    @property
    def leaves(self) -> list[Wanted]:
        return [at for at in self.parts if not _parts(*at)]


def maskings(kernel: Kernel, within: Loop | None = None) -> list[Masking]:
    return [own for at in kernel.editable("where", *_NEUTRAL, within=within) if (own := _masking(at))]


def _masking(value: Value) -> Masking | None:
    found = [Masking(value, value.inputs[0], passes, tile) for passes, tile in _arms(value)]
    for tile, bias in value.pairs() if value.op in _NEUTRAL else ():
        neutral = (passes for passes, arm in _arms(bias) if arm.number == _NEUTRAL[value.op])
        found += [Masking(value, bias.inputs[0], passes, tile) for passes in neutral]
    return next((at for at in found if value.shape and at.tile.shape == value.shape), None)


def _arms(value: Value) -> list[tuple[bool, Value]]:
    return list(zip((True, False), value.inputs[1:], strict=False)) if value.op == "where" else []


def _parts(test: Value, truth: bool) -> list[Wanted]:
    if not (test.dtype.is_test and test.shape):
        return []
    if test.op in ("invert", "not"):
        return [(test.inputs[0], not truth)]
    if test.op in ("expand", "trans", "broadcast_to"):
        return [(test.inputs[0], truth)]
    if test.op in (*_ALL, *_ANY) or (test.op == "choice" and test.inputs[0].is_static):
        return [(at, truth) for at in test.inputs[-2:] if at is not test.table.constant(None)]
    return []


def compares_indices(kernel: Kernel, test: Value) -> bool:
    return test.op in ("lt", "le") and all(side.dtype <= kernel.index_types for side in test.inputs)


def differences(kernel: Kernel, test: Value, truth: bool) -> list[Polynomial]:
    """What must stay below 0, or at most reach it, for a comparison of indices to be `truth`."""
    if not compares_indices(kernel, test):
        return []
    less, more = test.inputs if truth else test.inputs[::-1]
    sides = (less.inputs[0], less.inputs[0].then("neg")) if less.op == "abs" else (less,)
    return [kernel.index.of(side) - kernel.index.of(more) for side in sides]


def may_cut(kernel: Kernel, masking: Masking) -> Value | None:
    """A scalar test that holds if the mask stops any lane. None unless the mask is made of bounds on lanes."""
    known: dict[Wanted, list[Value] | None] = {}
    for test, truth in sorted(masking.parts, key=lambda wanted: wanted[0].id):
        parts = [known[at] for at in _parts(test, truth)]
        found = None if None in parts else _ways(kernel, test, truth, [at for at in parts if at is not None])
        known[test, truth] = found and list(dict.fromkeys(found))
    ways = known[masking.mask, masking.passes]
    return _either(ways) if ways else None


def _ways(kernel: Kernel, test: Value, truth: bool, parts: list[list[Value]]) -> list[Value] | None:
    """Scalar tests of which one holds if this one is not `truth` in some lane, given the same for its parts."""
    if (test["value"] if test.op == "full" else test).literal == truth:
        return []
    if test.shape == () and test.dtype.is_test:
        # A scalar may be one of Python's own, and `~True` is -2.
        is_number = any(at.op == "invert" for at in closure([test], lambda at: at.inputs if at.dtype.is_test else ()))
        return None if is_number else [test.then("not") if truth else test]
    if not parts:
        # Nothing is rounded to the next integer, since an argument may be a fraction.
        corners = [kernel.index.largest(at) for at in differences(kernel, test, truth)]
        op = "le" if (test.op == "lt") == truth else "lt"
        return None if None in corners else [_above(kernel.index, at, op) for at in corners if at is not None] or None
    if test.op == "choice" and len(parts) == 2:
        # Triton compiles nothing behind a constant that is false, so each arm's values stay behind its flag.
        flags, common = (test.inputs[0], test.inputs[0].then("not")), [at for at in parts[0] if at in parts[1]]
        rest = ([at for at in part if at not in common] for part in parts)
        return common + [flag.then("both", _either(own)) for flag, own in zip(flags, rest, strict=True) if own]
    if test.op in (_ANY if truth else _ALL):
        return [_either(parts[0]).then("both", _either(parts[1]))] if all(parts) else []
    return [way for part in parts for way in part]


def _either(tests: list[Value]) -> Value:
    return reduce(lambda first, second: first.then("either", second), tests)


def _above(index: Index, difference: Polynomial, op: str) -> Value:
    """`0 < difference` or `0 <= difference`, with no term subtracted."""
    added, subtracted = difference.sides
    return index.value(subtracted).then(op, index.value(added))
