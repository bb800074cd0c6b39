"""A kernel with its `@triton.jit` helpers written out, for a move that has to edit what they do.

Triton inlines every helper anyway, so this alone changes no binary, and is no move of its own.
"""

import ast
import re
from functools import lru_cache

from search.ir.errors import NotApplicable
from search.ir.helpers import can_write_out, given
from search.ir.kernel import Kernel
from search.ir.reader import DEEPEST
from search.rewrite.editor import Editor
from search.rewrite.file import FileEdit
from search.source.inert import is_bare_string


@lru_cache(maxsize=8)
def inlined(kernel: Kernel) -> Kernel:
    """The same kernel where there is nothing that can be written out."""
    for _ in range(2 * DEEPEST):
        found, program = dict(_plain_calls(kernel)), kernel.program
        if not (innermost := [call for call in found if found.keys().isdisjoint(program.under(call)[1:])]):
            break
        try:
            edit = FileEdit(kernel)
            for call in innermost:
                _write_out(edit, call, found[call])
            kernel = kernel.again(edit.result())
        except NotApplicable:
            break
    return kernel


def _plain_calls(kernel: Kernel) -> list[tuple[ast.Call, ast.FunctionDef]]:
    program, values = kernel.program, kernel.function.value
    callees = [(call, values[call.func].plain) for call in values if isinstance(call, ast.Call)]
    return [
        (call, callee.data)
        for call, callee in callees
        if callee.op == "function" and program.is_kernel(callee.data) and values[call].op != "helper"
        if can_write_out(program, kernel.node, call, callee.data)
    ]


def _write_out(edit: FileEdit, call: ast.Call, helper: ast.FunctionDef) -> None:
    kernel = edit.kernel
    program, statement = kernel.program, kernel.function.statement(call)
    copy, arguments = Editor(program, kernel.text), given(call, helper)
    for binding in program.scopes[helper].bindings.values():
        first = binding.writes[0]
        value = arguments[first] if isinstance(first, ast.arg) else None
        # An assignment would turn a constant into a tensor, so that goes in as it is, and so does arithmetic.
        is_cheap = value and (kernel.graph.value(value).is_static or ast.Call not in map(type, ast.walk(value)))
        if value and is_cheap and len(binding.writes) == 1:
            text = edit.of(value)
        else:
            text = edit.fresh(binding.name)
            edit.before(statement, *([f"{text} = {edit.of(value)}"] if value else []))
        for name in (*binding.reads, *binding.writes):
            if isinstance(name, ast.Name):
                copy.replace(name, text)
    *steps, last = helper.body[is_bare_string(helper.body[0]) and len(helper.body) > 1 :]
    result = last.value if isinstance(last, ast.Return) else None
    if body := steps if result else [*steps, last]:
        edit.before(statement, copy.block(body))
    if result is None:
        edit.remove(statement)
    elif lines := _one_by_one(program.parent[call], [copy.of(part) for part in getattr(result, "elts", ())]):
        edit.replace(statement, lines)
    else:
        edit.replace(call, f"({copy.of(result)})" if isinstance(result, ast.Tuple) else copy.of(result))


def _one_by_one(assignment: ast.AST, values: list[str]) -> str:
    """`a, b = x, y` as two lines, so that either can be moved or dropped. Empty where the order would matter."""
    match assignment:
        case ast.Assign([ast.Tuple(targets)]) if len(targets) == len(values):
            names = list(map(ast.unparse, targets))
            if not any(name in re.findall(r"\w+", " ".join(values[at + 1 :])) for at, name in enumerate(names)):
                return "\n".join(map(" = ".join, zip(names, values, strict=True)))
    return ""
