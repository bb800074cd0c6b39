"""A file's Triton kernels and the launches that feed them."""

import ast
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from search.source.reexports import reexports
from search.source.scopes import NAME_FIELD, Binding, Scopes, parse

TL = "triton.language."
FALLBACK = "_fallback"
"""Ends the name of the copy that a guarded move keeps for the other cases. Nothing tunes it."""
GLUON = "triton.experimental.gluon"
HAS_GLUON = "HAS_GLUON"
"""The constant behind which a move puts its Gluon kernel. An export adds the release of Triton to it."""
JITS = ("triton.jit", f"{GLUON}.jit")
_WRAPPERS = {*JITS, "triton.autotune", "triton.heuristics"}
_SPELT = NAME_FIELD | {ast.alias: "name", ast.keyword: "arg"}
_ARITHMETIC: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.Pow: operator.pow,
}


@dataclass(frozen=True, eq=False)
class LaunchCall:
    """`kernel[grid](...)`"""

    kernel: ast.FunctionDef
    call: ast.Call
    grid: ast.expr


def argument(call: ast.Call, name: str, position: int | None = None) -> ast.expr | None:
    """The expression a call passes by this keyword, or at this position."""
    for keyword in call.keywords:
        if keyword.arg == name:
            return keyword.value
    if position is None or position >= len(call.args):
        return None
    return None if any(isinstance(arg, ast.Starred) for arg in call.args[: position + 1]) else call.args[position]


def passed(call: ast.Call, function: ast.FunctionDef, name: str) -> ast.expr | None:
    """The expression a call passes for one of the function's parameters."""
    positional = [parameter.arg for parameter in function.args.posonlyargs + function.args.args]
    return argument(call, name, positional.index(name) if name in positional else None)


