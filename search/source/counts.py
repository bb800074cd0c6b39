"""Knobs that order or pace the work without sizing a tile, found from their use."""

import ast
from collections import Counter
from collections.abc import Iterator

from search.source.program import TL, Launch, Program, argument

Count = tuple[str, ast.expr | ast.arg, tuple[int, ...]]
"""A name, the expression or the kernel's parameter that holds the value, and the values worth trying."""

_LOOP_SETTINGS = {"num_stages": ("stages", (1, 2, 3, 4, 5)), "loop_unroll_factor": ("unroll", (1, 2, 4, 8))}
_POWERS = (1, 2, 4, 8, 16, 32, 64)
_PROGRAMS_PER_SM = (1, 2, 3, 4, 6, 8, 12, 16, 32)


def counts(program: Program, kernel: ast.FunctionDef, launches: list[Launch]) -> Iterator[Count]:
    calls = [node for node in program.under(kernel) if isinstance(node, ast.Call)]
    numbers: Counter[str] = Counter()
    for call in calls:
        called = program.called(call)
        for keyword, (setting, choices) in _LOOP_SETTINGS.items() if called == TL + "range" else ():
            if value := argument(call, keyword):
                numbers[setting] += 1
                yield _held(program, value, f"loop{numbers[setting]}_{setting}", choices)
        if called == TL + "swizzle2d" and (value := argument(call, "size_g", 4)):
            yield _held(program, value, "group", _POWERS)
        if called in (TL + "minimum", "builtins.min") and len(call.args) == 2:
            yield from _clipped(program, call)
    for launch in launches:
        for node in program.reach(launch.grid):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
                for factor, other in ((node.left, node.right), (node.right, node.left)):
                    if any(getattr(n, "attr", "") == "multi_processor_count" for n in program.reach(other)):
                        yield "programs_per_sm", factor, _PROGRAMS_PER_SM


def _clipped(program: Program, call: ast.Call) -> Iterator[Count]:
    """`min(rows - first, GROUP)` and `min((pid + 1) * TILES, count)`: a run of tiles, cut short at the end."""
    reached = {program.called(node) for node in program.reach(call)}
    if TL + "program_id" not in reached or not reached.isdisjoint((TL + "arange", TL + "load")):
        return
    match call.args:
        case [ast.BinOp(op=ast.Sub()), ast.Name() as size] | [
            ast.BinOp(ast.BinOp(), ast.Mult(), ast.Name() as size),
            _,
        ]:
            count = _held(program, size, "", _POWERS)
            hint = count[1].annotation if isinstance(count[1], ast.arg) else None
            if hint and "constexpr" in ast.unparse(hint):
                yield count


def _held(program: Program, value: ast.expr, name: str, choices: tuple[int, ...]) -> Count:
    first = program.binding[value].writes[0] if value in program.binding else None
    return (first.arg, first, choices) if isinstance(first, ast.arg) else (name, value, choices)
