"""What a rewrite leaves behind: assignments that nothing reads, or that change nothing."""

import ast

from search.ir.kernel import Kernel
from search.ir.value import closure
from search.ir.variables import Definition
from search.rewrite.editor import Editor

Assignment = ast.Assign | ast.AugAssign | ast.AnnAssign


def tidied(old: Kernel, new: Kernel) -> str:
    """Their comments stay. So does what the author had left unused, as long as what it reads is still there."""
    function, program = new.function, new.program
    edit, gone = Editor(program, new.text), dict[ast.stmt, None]()
    unused, idle = _unused(new)
    own = {ast.unparse(statement) for found in _unused(old) for statement in found} if unused or idle else set()
    for statement in sorted((*unused, *idle), key=lambda statement: function.span[statement]):
        names = [at for at in program.under(statement) if isinstance(at, ast.Name) and function.value.get(at)]
        is_lost = any(function.value[at].op == "outer" and not function.value[at].data for at in names)
        writes = (write for at in names if at in function.seen for write in function.seen[at].writes())
        is_lost = is_lost or any(isinstance(at, ast.Name) and function.statement(at) in gone for at in writes)
        if (is_lost or ast.unparse(statement) not in own) and edit.is_alone(statement):
            gone[statement] = None
    for statement in gone:
        block = function.block_of(statement)
        edit.before(statement, *edit.comments_in(statement))
        edit.replace(statement, "pass" if statement is block[0] and all(at in gone for at in block) else "")
    return edit.result()


def _unused(kernel: Kernel) -> tuple[set[ast.stmt], dict[ast.stmt, Definition]]:
    """The assignments that nothing reads; and those of a value that the variable has already, with how it got it."""
    function, program = kernel.function, kernel.program
    pure: set[ast.stmt] = {
        at for at in function.span if isinstance(at, Assignment) and not function.has_effect(function.span[at])
    }
    idle: dict[ast.stmt, Definition] = {}
    for statement in pure:
        match statement:
            case ast.Assign([ast.Name() as target], source):
                held = function.variables.at(program.binding[target], function.span[statement][0])
                if held and held.value is function.value[source]:
                    idle[statement] = held
    reads: dict[ast.stmt, list[Definition]] = {}
    for name, definition in function.seen.items():
        reads.setdefault(function.statement(name), []).append(definition)

    def needed(definition: Definition) -> list[Definition]:
        if not definition.node:
            return definition.sources
        statement = function.statement(definition.node)
        return [idle[statement]] if statement in idle else reads.get(statement, [])

    live = closure((at for statement, own in reads.items() if statement not in pure for at in own), needed)
    return pure - idle.keys() - {function.statement(at.node) for at in live if at.node}, idle
