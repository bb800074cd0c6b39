"""Removal of what cannot affect an imported file: docstrings, most type hints and the `__main__` block."""

import ast

from search.source.naming import BUILTINS
from search.source.program import Program
from search.source.scopes import parameters


def is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")


def is_bare_string(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def drop_main_block(tree: ast.Module) -> None:
    if not any(map(is_main_guard, tree.body)):
        return
    if any(isinstance(n, ast.Name) and n.id == "__name__" and isinstance(n.ctx, ast.Store) for n in ast.walk(tree)):
        return
    tree.body = [
        kept
        for node in tree.body
        for kept in (node.orelse if isinstance(node, ast.If) and is_main_guard(node) else [node])
    ]


def drop_notes(program: Program) -> None:
    """Drop docstrings, `pass` and the hints that nothing acts on."""
    reads_docs = any("__doc__" in (getattr(node, "id", ""), getattr(node, "attr", "")) for node in program.nodes)
    first = next((node for node in program.tree.body if not is_bare_string(node)), None)
    future = first if first and isinstance(first, ast.ImportFrom) else None
    hints = _Hints(program, lazy=future is not None and ast.unparse(future) == "from __future__ import annotations")
    for node in program.nodes:
        if isinstance(node, ast.FunctionDef) and not program.has_foreign_decorator(node):
            in_kernel = program.is_kernel(node)
            node.returns = hints.keep(node.returns, in_kernel=False)
            for parameter in parameters(node):
                parameter.annotation = hints.keep(parameter.annotation, in_kernel)
        for field in ("body", "orelse", "finalbody"):
            block = getattr(node, field, None)
            if isinstance(block, list) and block:
                kept = [s for s in block if reads_docs or not (is_bare_string(s) or isinstance(s, ast.Pass))]
                kept = [hints.plain(statement) for statement in kept]
                setattr(node, field, kept or ([] if node is program.tree else [ast.Pass()]))
    if future and hints.lazy and not hints.depends_on_laziness:
        program.tree.body.remove(future)


class _Hints:
    def __init__(self, program: Program, lazy: bool) -> None:
        self.program = program
        self.lazy = lazy
        self.depends_on_laziness = any(
            isinstance(node, ast.ClassDef) and any(isinstance(s, ast.AnnAssign) for s in node.body)
            for node in program.nodes
        )

    def keep(self, hint: ast.expr | None, in_kernel: bool) -> ast.expr | None:
        if hint is None or not self._matters(hint, in_kernel):
            return None
        self.depends_on_laziness |= not ast.unparse(hint).endswith(".constexpr")
        return hint

    def plain(self, statement: ast.stmt) -> ast.stmt:
        if not (isinstance(statement, ast.AnnAssign) and statement.value):
            return statement
        scope = next(node for node in self.program.ancestors(statement) if node in self.program.scopes)
        # In a class, a hint can declare a dataclass field.
        if isinstance(scope, ast.ClassDef) or self.keep(statement.annotation, self.program.is_kernel(scope)):
            return statement
        return ast.copy_location(ast.Assign([statement.target], statement.value), statement)

    def _matters(self, hint: ast.expr, in_kernel: bool) -> bool:
        program = self.program
        path = program.dotted(hint)
        if "constexpr" in path or "constexpr" in ast.unparse(hint):
            return True
        # On a kernel's parameter, a Triton type (under whatever name) sets the type the argument is passed as.
        if in_kernel and path != "triton.language.tensor" and (not path or path.startswith("triton.")):
            return isinstance(hint, ast.Name | ast.Attribute | ast.Call) or _names_triton_type(hint)
        # A hint that is evaluated can fail, or act.
        return not self.lazy and any(
            isinstance(node, ast.Call | ast.NamedExpr)
            or (isinstance(node, ast.Name) and node not in program.binding and node.id not in BUILTINS)
            for node in ast.walk(hint)
        )


def _names_triton_type(hint: ast.expr) -> bool:
    return isinstance(hint, ast.Constant) and hint.value not in ("int", "float", "bool", "torch.Tensor", "tl.tensor")
