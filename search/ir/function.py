"""One function's part of the graph: its values in the order in which it computes them, and where each was written."""

import ast
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from search.ir.operations import EFFECTS
from search.ir.value import Table, Value, closure
from search.ir.variables import Definition, Variables
from search.source.program import Program

Span = tuple[int, int]
"""From one point in a function's trace up to another."""
Owner = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef | ast.Module


@dataclass(frozen=True)
class Name:
    """What a `parameter` or a `named` constant is called, and where it gets that name."""

    name: str
    node: ast.AST = field(repr=False)
    is_static: bool = field(repr=False)
    is_outer: bool = field(default=False, repr=False)
    """Whether it belongs to the file, or to a function around this one."""


@dataclass(eq=False)
class Region:
    """A block that may run any number of times."""

    node: ast.AST = field(repr=False)
    parent: "Region | None" = field(repr=False)
    span: Span = field(default=(0, 0), init=False)

    def outwards(self) -> Iterator["Region"]:
        region: Region | None = self
        while region:
            yield region
            region = region.parent


@dataclass(eq=False)
class Branch(Region):
    test: Value
    is_exit: bool = False
    """Whether it is the rest of a block, after an `if` that returns."""


@dataclass(eq=False)
class Carried:
    """A variable that a loop hands from each iteration to the next."""

    name: str
    value: Value
    """At the start of an iteration."""
    initial: Value
    next: Value
    result: Value

    @property
    def step(self) -> Value | None:
        """What each iteration adds to it, if that is all that happens to it, and is the same each time."""
        step = self.next.beside(self.value) if self.next.op == "add" else None
        return step if step and self.value.data not in step.loops else None

    @property
    def decrement(self) -> Value | None:
        """As `step`, for one that counts down, such as the elements that remain."""
        less = self.next.inputs[1] if self.next.op == "sub" and self.next.inputs[0] is self.value else None
        return less if less and self.value.data not in less.loops else None


@dataclass(eq=False, repr=False)
class Loop(Region):
    """A `range` or `static_range` has bounds and a counter, and a `while` has a test."""

    node: ast.For | ast.While
    kind: str
    bounds: tuple[Value, ...] = ()
    """The start, the stop and the step."""
    settings: dict[str, Value] = field(default_factory=dict)
    test: Value | None = None
    carried: list[Carried] = field(default_factory=list)
    leaks: dict[str, Value] = field(default_factory=dict)
    """What it leaves in the variables that it is the first to set."""
    inner: list["Loop"] = field(default_factory=list)
    counter: Value = field(init=False)
    iteration: Value = field(init=False)
    """0, 1, 2 and so on."""

    @cached_property
    def around(self) -> frozenset["Loop"]:
        return frozenset(at for at in self.outwards() if isinstance(at, Loop) and at is not self)

    @property
    def line(self) -> int:
        return self.node.lineno

    @property
    def header(self) -> ast.Call:
        """The `range(...)` of one that counts."""
        assert isinstance(self.node, ast.For) and isinstance(self.node.iter, ast.Call)
        return self.node.iter

    @property
    def target(self) -> ast.expr:
        assert isinstance(self.node, ast.For)
        return self.node.target


@dataclass(frozen=True)
class Edge:
    """One way into a join: a variable has this value at the end of a block, or just before the statement."""

    name: str
    value: Value
    statement: ast.stmt
    block: str = ""
    """`body` or `orelse`."""


