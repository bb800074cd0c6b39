"""The source of any value at any place in a function.

It is the author's variable where one holds the value there, else the author's expression if that means the same there.
Failing that, the value gets a variable where it is computed, or is written out from its operands.
"""

import ast
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from search.ir.errors import NotApplicable
from search.ir.function import Function
from search.ir.helpers import CONDITIONAL
from search.ir.operations import EFFECTS, JOINS, LOADS, UNREPEATABLE
from search.ir.value import Value
from search.rewrite.file import FileEdit
from search.rewrite.inline import inlined
from search.rewrite.printing import printed
from search.rewrite.respell import Respell
from search.source.inert import is_bare_string
from search.source.scopes import Binding

_LONGEST = 4_000
_MOST_PLACES = 8


class Names:
    """The variables that one rewrite has given to values, so that each gets one."""

    def __init__(self, edit: FileEdit) -> None:
        self._edit = edit
        self._given: dict[ast.AST, str] = {}

    def can_name(self, function: Function, node: ast.AST) -> bool:
        """Whether the expression can be computed on a line of its own, just before its statement."""
        statement, around = function.statement(node), list(function.program.ancestors(node))
        if node is statement:
            return False
        # Triton does not compile the arm of a constant condition that is not taken, so nothing may leave it.
        if any(isinstance(at, CONDITIONAL) for at in around[: around.index(statement)]):
            return False
        is_repeated = isinstance(statement, ast.While) or self._edit.is_elif(statement)
        is_first = not function.values(*EFFECTS, within=(function.span[statement][0], function.span[node][0]))
        return is_first and not is_repeated and self._edit.is_alone(statement)

    def of(self, function: Function, node: ast.expr | ast.arg, stem: str) -> str:
        edit = self._edit
        if node not in self._given:
            name = self._given[node] = edit.fresh(stem)
            if isinstance(node, ast.arg):
                body = getattr(function.node, "body", [])
                edit.before(body[is_bare_string(body[0])], f"{name} = {node.arg}")
            else:
                edit.before(function.statement(node), f"{name} = {edit.of(node)}")
                if not isinstance(node, ast.Name):
                    edit.replace(node, name)
        return self._given[node]


@dataclass
class Speller:
    edit: FileEdit
    names: Names
    function: Function
    at: ast.AST
    """The statement before which the source will stand, or the expression in whose place."""
    is_after: bool = False
    ready: Mapping[Value, Callable[[], str]] = field(default_factory=dict)
    """Values whose source the caller knows."""
    opens: Callable[[Value], bool] = lambda value: False
    """Which values are written out from their operands, even if a variable holds them."""
    again: Collection[Value] = ()
    """The loads that may be done once more."""
    moved: Mapping[Binding, Value] = field(default_factory=dict)
    """Variables that the rewrite has made available there."""
    _known: dict[Value, str] = field(default_factory=dict)

    def __call__(self, value: Value) -> str:
        if value in self.ready:
            return self.ready[value]()
        if value not in self._known:
            self._known[value] = text = self._spelled(value)
            if len(text) > _LONGEST:
                raise NotApplicable(f"a value on line {self.function.line(value)} is too long to write out again")
        return self._known[value]

    def at_hand(self, value: Value) -> str:
        """A variable that holds it; empty if none does."""
        moved = (binding for binding, held in self.moved.items() if held is value)
        holders = (at for at in self.function.variables.holders(value) if self.holds(at, value))
        if binding := next(holders, None) or next(moved, None):
            return binding.name
        is_outer = value.op in ("named", "outer") and value.data and value.data.is_outer
        return value.data.name if is_outer and self._is_visible(value.data.node, value.data.name) else ""

    def is_near(self, value: Value) -> bool:
        """Whether it can be had there in the author's own words."""
        return bool(self.at_hand(value) or self._repeated(value))

    def _spelled(self, value: Value) -> str:
        if value.op == "text":
            return str(value.data)
        is_new = value not in self.function.first
        if value.op != "constant" and not self.opens(value):
            text = self.at_hand(value) or self._repeated(value)
            if text or (text := "" if value.is_static else self._named(value)):
                return text
        is_join = value.op in JOINS and (value.op != "choice" or value in self.function.edges)
        is_stuck = is_join or (value.op in UNREPEATABLE and not (is_new or value in self.again))
        if not is_stuck and (written := printed(self.edit, value, self, self.function.is_kernel)):
            return written
        line = getattr(self.at, "lineno", 0)
        reason = f"what line {self.function.line(value)} computes is out of reach on line {line}"
        raise Respell(inlined, reason) if self.function.hidden else NotApplicable(reason)

    def holds(self, binding: Binding, value: Value) -> bool:
        point = self.function.span[self.at][self.is_after]
        return self.moved.get(binding) is value or self.function.variables.holds(binding, value, point)

    def _is_visible(self, write: ast.AST, name: str) -> bool:
        program = self.function.program
        return program.lookup(program.scopes[self.function.node], name) is program.binding[write]

    def _repeated(self, value: Value) -> str:
        function = self.function
        for node in function.places.get(value, ())[:_MOST_PLACES]:
            if isinstance(node, ast.expr) and node in function.span:
                reads = (function.seen[at] for at in function.program.under(node) if at in function.seen)
                is_pure = all(at in self.again for at in function.values(*UNREPEATABLE, within=function.span[node]))
                if is_pure and all(self.holds(read.binding, read.value) for read in reads):
                    return self.edit.of(node)
        return ""

    def _named(self, value: Value) -> str:
        function = self.function
        if value.op == "parameter" and value in function.parameters.values():
            return self.names.of(function, value.data.node, f"{value.data.name}_given")
        for node in function.mentions.get(value, ())[:_MOST_PLACES]:
            statement = function.statement(node)
            is_earlier = function.dominates(statement, self.at) and (statement is not self.at or self.is_after)
            if isinstance(node, ast.expr) and is_earlier and self.names.can_name(function, node):
                stem = f"{node.id}_before" if isinstance(node, ast.Name) else "loaded" if value.op in LOADS else "value"
                return self.names.of(function, node, stem)
        return ""