class Program(Scopes):
    """Scopes, plus what Triton makes of them."""

    def dotted(self, node: ast.AST) -> str:
        own = self._reexports.get(self.binding[node]) if type(node) is ast.Name and node in self.binding else None
        return own or super().dotted(node)

    def names_of(self, path: str) -> list[str]:
        """The top-level names that stand for this module."""
        bindings = self.module.bindings.values()
        return [
            at.name
            for at in bindings
            if self._reexports.get(at) == path or set(map(self.imported, at.writes)) == {path}
        ]

    @cached_property
    def _reexports(self) -> dict[Binding, str]:
        return reexports(self)

    def called(self, node: ast.AST) -> str:
        """The dotted name of what a call calls; empty for any other node."""
        return self.dotted(node.func) if isinstance(node, ast.Call) else ""

    def decorator(self, node: ast.expr) -> str:
        return self.called(node) or self.dotted(node)

    def is_kernel(self, node: ast.AST) -> bool:
        return isinstance(node, ast.FunctionDef) and any(self.decorator(at) in JITS for at in node.decorator_list)

    def is_gluon(self, kernel: ast.FunctionDef) -> bool:
        return JITS[1] in map(self.decorator, kernel.decorator_list)

    def has_foreign_decorator(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
        known = _WRAPPERS | {"builtins.staticmethod", "builtins.classmethod", "torch.no_grad", "torch.inference_mode"}
        return any(self.decorator(node) not in known for node in function.decorator_list)

    def definition(self, node: ast.AST) -> ast.FunctionDef | None:
        """The function a name always refers to."""
        writes = self.binding[node].writes if isinstance(node, ast.Name) and node in self.binding else []
        return writes[0] if len(writes) == 1 and isinstance(writes[0], ast.FunctionDef) else None

    @cached_property
    def identifiers(self) -> frozenset[str]:
        spelt = (getattr(node, _SPELT[type(node)]) for node in self.nodes if type(node) in _SPELT)
        return frozenset((*spelt, *self.module.bindings))

    @cached_property
    def calls(self) -> list[ast.Call]:
        return [node for node in self.nodes if isinstance(node, ast.Call)]

    @cached_property
    def callers(self) -> dict[ast.FunctionDef | None, list[ast.Call]]:
        found: dict[ast.FunctionDef | None, list[ast.Call]] = {}
        for call in self.calls:
            found.setdefault(self.definition(call.func), []).append(call)
        return found

    @cached_property
    def kernels(self) -> list[ast.FunctionDef]:
        return [node for node in self.nodes if isinstance(node, ast.FunctionDef) and self.is_kernel(node)]

    @cached_property
    def tuned_kernels(self) -> list[ast.FunctionDef]:
        names = {kernel.name for kernel in self.kernels}
        copies = {name for name in names if name.rstrip("0123456789") in (other + FALLBACK for other in names)}
        return [kernel for kernel in self.kernels if kernel.name not in copies]

    @cached_property
    def launches(self) -> list[LaunchCall]:
        return [
            LaunchCall(kernel, call, call.func.slice)
            for call in self.calls
            if isinstance(call.func, ast.Subscript)
            for kernel in dict.fromkeys(map(self.definition, self.values(call.func.value)))
            if kernel and self.is_kernel(kernel)
        ]

    @cached_property
    def launch_calls(self) -> set[ast.Call]:
        return {launch.call for launch in self.launches}

    @cached_property
    def stores(self) -> dict[str, list[ast.Attribute]]:
        """The assignments to attributes, by the attribute's name."""
        found: dict[str, list[ast.Attribute]] = {}
        for node in self.nodes:
            if type(node) is ast.Attribute and isinstance(node.ctx, ast.Store):
                found.setdefault(node.attr, []).append(node)
        return found

    def values(self, node: ast.expr, seen: frozenset[Binding] = frozenset()) -> Iterator[ast.expr]:
        """The expressions that a name or a conditional may stand for."""
        binding = self.binding.get(node)
        if isinstance(node, ast.IfExp):
            yield from self.values(node.body, seen)
            yield from self.values(node.orelse, seen)
        elif binding and binding not in seen and len(seen) < 8:
            for write in binding.writes:
                value = self.assigned(write)
                yield from self.values(value, seen | {binding}) if value else [node]
        else:
            yield node

    def is_in_else(self, branch: ast.AST, node: ast.AST) -> bool:
        other = getattr(branch, "orelse", [])
        return any(self.holds(part, node) for part in (other if isinstance(other, list) else [other]))

    def reach(self, *roots: ast.AST) -> list[ast.AST]:
        """Every node under the roots, and under the assignments and functions that they name."""
        found: dict[ast.AST, None] = {}
        pending, followed = list(reversed(roots)), set[Binding]()
        while pending:
            node = pending.pop()
            if node in found:
                continue
            found[node] = None
            pending += reversed(list(ast.iter_child_nodes(node)))
            if isinstance(node, ast.Name) and node in self.binding and self.binding[node] not in followed:
                followed.add(self.binding[node])
                for write in self.binding[node].writes:
                    if source := write if isinstance(write, ast.FunctionDef) else self.assigned(write):
                        pending.append(source)
        return list(found)

    def bodies(self, kernel: ast.FunctionDef) -> list[ast.AST]:
        """The nodes of a kernel and of the jit helpers it calls."""
        functions = [kernel]
        nodes: list[ast.AST] = []
        for function in functions:
            own = [node for statement in function.body for node in self.under(statement)]
            nodes += own
            for helper in (self.definition(node) for node in own if type(node) is ast.Name):
                if helper and helper not in functions and self.is_kernel(helper):
                    functions.append(helper)
        return nodes

    def wrapper(self, kernel: ast.FunctionDef, name: str) -> ast.Call | None:
        """The kernel's `@triton.<name>(...)` decorator. A package's own autotuner is known by its arguments."""
        for call in (node for node in kernel.decorator_list if isinstance(node, ast.Call)):
            is_alike = name == "autotune" and argument(call, "configs") and argument(call, "key")
            if is_alike or self.called(call) == f"triton.{name}":
                return call
        return None

    def configs(self, kernel: ast.FunctionDef) -> list[ast.Call]:
        """The `triton.Config(...)` calls behind the kernel's autotuner, wherever they are written."""
        autotune = self.wrapper(kernel, "autotune")
        nodes = self.reach(autotune) if autotune else []
        return [node for node in nodes if isinstance(node, ast.Call) and self.called(node) == "triton.Config"]

    def constant(self, node: ast.expr, depth: int = 0) -> int | None:
        """The value of an integer expression made of literals and names that are assigned once."""
        if depth > 12:
            return None
        match node:
            case ast.Constant(value=int(value)) if not isinstance(value, bool):
                return value
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                a, b = self.constant(left, depth + 1), self.constant(right, depth + 1)
                if a is None or b is None or max(abs(a), abs(b)) > 1 << 62:
                    return None
                if isinstance(op, ast.Pow | ast.LShift | ast.RShift) and not 0 <= b < 64:
                    return None
                return None if isinstance(op, ast.FloorDiv) and b == 0 else _ARITHMETIC[type(op)](a, b)
            case ast.Call(args=[value]) if self.called(node) == TL + "constexpr":
                return self.constant(value, depth + 1)
            case ast.Name() if node in self.binding and len(self.binding[node].writes) == 1:
                assigned = self.assigned(self.binding[node].writes[0])
                return self.constant(assigned, depth + 1) if assigned else None
        return None


@lru_cache(maxsize=16)
def program_of(source: str) -> Program:
    """Shared by the knobs and the moves, which only read it."""
    return Program(tree_of(source))


@lru_cache(maxsize=1)
def tree_of(source: str) -> ast.Module:
    """Shared, so it must not be changed. Keeping more trees costs the garbage collector more than it saves."""
    return parse(source)
