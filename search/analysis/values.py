"""Which expressions of a kernel are equal, and which arguments could be constants."""

import ast
from functools import lru_cache

from search.analysis.kernel import Kernel


def value_number(kernel: Kernel, node: ast.AST | None) -> object:
    """Equal for expressions in one block that must have the same value."""
    node = kernel.flow.resolve(node) if isinstance(node, ast.expr) else node
    if node is None or node in kernel.flow.reaching or kernel.op(node) in ("load", "helper"):
        return kernel.flow.reaching.get(node, node) if node else None
    fields = [value for _, value in ast.iter_fields(node)]
    parts = [part for value in fields for part in (value if isinstance(value, list) else [value])]
    return type(node), *(value_number(kernel, part) if isinstance(part, ast.AST) else part for part in parts)


def can_be_constexpr(kernel: Kernel, name: str) -> bool:
    """A constant cannot be assigned to, and has none of a tensor's methods."""
    if name not in kernel.parameters:
        return False
    hint = kernel.parameters[name].annotation
    if len(kernel.flow.writes[name]) > 1 or (hint and not kernel.is_constexpr(name) and ast.unparse(hint) != "int"):
        return False
    if any("do_not_specialize" in ast.unparse(decorator) for decorator in kernel.function.decorator_list):
        return False
    return name not in _used_as_tensors(kernel)


@lru_cache(maxsize=8)
def _used_as_tensors(kernel: Kernel) -> set[str]:
    owners = [node.value for node in kernel.nodes if isinstance(node, ast.Attribute)]
    names = [{node.id for node in kernel.program.under(owner) if isinstance(node, ast.Name)} for owner in owners]
    return {name for used in names if used <= kernel.parameters.keys() for name in used}
