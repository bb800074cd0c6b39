"""Take the slow helpers out of a winner's host code, to pay for the guards and arguments that its rewrites added."""

import ast

from search.analysis.editor import PRODUCT, SUM, Editor
from search.analysis.rewrite import host_cdiv
from search.source.edits import Text
from search.source.program import Program
from search.source.scopes import parse


def with_cdiv_spelled_out(source: str, lines: range) -> str:
    """In the functions on these lines. A divisor that calls anything is left alone, since it would be written twice."""
    program = Program(parse(source))
    edit = Editor(program, Text(source))
    for call in reversed(program.calls):
        if call.lineno in lines and program.called(call) == "triton.cdiv" and _is_plain(program, call):
            edit.replace(call, host_cdiv(edit.of(call.args[0], SUM), edit.of(call.args[1], PRODUCT + 1)))
    return edit.result()


def _is_plain(program: Program, call: ast.Call) -> bool:
    functions = [outer for outer in program.ancestors(call) if isinstance(outer, ast.FunctionDef)]
    if not functions or any(map(program.is_kernel, functions)) or len(call.args) != 2:
        return False
    hidden = isinstance(call.args[0], ast.Starred)
    return not (
        hidden or any(isinstance(part, ast.Call | ast.Starred | ast.NamedExpr) for part in ast.walk(call.args[1]))
    )
