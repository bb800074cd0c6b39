"""Which definition each name in a file refers to, by Python's scoping rules."""

import ast
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import get_args

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def parse(source: str) -> ast.Module:
    """Parse with the oldest supported grammar, so that every supported Python reads a file alike."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source.removeprefix("\ufeff"), feature_version=(3, 11))


def parameters(function: Function) -> list[ast.arg]:
    args = function.args
    return [*args.posonlyargs, *args.args, *filter(None, [args.vararg]), *args.kwonlyargs, *filter(None, [args.kwarg])]


def default_of(function: Function, parameter: ast.arg) -> ast.expr | None:
    args = function.args
    defaults: dict[ast.arg, ast.expr | None] = dict(zip(args.kwonlyargs, args.kw_defaults, strict=True))
    defaults.update(zip(reversed(args.posonlyargs + args.args), reversed(args.defaults), strict=False))
    return defaults.get(parameter)


@dataclass(eq=False)
class Scope:
    node: ast.AST
    parent: "Scope | None"
    bindings: dict[str, "Binding"] = field(default_factory=dict)
    declared: dict[str, ast.Global | ast.Nonlocal] = field(default_factory=dict)


@dataclass(eq=False)
class Binding:
    """One variable: the nodes that give it a value, and the nodes that read it."""

    name: str
    scope: Scope
    writes: list[ast.AST] = field(default_factory=list)
    reads: list[ast.Name] = field(default_factory=list)


class Scopes:
    """The bindings of one syntax tree. A name with no binding is a builtin, or undefined."""

    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        self.module = Scope(tree, None)
        self.scopes: dict[ast.AST, Scope] = {tree: self.module}
        self.parent: dict[ast.AST, ast.AST] = {}
        self.nodes: list[ast.AST] = []
        self.binding: dict[ast.AST, Binding] = {}
        self.declarations: list[tuple[Scope, ast.Global | ast.Nonlocal]] = []
        self._extent: dict[ast.AST, tuple[int, int]] = {}
        self._writes: list[tuple[Scope, str, ast.AST]] = []
        self._reads: list[tuple[Scope, ast.Name]] = []
        self._visit(tree, self.module)
        for scope, name, _ in self._writes:
            if not isinstance(scope.declared.get(name), ast.Nonlocal):
                owner = self.module if name in scope.declared else scope
                owner.bindings.setdefault(name, Binding(name, owner))
        for scope, name, node in self._writes:
            if binding := self.lookup(scope, name):
                self.binding[node] = binding
                binding.writes.append(node)
        for scope, node in self._reads:
            if binding := self.lookup(scope, node.id):
                self.binding[node] = binding
                binding.reads.append(node)

    def lookup(self, scope: Scope, name: str) -> Binding | None:
        current: Scope | None = scope
        while current is not None:
            if current is scope or not isinstance(current.node, ast.ClassDef):
                if isinstance(current.declared.get(name), ast.Global):
                    return self.module.bindings.get(name)
                if name in current.bindings:
                    return current.bindings[name]
            current = current.parent
        return None

    def under(self, node: ast.AST) -> list[ast.AST]:
        """A node and all that it holds, parents first."""
        return self.nodes[slice(*self._extent[node])]

    def holds(self, outer: ast.AST, node: ast.AST) -> bool:
        first, end = self._extent[outer]
        return node in self._extent and first <= self._extent[node][0] < end

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def dotted(self, node: ast.AST) -> str:
        """The imported or builtin thing an expression names, such as `triton.language.load`; else empty."""
        if isinstance(node, ast.Attribute):
            base = self.dotted(node.value)
            return base and f"{base}.{node.attr}"
        if not isinstance(node, ast.Name):
            return ""
        if node not in self.binding:
            return f"builtins.{node.id}"
        paths = {self.imported(write) for write in self.binding[node].writes}
        return paths.pop() if len(paths) == 1 else ""

    def imported(self, write: ast.AST) -> str:
        """The dotted path that an import alias binds; empty for any other node."""
        if not isinstance(write, ast.alias):
            return ""
        statement = self.parent[write]
        if isinstance(statement, ast.ImportFrom):
            return f"{'.' * statement.level}{statement.module or ''}.{write.name}"
        return write.name if write.asname else write.name.partition(".")[0]

    def assigned(self, write: ast.AST) -> ast.expr | None:
        """The expression a plain or tuple assignment gives to this target."""
        parent = self.parent[write]
        if isinstance(parent, ast.Assign | ast.AnnAssign | ast.NamedExpr):
            return parent.value
        if isinstance(parent, ast.Tuple | ast.List) and isinstance(write, ast.expr):
            whole = self.assigned(parent)
            if isinstance(whole, ast.Tuple | ast.List) and len(whole.elts) == len(parent.elts):
                return whole.elts[parent.elts.index(write)]
        return None

    def _visit(self, node: ast.AST, scope: Scope) -> None:
        """This is most of what a trial costs the driver, so the common kinds of node take the shortest way."""
        kind, first = type(node), len(self.nodes)
        self.nodes.append(node)
        if kind in _NAMING:
            self._note(node, scope)
        if kind in _SCOPES:
            self.scopes[node] = Scope(node, scope)
        for name in () if kind is ast.Name or kind is ast.Constant else node._fields:
            value = getattr(node, name, None)
            for child in value if type(value) is list else (value,):
                # Operators and contexts are shared singletons, so they have no one parent.
                if isinstance(child, ast.AST) and (child._fields or child._attributes):
                    self.parent[child] = node
                    self._visit(child, self._scope_of(child, node, scope) if kind in _SCOPING else scope)
        self._extent[node] = first, len(self.nodes)

    def _scope_of(self, child: ast.AST, node: ast.AST, scope: Scope) -> Scope:
        """Decorators, defaults, annotations and a comprehension's first iterable belong to the scope outside."""
        if isinstance(node, Function | ast.ClassDef):
            return self.scopes[node] if isinstance(child, ast.stmt) or child is node.body else scope
        if isinstance(node, Comprehension):
            return self.scopes[node]
        if isinstance(node, ast.comprehension) and child is node.iter:
            assert isinstance(scope.node, Comprehension) and scope.parent
            return scope.parent if scope.node.generators[0] is node else scope
        if isinstance(node, ast.NamedExpr) and child is node.target:
            while isinstance(scope.node, Comprehension) and scope.parent:
                scope = scope.parent
        return scope

    def _note(self, node: ast.AST, scope: Scope) -> None:
        match node:
            case ast.Name(ctx=ast.Load()):
                self._reads.append((scope, node))
            case ast.arg(arg=name):
                self._writes.append((self.scopes[self.parent[self.parent[node]]], name, node))
            case ast.alias(name=name, asname=alias):
                self._writes.append((scope, alias or name.partition(".")[0], node))
            case ast.Global() | ast.Nonlocal():
                self.declarations.append((scope, node))
                if scope is not self.module:
                    scope.declared.update(dict.fromkeys(node.names, node))
            case _ if type(node) in NAME_FIELD and (name := getattr(node, NAME_FIELD[type(node)])):
                self._writes.append((scope, name, node))


# The field that holds the name, for each kind of node that binds one.
NAME_FIELD: dict[type[ast.AST], str] = {
    ast.Name: "id",
    ast.arg: "arg",
    ast.alias: "asname",
    ast.FunctionDef: "name",
    ast.AsyncFunctionDef: "name",
    ast.ClassDef: "name",
    ast.ExceptHandler: "name",
    ast.MatchAs: "name",
    ast.MatchStar: "name",
    ast.MatchMapping: "rest",
}
_NAMING = {*NAME_FIELD, ast.Global, ast.Nonlocal}
_SCOPES = {*get_args(Function | Comprehension), ast.ClassDef}
_SCOPING = {*_SCOPES, ast.comprehension, ast.NamedExpr}
