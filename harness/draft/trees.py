"""Small edits to syntax trees. Inductor's files have no comments worth keeping, so they are printed anew."""

import ast
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

Node = TypeVar("Node", bound=ast.AST)


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def statement(text: str) -> ast.stmt:
    return ast.parse(text).body[0]


def callee(node: ast.AST | None) -> str:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def rewritten(node: Node, change: Callable[[Any], ast.AST | None]) -> Node:
    """From the leaves up, and in place. `change` gives None for a node that stays."""

    class Rewriter(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            return change(self.generic_visit(node)) or node

    return cast(Node, Rewriter().visit(node))


def substituted(node: Node, values: Mapping[str, ast.expr]) -> Node:
    def change(at: ast.AST) -> ast.AST | None:
        is_read = isinstance(at, ast.Name) and isinstance(at.ctx, ast.Load) and at.id in values
        return copy.deepcopy(values[at.id]) if isinstance(at, ast.Name) and is_read else None

    return rewritten(node, change)


def rename(tree: ast.AST, names: Mapping[str, str]) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = names.get(node.arg, node.arg)


def reads(node: ast.AST) -> list[str]:
    """`x += 1` reads `x`."""
    found = [at.id for at in ast.walk(node) if isinstance(at, ast.Name) and isinstance(at.ctx, ast.Load)]
    return found + [ast.unparse(at.target) for at in ast.walk(node) if isinstance(at, ast.AugAssign)]


def writes(node: ast.AST) -> list[str]:
    return [at.id for at in ast.walk(node) if isinstance(at, ast.Name) and isinstance(at.ctx, ast.Store)]


def assigned(node: ast.AST) -> tuple[str, ast.expr] | None:
    match node:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            return name, value
    return None


def blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for owner in ast.walk(node):
        if isinstance(owner, ast.stmt):
            yield from filter(None, (getattr(owner, name, None) for name in ("body", "orelse")))


class Namer:
    def __init__(self, taken: set[str]) -> None:
        self._taken = set(taken)

    def __call__(self, stem: str) -> str:
        name, count = stem, 1
        while name in self._taken:
            name, count = f"{stem}_{count + 1}", count + 1
        self._taken.add(name)
        return name
