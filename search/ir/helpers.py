"""Which calls of a `@triton.jit` helper can be replaced by the helper's statements."""

import ast

from search.ir.operations import LOADS, WRITES
from search.source.program import Program, passed
from search.source.scopes import default_of, parameters

CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.ListComp, ast.GeneratorExp)
_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Return)


def given(call: ast.Call, helper: ast.FunctionDef) -> dict[ast.arg, ast.expr | None]:
    is_hidden = any(isinstance(at, ast.Starred) for at in call.args) or any(not at.arg for at in call.keywords)
    if is_hidden or helper.args.vararg or helper.args.kwarg:
        return dict.fromkeys(parameters(helper))
    return {at: passed(call, helper, at.arg) or default_of(helper, at) for at in parameters(helper)}


def can_write_out(program: Program, kernel: ast.AST, call: ast.Call, helper: ast.FunctionDef) -> bool:
    """Whether the helper's body would mean the same just before the call's statement, in this kernel."""
    around = list(program.ancestors(call))
    statement, nodes = next(at for at in around if isinstance(at, ast.stmt)), program.under(helper)
    if not isinstance(statement, _SIMPLE) or any(isinstance(at, CONDITIONAL) for at in around):
        return False
    returns = [node for node in nodes if isinstance(node, ast.Return)]
    is_unused = program.parent[call] is statement and isinstance(statement, ast.Expr)
    if not (is_unused and not returns) and (returns != helper.body[-1:] or not returns[0].value):
        return False
    outer = {node.id for node in nodes if isinstance(node, ast.Name)} - program.scopes[helper].bindings.keys()
    is_shadowed = any(name in program.scopes[kernel].bindings for name in outer)
    if helper.name in outer or is_shadowed or not all(given(call, helper).values()):
        return False
    # The helper would then run before whatever else its statement does to memory.
    beside = [at for at in program.under(statement) if at not in around and not program.holds(call, at)]
    others = {name for node in beside for name in _calls(program, node)}
    return not (others & (LOADS | WRITES) and (others | _calls(program, call)) & WRITES)


def _calls(program: Program, node: ast.AST) -> set[str]:
    """The last words of what a call calls, in helpers too. One from another file may load."""
    if not isinstance(node, ast.Call):
        return set()
    helper = program.definition(node.func)
    calls = [at for at in (program.bodies(helper) if helper else [node]) if isinstance(at, ast.Call)]
    paths = [program.called(at) or getattr(at.func, "attr", "") for at in calls]
    is_foreign = any("." in path and not path.startswith(("triton.", "builtins.")) for path in paths)
    return {path.rpartition(".")[2] for path in paths} | ({"load"} if is_foreign else set())
