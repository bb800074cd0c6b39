"""Take the slow helpers out of a winner's host code, to pay for the guards and arguments that its rewrites added."""

import ast

from search.analysis.editor import PRODUCT, SUM, Editor
from search.analysis.rewrite import host_cdiv
from search.source.edits import Text
from search.source.program import Program
from search.source.scopes import parse


def with_cdiv_spelled_out(source: str, lines: range) -> str:
    """And `next_power_of_2`, in the functions on these lines. They must serve one shape, whose sizes are above 0.

    A divisor that calls anything is left alone, since it would be written twice.
    """
    program = Program(parse(source))
    edit = Editor(program, Text(source))
    for call in reversed(program.calls):
        if call.lineno not in lines or not _is_on_host(program, call):
            continue
        match program.called(call), call.args:
            case "triton.cdiv", [size, divisor] if _is_plain(divisor):
                edit.replace(call, host_cdiv(edit.of(size, SUM), edit.of(divisor, PRODUCT + 1)))
            case "triton.next_power_of_2", [size]:
                edit.replace(call, f"1 << int({edit.of(size, SUM)} - 1).bit_length()")
    return edit.result()


def _is_on_host(program: Program, call: ast.Call) -> bool:
    functions = [outer for outer in program.ancestors(call) if isinstance(outer, ast.FunctionDef)]
    is_hidden = any(isinstance(given, ast.Starred) for given in call.args)
    return bool(functions) and not (is_hidden or any(map(program.is_kernel, functions)))


def _is_plain(divisor: ast.expr) -> bool:
    return not any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(divisor))
