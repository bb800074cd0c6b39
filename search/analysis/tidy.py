"""What a rewrite leaves behind: assignments that nothing reads, and arithmetic with zero."""

import ast

from search.analysis.kernel import Kernel
from search.analysis.rewrite import Rewrite

Assignment = ast.Assign | ast.AugAssign | ast.AnnAssign


def without_dead_code(kernel: Kernel) -> str:
    flow, edit = kernel.flow, Rewrite(kernel)
    pure = {node for node in kernel.nodes if isinstance(node, Assignment) and not kernel.has_effect(node)}
    roots = [node for node in kernel.nodes if node in flow.reaching and flow.statement(node) not in pure]
    live = {
        flow.statement(node) for root in roots for node in flow.feeds(root, types=True) if node in kernel.program.parent
    }
    # A statement that sets several variables is live as a whole.
    while (
        more := {
            flow.statement(write)
            for statement in live & pure
            for node in ast.walk(statement)
            for write in flow.reaching.get(node, ())
        }
        - live
    ):
        live |= more
    for statement in pure - live:
        block = kernel.block_of(statement)
        edit.replace(statement, "pass" if statement is block[0] and (pure - live).issuperset(block) else "")
    return edit.result()


def substitute_zero(edit: Rewrite, node: ast.expr) -> None:
    """Put 0 in an integer's place, and drop the terms that this cancels."""
    parent = edit.kernel.program.parent[node]
    match parent:
        case ast.BinOp(op=ast.Mult()) if edit.kernel.shape(parent) == ():
            substitute_zero(edit, parent)
        case ast.BinOp(left, ast.Add(), right):
            edit.replace(parent, edit.of(right if node is left else left))
        case ast.BinOp(left, ast.Sub(), right) if node is right:
            edit.replace(parent, edit.of(left))
        case _:
            edit.replace(node, "0")
