"""The helpers that Inductor's kernels call, copied from the installed torch so that a draft is whole."""

import ast
import inspect
from collections.abc import Sequence

from harness.draft.errors import NoDraft
from harness.draft.trees import Namer, expression, reads, rewritten

_CREDIT = "From PyTorch's Inductor, under its BSD licence."


def helpers_of(kernels: Sequence[ast.FunctionDef], own: Sequence[ast.FunctionDef], fresh: Namer) -> list[ast.stmt]:
    """The kernels are changed to call them. `own` are those that Inductor wrote beside the kernels."""
    from torch._inductor.runtime import triton_helpers

    library = {
        at.name: at for at in ast.parse(inspect.getsource(triton_helpers)).body if isinstance(at, ast.FunctionDef)
    }
    names: dict[str, str] = {}
    found: list[ast.stmt] = list({at.name: at for at in own}.values())

    def copied(name: str) -> ast.expr:
        if name not in names:
            if name not in library or "triton.jit" not in map(ast.unparse, library[name].decorator_list):
                raise NoDraft(f"one of its kernels needs Inductor's {name}, which is no plain Triton")
            helper, names[name] = library[name], fresh(f"_{name.lstrip('_')}")
            local = {at.arg for at in helper.args.args}
            rewritten(helper, lambda node: inside(node, local))
            helper.name = names[name]
            helper.body = [ast.Expr(ast.Constant(_CREDIT)), *helper.body[ast.get_docstring(helper) is not None :]]
            found.append(helper)
        return expression(names[name])

    def inside(node: ast.AST, local: set[str]) -> ast.expr | None:
        match node:
            case ast.Name(name, ast.Load()) if name in library and name not in local:
                return copied(name)
            case ast.Name("math"):
                return expression("tl")
            case ast.Name(name, ast.Load()) if isinstance(
                number := getattr(vars(triton_helpers).get(name), "value", 0), float
            ):
                return ast.Constant(number)
        return None

    def in_kernel(node: ast.AST) -> ast.expr | None:
        is_helper = isinstance(node, ast.Attribute) and ast.unparse(node.value) == "triton_helpers"
        return copied(node.attr) if isinstance(node, ast.Attribute) and is_helper else None

    for function in (*own, *kernels):
        rewritten(function, in_kernel)
    return found


def needs_libdevice(definitions: Sequence[ast.stmt]) -> bool:
    return any("libdevice" in reads(at) for at in definitions)
