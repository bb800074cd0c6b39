"""A kernel with its `@triton.jit` helpers written out, for the moves that need to see what they do.

Triton inlines every helper anyway, so this alone changes no binary, and is no move of its own.
"""

import ast
import re
from functools import lru_cache

from search.analysis.editor import Editor
from search.analysis.errors import NotApplicable
from search.analysis.kernel import Kernel
from search.analysis.operations import WRITES
from search.analysis.rewrite import Rewrite
from search.source.inert import is_bare_string
from search.source.program import passed
from search.source.scopes import default_of, parameters

_DEEPEST = 4
_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr)
_CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.ListComp, ast.GeneratorExp)


@lru_cache(maxsize=64)
def inlined(kernel: Kernel) -> Kernel:
    """The same kernel where there is nothing that can be written out."""
    for _ in range(_DEEPEST):
        found = {call: helper for call in kernel.calls("helper") if (helper := _plain_helper(kernel, call))}
        innermost = [call for call in found if len(found.keys() & kernel.calls("helper", within=call)) == 1]
        if not innermost:
            break
        try:
            edit = Rewrite(kernel)
            for call in innermost:
                _write_out(edit, call, found[call])
            kernel = kernel.again(edit.result())
        except NotApplicable:
            break
    return kernel


def _plain_helper(kernel: Kernel, call: ast.Call) -> ast.FunctionDef | None:
    """What it calls, if that body would mean the same just before the call's statement."""
    program, statement = kernel.program, kernel.flow.statement(call)
    helper = program.definition(call.func)
    if not (helper and program.is_kernel(helper) and isinstance(statement, _SIMPLE)):
        return None
    around, nodes = set(program.ancestors(call)), program.under(helper)
    has_stars = helper.args.vararg or helper.args.kwarg or any(keyword.arg is None for keyword in call.keywords)
    if has_stars or any(isinstance(node, _CONDITIONAL) for node in around) or not all(_given(call, helper).values()):
        return None
    returns = [node for node in nodes if isinstance(node, ast.Return)]
    is_unused = program.parent[call] is statement and isinstance(statement, ast.Expr)
    if not (is_unused and not returns) and (returns != helper.body[-1:] or not returns[0].value):
        return None
    outer = {node.id for node in nodes if isinstance(node, ast.Name)} - program.scopes[helper].bindings.keys()
    if helper.name in outer or not outer.isdisjoint(kernel.flow.writes):
        return None
    beside = set(kernel.calls("load", "helper", *WRITES, within=statement)) - around - set(program.under(call))
    elsewhere = set(program.bodies(kernel.function)) - set(kernel.nodes)
    return None if beside and any(kernel.op(node) in WRITES for node in beside | elsewhere) else helper


def _given(call: ast.Call, helper: ast.FunctionDef) -> dict[ast.arg, ast.expr | None]:
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        return dict.fromkeys(parameters(helper))
    return {at: passed(call, helper, at.arg) or default_of(helper, at) for at in parameters(helper)}


def _write_out(edit: Rewrite, call: ast.Call, helper: ast.FunctionDef) -> None:
    program, statement = edit.kernel.program, edit.kernel.flow.statement(call)
    copy, given = Editor(program, edit.kernel.text), _given(call, helper)
    for binding in program.scopes[helper].bindings.values():
        first = binding.writes[0]
        value = given[first] if isinstance(first, ast.arg) else None
        # An assignment would turn a constant into a tensor, so arithmetic goes in as it is.
        is_cheap = value and (
            "constexpr" in ast.unparse(first) or not any(isinstance(node, ast.Call) for node in ast.walk(value))
        )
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