class Function:
    """The reader fills it in. Calls of the file's `@triton.jit` helpers are read as if they were written out."""

    def __init__(self, program: Program, table: Table, node: Owner) -> None:
        self.program, self.table, self.node = program, table, node
        self.is_kernel = program.is_kernel(node)
        self.trace: list[Value] = []
        """Each value as it is computed. A point in the function is a place in this list."""
        self.regions: list[Region | None] = []
        """For each point."""
        self.variables = Variables()
        self.parameters: dict[str, Value] = {}
        self.loops: list[Loop] = []
        self.branches: list[Branch] = []
        self.roots: list[Value] = []
        """What is computed for its own sake: effects, tests and results."""
        self.edges: dict[Value, list[Edge]] = defaultdict(list)
        self.places: dict[Value, list[ast.AST]] = defaultdict(list)
        """The expressions that compute a value, in helpers too. A name only reads one, and `x += y` computes one."""
        self.hidden: dict[object, bool] = {}
        """The values and loops that a helper has, and whether every such helper can be written out."""
        # The rest is about the function's own text.
        self.value: dict[ast.AST, Value] = {}
        self.span: dict[ast.AST, Span] = {}
        self.seen: dict[ast.AST, Definition] = {}
        """For each read of a variable."""
        self.operands: dict[ast.AST, dict[str, ast.expr]] = {}
        """For each call of a known operation, by parameter."""

    @cached_property
    def live(self) -> dict[Value, None]:
        """The values that something depends on."""
        return closure(self.roots, lambda value: value.inputs)

    @cached_property
    def users(self) -> dict[Value, list[Value]]:
        found: dict[Value, list[Value]] = defaultdict(list)
        for value in sorted(self.live, key=lambda value: value.id):
            for operand in dict.fromkeys(value.inputs):
                found[operand].append(value)
        return found

    def values(self, *ops: str, within: Span | None = None) -> list[Value]:
        """The live values of these operations, or of all, in the order in which they are computed."""
        first, end = within or (0, len(self.trace))
        lists = (self._points.get(op, []) for op in ops)
        found = sorted(at for own in lists for at in own[bisect_left(own, first) : bisect_left(own, end)])
        values = (self.trace[at] for at in found) if ops else self.trace[first:end]
        return [value for value in dict.fromkeys(values) if value in self.live]

    def written(self, *ops: str) -> list[Value]:
        """As `values`, with those that nothing uses. They are compiled all the same."""
        return list(dict.fromkeys(self.trace[at] for at in sorted(at for op in ops for at in self._points.get(op, ()))))

    @cached_property
    def _points(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = defaultdict(list)
        for point, value in enumerate(self.trace):
            found[value.op].append(point)
        return found

    @cached_property
    def first(self) -> dict[Value, int]:
        """The point at which each value is first computed. A load or an effect has no other."""
        return {value: point for point, value in reversed(list(enumerate(self.trace)))}

    @cached_property
    def mentions(self) -> dict[Value, list[ast.AST]]:
        """The function's own expressions that compute or read each value."""
        found: dict[Value, list[ast.AST]] = defaultdict(list)
        for node, value in self.value.items():
            found[value].append(node)
        return found

    def region(self, value: Value) -> Region | None:
        return self.regions[self.first[value]]

    def loops_around(self, value: Value) -> list[Loop]:
        """Where it is first computed, from the innermost outwards."""
        region = self.region(value) if value in self.first else None
        return [at for at in (region.outwards() if region else ()) if isinstance(at, Loop)]

    def upstream(self, values: Iterable[Value]) -> dict[Value, None]:
        """These, and all that they are computed from. A tile's dtype takes nothing from its elements."""
        return closure(values, lambda value: () if _is_type(value) else value.inputs)

    def downstream(self, values: Iterable[Value]) -> dict[Value, None]:
        users = self.users
        return closure(values, lambda value: (user for user in users.get(value, ()) if not _is_type(user)))

    def has_effect(self, span: Span) -> bool:
        return bool(self.values(*EFFECTS, within=span))

    def statement(self, node: ast.AST) -> ast.stmt:
        return next(at for at in (node, *self.program.ancestors(node)) if isinstance(at, ast.stmt))

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        parent = self.program.parent[statement]
        blocks: list[list[ast.stmt]] = [
            at for name in ("body", "orelse", "finalbody") if (at := getattr(parent, name, []))
        ]
        return next(block for block in reversed(blocks) if block[0].lineno <= statement.lineno or block is blocks[0])

    def dominates(self, statement: ast.stmt, node: ast.AST) -> bool:
        """Whether the statement has begun, in this same pass through its block, whenever the node is reached."""
        parent = self.program.parent[statement]
        around = next(
            (at for at in (node, *self.program.ancestors(node)) if self.program.parent.get(at) is parent), None
        )
        is_beside = isinstance(around, ast.stmt) and self.block_of(around) is self.block_of(statement)
        return is_beside and self.span[statement][0] <= self.span[node][0]

    def line(self, value: Value) -> int:
        """Where to tell a user that the value is."""
        node = next(iter(self.places.get(value, ())), None) or getattr(value.data, "node", self.node)
        return int(getattr(node, "lineno", 0))


def _is_type(value: Value) -> bool:
    return value.op == "attribute" and value.data in ("dtype", "type")
