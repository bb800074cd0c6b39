"""Which assignments each read in a function can see, and so what each value is computed from."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from search.source.program import Program
from search.source.scopes import parameters

Write = ast.arg | ast.Name
_Scope = dict[str, frozenset[Write]]
# Reading these takes nothing from the tensor's values.
_TYPE_ATTRIBUTES = {"dtype", "type", "shape"}


class Flow:
    def __init__(self, program: Program, function: ast.FunctionDef) -> None:
        self._program, self._function = program, function
        self.reaching: dict[ast.AST, frozenset[Write]] = {}
        """For each read of a local. The target of `+=` is both a read and a write."""
        self.writes: dict[str, list[Write]] = defaultdict(list, {p.arg: [p] for p in parameters(function)})
        self._feeds: dict[tuple[ast.AST, bool], frozenset[ast.AST]] = {}
        self._steps: dict[ast.AST, list[ast.AST]] = {}
        self._block(function.body, {name: frozenset(writes) for name, writes in self.writes.items()})

    def statement(self, node: ast.AST) -> ast.stmt:
        return next(n for n in (node, *self._program.ancestors(node)) if isinstance(n, ast.stmt))

    def is_inside(self, node: ast.AST, outer: ast.AST) -> bool:
        return self._program.holds(outer, node)

    def write(self, node: ast.AST) -> Write | None:
        """The only write that a read can see."""
        writes = self.reaching.get(node, frozenset())
        return next(iter(writes)) if len(writes) == 1 else None

    def resolve(self, node: ast.expr) -> ast.expr:
        """The expression behind a name, through plain assignments."""
        while isinstance(write := self.write(node), ast.Name) and (value := self._program.assigned(write)):
            node = value
        return node

    def feeds(self, node: ast.AST, types: bool = False) -> frozenset[ast.AST]:
        """Every expression and write that a value is computed from; with `types`, also those that only give a dtype."""
        if (node, types) not in self._feeds:
            self._feeds[node, types] = self.feeding([node], types)
        return self._feeds[node, types]

    def feeding(self, nodes: Iterable[ast.AST], types: bool = False) -> frozenset[ast.AST]:
        """What `feeds` any of the nodes, found in one walk."""
        read = _closure(nodes, self._sources, types)
        return frozenset(read).union(*(self.reaching[node] for node in read if node in self.reaching))

    def fed(self, calls: Iterable[ast.Call]) -> set[ast.AST]:
        """Every node that one of the calls `feeds`, found in one walk."""
        return _closure(calls, self._readers.__getitem__, types=False)

    @cached_property
    def _readers(self) -> dict[ast.AST, list[ast.AST]]:
        readers = defaultdict(list)
        for node in self._program.under(self._function):
            for source in self._sources(node):
                readers[source].append(node)
        return readers

    def _sources(self, node: ast.AST) -> list[ast.AST]:
        """One step of `feeds`."""
        if node not in self._steps:
            writes = self.reaching.get(node, frozenset())
            behind = [source for write in writes for source in self.inputs(write) + self._choosers(write, writes)]
            self._steps[node] = [*ast.iter_child_nodes(node), *behind]
        return self._steps[node]

    def inputs(self, write: Write) -> list[ast.AST]:
        match self.statement(write):
            case ast.AugAssign(value=value):
                return [write, value]
            case ast.For(iter=value):
                return [value]
            case ast.Assign(value=value) | ast.AnnAssign(value=value) if value:
                return [self._program.assigned(write) or value]
        return []

    def increment(self, write: Write) -> ast.expr | None:
        """`step`, for the write in `i += step` or `i = i + step`."""
        match self.statement(write):
            case ast.AugAssign(_, ast.Add(), step):
                return step
            case ast.Assign([ast.Name(id=name)], ast.BinOp(ast.Name(id=own), ast.Add(), step)) if own == name:
                return step
        return None

    def varies_in(self, node: ast.AST, loop: ast.For | ast.While) -> bool:
        """Whether a value can differ between iterations, if memory does not."""
        for fed in self.feeds(node):
            inside = {self.is_inside(write, loop) for write in self.reaching.get(fed, ())}
            if len(inside) == 2 or fed is getattr(loop, "target", None):
                return True
        return False

    def _choosers(self, write: Write, rivals: frozenset[Write]) -> list[ast.AST]:
        """The conditions and loop bounds that decide whether this write is the one that is seen."""
        return [
            block.iter if isinstance(block, ast.For) else block.test
            for block in (self._program.ancestors(write) if len(rivals) > 1 else ())
            if isinstance(block, ast.For | ast.While | ast.If) and not self._share_branch(block, write, rivals)
        ]

    def _share_branch(self, block: ast.For | ast.While | ast.If, write: Write, rivals: frozenset[Write]) -> bool:
        branch = block.orelse if any(self.is_inside(write, at) for at in block.orelse) else block.body
        return all(any(self.is_inside(rival, at) for at in branch) for rival in rivals)

    def _block(self, statements: list[ast.stmt], scope: _Scope) -> _Scope:
        for statement in statements:
            match statement:
                case ast.If(test, body, orelse):
                    self._visit(test, scope)
                    scope = _merged(self._block(body, dict(scope)), self._block(orelse, dict(scope)))
                case ast.With(items, body):
                    for item in items:
                        self._visit(item, scope)
                    scope = self._block(body, scope)
                case ast.For() | ast.While():
                    for _ in range(2):
                        inner = dict(scope)
                        for part in [statement.iter, statement.target] if isinstance(statement, ast.For) else []:
                            self._visit(part, inner)
                        if isinstance(statement, ast.While):
                            self._visit(statement.test, inner)
                        scope = _merged(scope, self._block(statement.body, inner))
                case _:
                    self._visit(statement, scope)
        return scope

    def _visit(self, root: ast.AST, scope: _Scope) -> None:
        names = [node for node in self._program.under(root) if isinstance(node, ast.Name)]
        updated = root.target if isinstance(root, ast.AugAssign) else None
        for name in names:
            if (isinstance(name.ctx, ast.Load) or name is updated) and name.id in scope:
                self.reaching[name] = self.reaching.get(name, frozenset()) | scope[name.id]
        for name in names:
            if isinstance(name.ctx, ast.Store):
                scope[name.id] = frozenset([name])
                if name not in self.writes[name.id]:
                    self.writes[name.id].append(name)


def _closure(start: Iterable[ast.AST], step: Callable[[ast.AST], list[ast.AST]], types: bool) -> set[ast.AST]:
    found, pending = set(), list(start)
    while pending:
        node = pending.pop()
        if node not in found and (types or type(node) is not ast.Attribute or node.attr not in _TYPE_ATTRIBUTES):
            found.add(node)
            pending += step(node)
    return found


def _merged(first: _Scope, second: _Scope) -> _Scope:
    return {name: first.get(name, frozenset()) | second.get(name, frozenset()) for name in first | second}
