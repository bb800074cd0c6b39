"""Make a winner cheap to launch, to pay for the guards and arguments that its rewrites added."""

import ast
import math
from itertools import takewhile

from harness.source.outline import written
from search.export.dispatch import Platform
from search.export.gluon import guard_gluon
from search.rewrite.editor import PRODUCT, SUM, Editor
from search.rewrite.lines import with_long_lines_broken
from search.rewrite.printing import host_cdiv
from search.source.edits import Text
from search.source.inert import is_bare_string
from search.source.program import TL, Program
from search.source.scopes import Binding, parse

SM_COUNT = "multi_processor_count"


def lean(source: str, suffixes: tuple[str, ...], platform: Platform | None) -> str:
    """It edits what is defined under names with these suffixes. Their sizes are above 0."""
    program = Program(parse(source))
    named: list[ast.stmt] = [node for node in program.nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    named += [node for node in program.tree.body if isinstance(node, ast.Assign)]
    own = [node for node in named if any(name.endswith(suffixes) for name in written(node))]
    firsts = {node: min(at.lineno for at in (node, *getattr(node, "decorator_list", ()))) for node in own}
    lines = {line for node, first in firsts.items() for line in range(first, (node.end_lineno or 0) + 1)}
    edit = Editor(program, Text(source))
    _spell_helpers_out(program, edit, lines)
    _pass_by_position(program, edit, lines)
    for binding in program.module.bindings.values():
        _move_into_kernels(program, edit, binding, lines)
    if platform:
        guard_gluon(program, edit, lines, platform.triton_version)
    for statement in (at for at in own if platform and isinstance(at, ast.Assign)):
        assert platform
        # Asking would start CUDA when the file is imported, which the seed does not.
        match statement.value:
            case ast.IfExp(_, ast.Attribute(attr=asked), ast.Constant(1)) if asked == SM_COUNT:
                edit.replace(statement.value, str(platform.sms))
            case ast.BoolOp(
                _,
                [
                    _,
                    ast.Compare(
                        ast.Subscript(ast.Call(ast.Attribute(attr=asked))), [ast.GtE()], [ast.Constant(int(major))]
                    ),
                ],
            ) if asked == "get_device_capability":
                edit.replace(statement.value, str(platform.capability >= 10 * major and not platform.is_interpreted))
    return with_long_lines_broken(edit.result(), source)


def _spell_helpers_out(program: Program, edit: Editor, lines: set[int]) -> None:
    """A divisor that calls anything is left alone, since it would be written twice."""
    for call in reversed(program.calls):
        if call.lineno not in lines or not _is_on_host(program, call):
            continue
        match program.called(call), call.args:
            case "triton.cdiv", [size, divisor] if _is_plain(divisor):
                edit.replace(call, host_cdiv(edit.of(size, SUM), edit.of(divisor, PRODUCT + 1)))
            case "triton.next_power_of_2", [size]:
                edit.replace(call, f"1 << int({edit.of(size, SUM)} - 1).bit_length()")


def _pass_by_position(program: Program, edit: Editor, lines: set[int]) -> None:
    """Triton copies a launch's keywords through three calls, at about 0.2 µs for each. A name says as much alone."""
    for call, kernel in {
        launch.call: launch.kernel for launch in program.launches if launch.call.lineno in lines
    }.items():
        named = {at.arg: at for at in call.keywords if isinstance(at.value, ast.Name)}
        moved = list(takewhile(named.__contains__, (at.arg for at in kernel.args.args[len(call.args) :])))
        is_plain = len(kernel.decorator_list) == 1 and not any(isinstance(at, ast.Starred) for at in call.args)
        is_direct = isinstance(call.func, ast.Subscript) and program.definition(call.func.value) is kernel
        # The author's own layout stays where it has a line for each group of arguments.
        if (
            moved
            and is_plain
            and is_direct
            and call.args
            and call.args[0].lineno == call.lineno
            and "#" not in edit.of(call)
        ):
            given: list[ast.expr | ast.keyword] = [
                *call.args,
                *(named[name].value for name in moved),
                *(at for at in call.keywords if at.arg not in moved),
            ]
            edit.replace(call, f"{edit.of(call.func)}({', '.join(map(edit.of, given))})")


def _move_into_kernels(program: Program, edit: Editor, binding: Binding, lines: set[int]) -> None:
    """At each launch Triton compares a kernel's global constants with what they were, which takes a µs for each."""
    match [program.parent[write] for write in binding.writes]:
        case [ast.Assign([ast.Name(name)], ast.Call(maker, [ast.Constant(float(value))]) as made) as definition] if (
            program.called(made) == TL + "constexpr" and definition.lineno in lines and definition in program.tree.body
        ):
            kernels = {_kernel_computing_with(program, read) for read in binding.reads}
            if None in kernels or not math.isfinite(value):
                return
            firsts = [kernel.body[is_bare_string(kernel.body[0])] for kernel in kernels if kernel]
            if all(map(edit.is_alone, [definition, *firsts])):
                edit.remove(definition)
                for first in firsts:
                    edit.before(first, f"{name}: {edit.of(maker)} = {value!r}")


def _kernel_computing_with(program: Program, read: ast.Name) -> ast.FunctionDef | None:
    match list(program.ancestors(read)):
        case [ast.BinOp(), *_, ast.stmt(), ast.FunctionDef() as function, ast.Module()] if program.is_kernel(function):
            return function
    return None


def _is_on_host(program: Program, call: ast.Call) -> bool:
    functions = [outer for outer in program.ancestors(call) if isinstance(outer, ast.FunctionDef)]
    is_hidden = any(isinstance(given, ast.Starred) for given in call.args)
    return bool(functions) and not (is_hidden or any(map(program.is_kernel, functions)))


def _is_plain(divisor: ast.expr) -> bool:
    return not any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(divisor))
