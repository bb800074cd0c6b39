"""Host code in a form where neighbouring launches and operators can be seen, and edited, as neighbours.

None of these changes what runs. A move that joins two steps of a program asks for them first.
"""

import ast
import re
from functools import lru_cache

from harness.source.outline import Outline
from harness.values.draft import is_draft_host
from search.ir.buffers import disturbance
from search.ir.errors import NotApplicable
from search.ir.helpers import CONDITIONAL, given
from search.ir.kernel import Kernel, kernels
from search.ir.launch import Launch
from search.rewrite.editor import Editor
from search.rewrite.file import FileEdit
from search.rewrite.launches import LaunchEdit, as_tuple
from search.rewrite.spelling import Names
from search.source.edits import Edit, Text
from search.source.inert import is_bare_string
from search.source.program import Program, program_of

_MOST_CALLS = 12
_PURE = ("triton.cdiv", "triton.next_power_of_2", "builtins.min", "builtins.max", "builtins.len", "numel", "size")


@lru_cache(maxsize=32)
def flattened(source: str) -> str:
    """With the file's functions that launch kernels written out where another function calls them."""
    first = source
    for _ in range(_MOST_CALLS):
        if not (found := kernels(source)):
            break
        program = found[0].program
        hosts = {launch.host.node for kernel in found for launch in kernel.launches}
        wrappers = [at for at in program.tree.body if at in hosts and isinstance(at, ast.FunctionDef)]
        wrappers = [at for at in wrappers if at.name != _entry(program) and not is_draft_host(at)]
        calls = ((call, at) for at in wrappers for call in program.callers.get(at, ()))
        if not (chosen := next((pair for pair in calls if _can_write_out(program, *pair)), None)):
            break
        try:
            _write_out(edit := FileEdit(found[0]), *chosen)
            source = edit.result()
        except NotApplicable:
            break
    return without_leftovers(first, source)


def _entry(program: Program) -> str:
    return Outline(program.tree).entry(is_model="ModelNew" in program.module.bindings)


def _can_write_out(program: Program, call: ast.Call, wrapper: ast.FunctionDef) -> bool:
    around, nodes = list(program.ancestors(call)), program.under(wrapper)
    statement = next(at for at in around if isinstance(at, ast.stmt))
    caller = next((at for at in around if isinstance(at, ast.FunctionDef)), wrapper)
    if caller is wrapper or wrapper.decorator_list or not all(given(call, wrapper).values()):
        return False
    is_simple = isinstance(statement, ast.Assign | ast.Return | ast.Expr | ast.AugAssign)
    # It will run ahead of its statement, so nothing else there may have had to run first.
    later = [node for at in around if isinstance(at, ast.Tuple | ast.List) for node in _after(at, [call, *around])]
    others = (at for at in program.under(statement) if isinstance(at, ast.Call) and at not in (*around, *later))
    if (
        not is_simple
        or any(isinstance(at, CONDITIONAL) for at in around)
        or not all(program.holds(call, at) for at in others)
    ):
        return False
    own = (at for at in nodes if isinstance(at, ast.Return | ast.Yield | ast.Global | ast.Nonlocal | ast.ClassDef))
    exits = [at for at in own if next(up for up in program.ancestors(at) if isinstance(up, ast.FunctionDef)) is wrapper]
    has_result = exits == wrapper.body[-1:] and bool(getattr(exits[0], "value", None))
    outer = {at.id for at in nodes if isinstance(at, ast.Name)} - program.scopes[wrapper].bindings.keys()
    is_unused = not exits and program.parent[call] is statement and isinstance(statement, ast.Expr)
    return (has_result or is_unused) and outer.isdisjoint(program.scopes[caller].bindings)


def _after(display: ast.Tuple | ast.List, path: list[ast.AST]) -> list[ast.AST]:
    """What runs after the element that is on this path."""
    place = next(number for number, at in enumerate(display.elts) if at in path)
    return [node for at in display.elts[place + 1 :] for node in ast.walk(at)]


def _write_out(edit: FileEdit, call: ast.Call, wrapper: ast.FunctionDef) -> None:
    program = edit.kernel.program
    statement = next(at for at in program.ancestors(call) if isinstance(at, ast.stmt))
    caller = next(at for at in program.ancestors(call) if isinstance(at, ast.FunctionDef))
    copy, arguments = Editor(program, edit.kernel.text), given(call, wrapper)
    taken = {
        getattr(at, "id", getattr(at, "arg", "")) for at in program.under(caller) if not isinstance(at, ast.keyword)
    }
    for binding in program.scopes[wrapper].bindings.values():
        first = binding.writes[0]
        value = arguments[first] if isinstance(first, ast.arg) else None
        if isinstance(value, ast.Name) and len(binding.writes) == 1:
            name = value.id
        else:
            name = edit.fresh(binding.name) if binding.name in taken else binding.name
            edit.before(statement, *([f"{name} = {edit.of(value)}"] if value else []))
        for node in (*binding.reads, *binding.writes) if name != binding.name else ():
            if isinstance(node, ast.Name):
                copy.replace(node, name)
            elif isinstance(node, ast.FunctionDef):
                start = edit.kernel.text.source.index(node.name, edit.kernel.text.span(node)[0] + len("def"))
                copy.splice(node, Edit(start, start + len(node.name), name))
            elif not isinstance(node, ast.arg):
                raise NotApplicable(f"{binding.name} cannot be renamed")
    *steps, last = wrapper.body[is_bare_string(wrapper.body[0]) and len(wrapper.body) > 1 :]
    result = last.value if isinstance(last, ast.Return) else None
    if body := steps if result else [*steps, last]:
        edit.before(statement, copy.block(body))
    if result is None:
        edit.remove(statement)
    else:
        edit.replace(call, f"({copy.of(result)})" if isinstance(result, ast.Tuple) else copy.of(result))


