"""The graph of one file. A function is read when it is first asked for."""

import ast

from search.ir.function import Function, Name, Owner
from search.ir.infer import infer
from search.ir.reader import Reader
from search.ir.value import Table, Value
from search.source.program import Program
from search.source.scopes import Binding


class Graph:
    def __init__(self, program: Program) -> None:
        self.program, self.table = program, Table(infer)
        self._functions: dict[ast.AST, Function] = {}
        self._outer: dict[Binding, Value] = {}

    @property
    def functions(self) -> list[Function]:
        """Those that have been read."""
        return list(self._functions.values())

    def function(self, node: Owner) -> Function:
        if node not in self._functions:
            function = Function(self.program, self.table, node)
            Reader(function, self.outer).run()
            self._functions[node] = function
        return self._functions[node]

    def around(self, node: ast.AST) -> Function:
        """The function in whose body a node is."""
        parent = self.program.parent
        while not (isinstance(owner := parent[node], Owner) and (isinstance(node, ast.stmt) or node is owner.body)):
            node = owner
        return self.function(owner)

    def value(self, node: ast.expr) -> Value:
        """Of any expression in the file."""
        if (value := self.around(node).value.get(node)) is None:
            value = self._read_apart(node)
        return value

    def method_calls(self, *names: str) -> list[tuple[Function, Value]]:
        """On the host, with the function that makes each. A function of a module counts as its method."""
        calls = (at for at in self.program.calls if getattr(at.func, "attr", getattr(at.func, "id", "")) in names)
        found = ((function, function.value.get(call)) for call in calls for function in [self.around(call)])
        return [
            (function, value) for function, value in found if value and value.op == "call" and not function.is_kernel
        ]

    def outer(self, binding: Binding) -> Value:
        """A variable as another function sees it. Only a constant, an alias or a function keeps its value."""
        if binding not in self._outer:
            write, *others = binding.writes
            self._outer[binding] = self.table.make("outer", data=Name(binding.name, write, True, True))
            if isinstance(write, ast.FunctionDef) and not others:
                self._outer[binding] = self.table.make("function", data=write)
            elif not others and (source := self.program.assigned(write)):
                value = self._read_apart(source)
                if value.plain.op in ("import", "function"):
                    self._outer[binding] = value
                elif value.is_static and (value.op != "tuple" or not isinstance(source, ast.List)):
                    self._outer[binding] = self.table.make("named", value, data=Name(binding.name, write, True, True))
        return self._outer[binding]

    def writes(self, read: ast.Name) -> list[ast.AST]:
        """The writes that a read may see. A local that is used again for something else hides its earlier values."""
        program, binding = self.program, self.program.binding[read]
        owner = binding.scope.node
        if len(binding.writes) < 2 or not isinstance(owner, ast.FunctionDef):
            return binding.writes
        # A function inside this one may run after any assignment. A lambda is taken to run where it is written.
        owners = (
            next(at for at in program.ancestors(node) if isinstance(at, ast.FunctionDef))
            for node in (read, *binding.writes)
        )
        if any(at is not owner for at in owners):
            return binding.writes
        function = self.function(owner)
        span = function.span.get(function.statement(read))
        seen = function.seen.get(read) or (function.variables.at(binding, span[0]) if span else None)
        found = seen.writes() if seen else []
        for write in found:
            if write in function.seen:
                found += [at for at in function.seen[write].writes() if at not in found]
        return [write for write in binding.writes if write in found] or binding.writes

    def _read_apart(self, node: ast.expr) -> Value:
        """With no function's variables at hand."""
        return Reader(Function(self.program, self.table, self.program.tree), self.outer).read(node)


def graph_of(program: Program) -> Graph:
    """A program has one, since values of different graphs are never equal."""
    graph: Graph = vars(program).get("graph") or vars(program).setdefault("graph", Graph(program))
    return graph
