"""A value is an operation on other values. Equal ones are one object, so `is` says whether two expressions agree."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from search.ir.dtypes import DType
from search.ir.operations import COMMUTATIVE, PARAMETERS, UNREPEATABLE

T = TypeVar("T")
TileShape = tuple["Value", ...]

_FOLDS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "neg", "pos")},
    **{"lshift": operator.lshift, "rshift": operator.rshift, "power": operator.pow, "float": float},
}


class Value:
    __match_args__ = ("op", "inputs")

    def __init__(self, table: "Table", op: str, inputs: tuple["Value", ...], names: tuple[str, ...], data: Any) -> None:
        self.table, self.id, self.op, self.inputs, self.data = table, len(table.values), op, inputs, data
        self.names = names
        """The parameter that each input is for, if it is a call."""
        self.shape: TileShape | None = None
        """Empty for a scalar, and None where it cannot be told."""
        self.dtype = DType()
        self.literal: Any = None
        """The number, string or truth value that it always is."""
        self.is_static = False
        """Whether Triton has it at compile time, as a Python object."""
        self.loops: frozenset[Any] = frozenset()
        """Those between whose iterations it can differ, even if memory does not."""
        self.bases: frozenset[Value] = frozenset()
        """The parameters that it is an offset from. If it is a pointer, its tensor is among them."""

    def __repr__(self) -> str:
        return f"<{self.op} {self.id}{'' if self.data is None else f' {self.data!r}'}>"

    def __getitem__(self, name: str) -> "Value":
        return self.inputs[self.names.index(name)]

    def get(self, name: str) -> "Value | None":
        return self[name] if name in self.names else None

    @property
    def number(self) -> int | float | None:
        return self.literal if type(self.literal) in (int, float) else None

    @property
    def integer(self) -> int | None:
        return self.literal if type(self.literal) is int else None

    @property
    def rank(self) -> int:
        """0 also where its shape is unknown."""
        return len(self.shape or ())

    @property
    def plain(self) -> "Value":
        """Without the names that were given to a constant."""
        return self.inputs[0].plain if self.op == "named" else self

    def pairs(self) -> list[tuple["Value", "Value"]]:
        """Its two operands, in each order that gives the same value."""
        first, second = self.inputs[:2]
        return [(first, second), (second, first)][: 1 + (self.op in COMMUTATIVE)]

    def beside(self, operand: "Value") -> "Value | None":
        """The other of its two operands, if this one can come first."""
        return next((second for first, second in self.pairs() if first is operand), None)

    def then(self, op: str, *operands: "Value | float", **named: "Value | float") -> "Value":
        """An operation with this as its first operand."""
        return self.table.call(op, self, *operands, **named)

    def with_inputs(self, inputs: Iterable["Value"]) -> "Value":
        return self.table.make(self.op, *inputs, names=self.names, data=self.data)

    def __add__(self, other: "Value | float") -> "Value":
        return self.then("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self.then("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self.then("mul", other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self.then("truediv", other)

    def __floordiv__(self, other: "Value | float") -> "Value":
        return self.then("floordiv", other)

    def __mod__(self, other: "Value | float") -> "Value":
        return self.then("mod", other)

    def __and__(self, other: "Value") -> "Value":
        return self.then("and", other)

    def __or__(self, other: "Value") -> "Value":
        return self.then("or", other)


class Table:
    """All the values of one file, each made once."""

    def __init__(self, infer: Callable[[Value], None]) -> None:
        self.values: list[Value] = []
        self.infer = infer
        self._known: dict[object, Value] = {}

    def make(self, op: str, *inputs: Value, names: tuple[str, ...] = (), data: Any = None) -> Value:
        if op in UNREPEATABLE:
            return self.new(op, *inputs, names=names, data=data)
        operands = (inputs[1], inputs[0], *inputs[2:]) if op in COMMUTATIVE and inputs[0].id > inputs[1].id else inputs
        key = op, operands, names, repr(data) if op == "constant" else data
        if (value := self._known.get(key)) is None:
            literal = data if op == "constant" else _folded(op, inputs)
            if op != "constant" and literal is not None and all(at.op == "constant" for at in inputs):
                return self.constant(literal)
            value = self._known[key] = self.new(op, *inputs, names=names, data=data)
            value.literal = inputs[0].literal if op in ("named", "argument") and inputs else literal
        return value

    def new(self, op: str, *inputs: Value, names: tuple[str, ...] = (), data: Any = None) -> Value:
        """A value that equals no other."""
        value = Value(self, op, inputs, names, data)
        self.values.append(value)
        self.infer(value)
        return value

    def constant(self, literal: object) -> Value:
        return self.make("constant", data=literal)

    def text(self, source: str) -> Value:
        """What a move has defined itself, such as a new variable."""
        return self.make("text", data=source)

    def call(self, op: str, *operands: Value | float, **named: Value | float) -> Value:
        inputs = [at if isinstance(at, Value) else self.constant(at) for at in (*operands, *named.values())]
        return self.make(op, *inputs, names=(*PARAMETERS.get(op, ())[: len(operands)], *named))


def _folded(op: str, inputs: tuple[Value, ...]) -> int | float | None:
    if op not in _FOLDS or any(at.number is None and not (op == "float" and at.literal) for at in inputs):
        return None
    if op in ("power", "lshift") and not (abs(inputs[1].literal) < 1100 and abs(inputs[0].literal) < 2**64):
        return None
    try:
        number = _FOLDS[op](*(at.literal for at in inputs))
    except (ArithmeticError, TypeError, ValueError):
        return None
    return number if type(number) is float or (type(number) is int and abs(number) < 2**1100) else None


def closure(start: Iterable[T], step: Callable[[T], Iterable[T]]) -> dict[T, None]:
    """All that can be reached, in the order in which it is found."""
    found = dict.fromkeys(start)
    pending = list(found)
    for item in pending:
        for other in step(item):
            if other not in found:
                found[other] = None
                pending.append(other)
    return found


def fold(
    root: Value, parts: Callable[[Value], Iterable[Value]], combine: Callable[[Value], T], known: dict[Value, T]
) -> T:
    """Fill in `known` for the root, its parts first. A chain of statements can be far longer than Python's stack."""
    if root not in known:
        needed = closure([root], lambda value: (part for part in parts(value) if part not in known))
        for value in sorted(needed, key=lambda value: value.id):
            if value not in known:
                known[value] = combine(value)
    return known[root]


def rebuilt(root: Value, changes: Mapping[Value, Value], opens: Callable[[Value], bool]) -> Value:
    """The root with these values changed, wherever they lie under values that may be opened."""
    known = dict(changes)

    def combine(value: Value) -> Value:
        inputs = tuple(known[at] for at in value.inputs) if opens(value) else value.inputs
        return value if inputs == value.inputs else value.with_inputs(inputs)

    return fold(root, lambda value: value.inputs if opens(value) else (), combine, known)


def is_minus_infinity(value: Value) -> bool:
    return value.number == -math.inf