def without_leftovers(old: str, new: str) -> str:
    """Without the functions and the host's plain assignments that the old file read and the new one does not."""
    was_read = {at.id for at in program_of(old).nodes if isinstance(at, ast.Name) and isinstance(at.ctx, ast.Load)}
    while new != old:
        program = program_of(new)
        edit, writes = Editor(program, Text(new)), []
        for binding in dict.fromkeys(program.binding.values()):
            is_local = isinstance(binding.scope.node, ast.FunctionDef) and not program.is_kernel(binding.scope.node)
            if not binding.reads and {binding.name, binding.name.rstrip("0123456789")} & was_read:
                writes += [at for at in binding.writes if is_local or isinstance(at, ast.FunctionDef)]
        owners = (at if isinstance(at, ast.stmt) else program.parent[at] for at in writes)
        gone = [at for at in owners if isinstance(at, ast.stmt) and _is_idle(program, at) and edit.is_alone(at)]
        for statement in gone:
            edit.replace_block([statement], "")
        old, new = new, re.sub(r"\n{4,}", "\n\n\n", edit.result()) if gone else new
    return new


def _is_idle(program: Program, statement: ast.stmt) -> bool:
    if isinstance(statement, ast.FunctionDef):
        is_plain = not program.has_foreign_decorator(statement) and statement.name != _entry(program)
        return is_plain and not isinstance(program.parent[statement], ast.ClassDef)
    calls = (
        program.called(at) or getattr(at.func, "attr", "")
        for at in program.under(statement)
        if isinstance(at, ast.Call)
    )
    is_among_others = isinstance(program.parent[statement], ast.FunctionDef)
    return (
        isinstance(statement, ast.Assign)
        and len(statement.targets) == 1
        and is_among_others
        and set(calls) <= set(_PURE)
    )


def between(launch: Launch, later: ast.stmt) -> list[ast.stmt]:
    """The statements after a launch and before a later one in its block."""
    block = launch.host.block_of(launch.statement)
    if (
        later not in block[block.index(launch.statement) + 1 :]
        or getattr(launch.statement, "value", None) is not launch.call
    ):
        raise NotApplicable(f"line {later.lineno} does not simply follow the launch on line {launch.line}")
    return block[block.index(launch.statement) + 1 : block.index(later)]


def sunk(kernel: Kernel, launch: Launch, later: ast.stmt) -> Kernel:
    """With the launch moved down to just before that statement, past some that neither read nor write its tensors."""
    program, host, edit, passed = kernel.program, launch.host, FileEdit(kernel), between(launch, later)
    if blocker := disturbance(host, (host.span[passed[0]][0], host.span[passed[-1]][1]), launch.value.inputs):
        raise NotApplicable(f"line {host.line(blocker)} may touch a tensor of the launch on line {launch.line}")
    names = (at for statement in passed for at in program.under(statement) if at in program.binding)
    changed = {program.binding[at] for at in names if not isinstance(getattr(at, "ctx", None), ast.Load)}
    call = launch.call
    if not changed.isdisjoint(map(program.binding.get, program.reach(launch.written.grid))):
        sizes = as_tuple(LaunchEdit(edit, Names(edit), launch).grid())
        edit.before(launch.statement, f"{(grid := edit.fresh('grid'))} = {sizes}")
        edit.replace(launch.written.grid, grid)
    kept: dict[str, str] = {}
    for node in (at for part in (*call.args, *call.keywords) for at in program.under(part)):
        if isinstance(node, ast.Name) and program.binding.get(node) in changed:
            if node.id not in kept:
                kept[node.id] = edit.fresh(node.id)
                edit.before(launch.statement, f"{kept[node.id]} = {node.id}")
            edit.replace(node, kept[node.id])
    edit.before(later, edit.statement(launch.statement))
    edit.remove(launch.statement)
    return kernel.again(edit.result())


def with_own_kernel(kernel: Kernel, *launches: Launch) -> Kernel:
    """A copy of the kernel that these launches alone start."""
    edit = FileEdit(kernel)
    name = edit.fresh(kernel.name)
    edit.after(kernel.node, "", "", renamed(edit, kernel, name))
    for launch in launches:
        assert isinstance(launch.call.func, ast.Subscript)
        edit.replace(launch.call.func.value, name)
    return next(at for at in kernels(edit.result()) if at.name == name)


def renamed(edit: FileEdit, kernel: Kernel, name: str) -> str:
    """The kernel's definition, with the edits so far."""
    return re.sub(rf"\bdef\s+{kernel.name}\b", f"def {name}", edit.statement(kernel.node), count=1)
