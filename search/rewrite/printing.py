"""The source of one operation, given the source of its operands."""

import ast
import math
from collections.abc import Callable, Sequence

from search.ir.operations import COMPARISONS, ELEMENTWISE, LOADS, REQUIRED, SYMBOLS
from search.ir.value import Value, closure
from search.rewrite.editor import ATOM, PRODUCT, SUM, bracket, level_of_symbol
from search.rewrite.file import FileEdit

_BUILTINS = {"minimum": "min", "maximum": "max", "int": "int", "float": "float", "len": "len"}
_NO_SOURCE = {"parameter", "python", "launch", "slice", "function", "helper", "laid", "iteration", "counter", "outer"}
_NO_SOURCE |= {"carried", "result", "merge"}


def host_cdiv(whole: str, part: str) -> str:
    """Spelled out, because on the host `triton.cdiv` and `triton.next_power_of_2` cost 1 to 3 µs a call."""
    return f"({whole} + {part} - 1) // {part}"


def literal(value: object) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'{"-" * (value < 0)}float("{abs(value)}")'
    return f'"{value}"' if isinstance(value, str) and value.isidentifier() else repr(value)


def spread(value: Value) -> str:
    """The index that gives it its axes of 1, such as `[:, None]`; empty if that is not how it is made."""
    rank = max(value.rank, max(value.data) + 1) if value.op == "expand" else 0
    return f"[{', '.join('None' if at in value.data else ':' for at in range(rank))}]" * bool(rank)


def printed(edit: FileEdit, value: Value, spell: Callable[[Value], str], in_kernel: bool) -> str | None:
    """None for a value that no expression gives, such as a loop's counter."""

    def part(operand: Value, level: int = ATOM) -> str:
        return bracket(spell(operand), level)

    op, inputs = value.op, value.inputs
    if op in _NO_SOURCE:
        return None
    if op in SYMBOLS and len(inputs) == 1:
        return SYMBOLS[op] + part(inputs[0], level_of_symbol(op))
    if op in SYMBOLS and len(inputs) == 2:
        level = level_of_symbol(op)
        is_grouped = op in COMPARISONS or op == "power"
        return f"{part(inputs[0], level + is_grouped)} {SYMBOLS[op]} {part(inputs[1], level + 1)}"
    match op:
        case "constant":
            return literal(value.data)
        case "import":
            return _path(edit, value.data)
        case "named":
            return spell(inputs[0])
        case "tuple":
            listed = ", ".join(map(spell, inputs))
            return f"[{listed}]" if in_kernel else f"({listed}{',' * (len(inputs) == 1)})"
        case "choice":
            return f"{part(inputs[1], 1)} if {part(inputs[0], 1)} else {spell(inputs[2])}"
        case "attribute" | "query" | "strides":
            return f"{part(inputs[0])}.{value.data or 'stride'}" + "()" * (op != "attribute")
        case "item" | "stride":
            return (
                f"{part(inputs[0])}[{spell(inputs[1])}]"
                if op == "item"
                else f"{part(inputs[0])}.stride({spell(inputs[1])})"
            )
        case "expand":
            return part(inputs[0]) + spread(value)
        case "call":
            return f"{part(inputs[0])}({_arguments(value.names[1:], list(map(spell, inputs[1:])))})"
        case "cdiv" if not in_kernel:
            return host_cdiv(part(inputs[0], SUM), part(inputs[1], PRODUCT + 1))
        case _ if op in _BUILTINS and (not in_kernel or _BUILTINS[op] == op):
            return f"{_BUILTINS[op]}({', '.join(map(spell, inputs))})"
    return _called(edit, value, spell)


def _called(edit: FileEdit, value: Value, spell: Callable[[Value], str]) -> str:
    op, given = (
        value.op,
        dict(zip(value.names, value.inputs, strict=False)) or dict(zip("0123456789", value.inputs, strict=False)),
    )
    if op == "full" and given["value"].op == "constant" and given["value"].literal == 0:
        op, given = "zeros", {"shape": given["shape"], "dtype": given["dtype"]}
    names = ["" if name.isdigit() or name in (*REQUIRED.get(op, ()), "axis") else name for name in given]
    texts = list(map(spell, given.values()))
    if op.startswith("descriptor_") or (op == "cast" and _has_methods(value.inputs[0])):
        method = "to" if op == "cast" else op.removeprefix("descriptor_")
        return f"{bracket(texts[0])}.{method}({_arguments(names[1:], texts[1:])})"
    package = value.data or ("triton" if op == "next_power_of_2" else "triton.language")
    return f"{_path(edit, f'{package}.{op}')}({_arguments(names, texts)})"


def _has_methods(value: Value) -> bool:
    """An argument of 1 is compiled in as a plain integer, and so is the counter of a static or an interpreted loop."""
    parts = closure([value], lambda at: at.inputs if at.op in ELEMENTWISE else ())
    return any(at.shape or at.op in ("program_id", "cast", *LOADS) for at in parts)


def _arguments(names: Sequence[str], texts: list[str]) -> str:
    return ", ".join(f"{name}{'=' * name.isidentifier()}{text}" for name, text in zip(names, texts, strict=True))


def _path(edit: FileEdit, path: str) -> str:
    package, _, name = path.rpartition(".")
    if package == "builtins":
        return name
    if package == "triton.language":
        return f"{edit.tl}.{name}"
    program = edit.kernel.program
    own = (
        at for at in program.nodes if isinstance(at, ast.Attribute) and at.attr == name and program.dotted(at) == path
    )
    if package and not package.startswith("triton") and (written := next(own, None)):
        return ast.unparse(written)
    return f"{edit.module(package)}.{name}" if package else edit.module(path)
