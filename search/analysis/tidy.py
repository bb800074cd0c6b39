"""What a rewrite leaves behind: assignments that nothing reads, arithmetic with zero, and long lines."""

import ast
import io
import re
import tokenize

from search.analysis.kernel import Kernel
from search.analysis.rewrite import Rewrite

Assignment = ast.Assign | ast.AugAssign | ast.AnnAssign
_WIDTH = 120
_INDEX = re.compile(r"\[(:|None),$")


def without_dead_code(kernel: Kernel) -> str:
    flow, edit = kernel.flow, Rewrite(kernel)
    pure = {node for node in kernel.nodes if isinstance(node, Assignment) and not kernel.has_effect(node)}
    roots = [node for node in kernel.nodes if node in flow.reaching and flow.statement(node) not in pure]
    live = {flow.statement(node) for node in flow.feeding(roots, types=True) if node in kernel.program.parent}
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


def with_long_lines_broken(source: str, original: str) -> str:
    """Break each line that the rewrite made too long, after its last outermost comma that fits."""
    lines, own = source.split("\n"), set(original.split("\n"))
    long = {number for number, line in enumerate(lines, 1) if len(line) > _WIDTH and line not in own}
    opened: list[tuple[int, int]] = []
    breaks: dict[int, tuple[int, int, int]] = {}
    for token in tokenize.generate_tokens(io.StringIO(source).readline) if long else ():
        (number, column), line = token.end, token.line
        if token.type == tokenize.OP and token.string in "([{":
            opened.append(token.end)
        elif token.type == tokenize.OP and token.string in ")]}":
            opened.pop()
        elif (
            token.string == "," and opened and number in long and column <= _WIDTH and not re.search(r"\bf['\"]", line)
        ):
            indent = len(line) - len(line.lstrip())
            margin = indent if opened[-1][0] < number else opened[-1][1] if opened[-1][1] < 60 else indent + 8
            if line[column:].strip()[:1] not in "#)" and margin < column - 20 and not _INDEX.search(line[:column]):
                breaks[number] = max(breaks.get(number, (-99, 0, 0)), (-len(opened), column, margin))
    for number, (_, column, margin) in breaks.items():
        line = lines[number - 1]
        lines[number - 1] = f"{line[:column]}\n{' ' * margin}{line[column:].lstrip()}"
    return with_long_lines_broken("\n".join(lines), original) if breaks else source
