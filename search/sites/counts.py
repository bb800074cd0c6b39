"""Knobs that order or pace the work without sizing a tile, found from their use."""

import ast
from collections import Counter
from collections.abc import Iterator

from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel
from search.ir.value import Value, closure
from search.source.program import Program, argument

Count = tuple[str, ast.expr | ast.arg, tuple[int, ...]]
"""A name, the expression or the kernel's parameter that holds the value, and the values worth trying."""

_LOOP_SETTINGS = {"num_stages": ("stages", (1, 2, 3, 4, 5)), "loop_unroll_factor": ("unroll", (1, 2, 4, 8))}
_SMS = "multi_processor_count"
_POWERS = (1, 2, 4, 8, 16, 32, 64)
_DEPTHS, _REGISTERS = (2, 3, 4, 5, 6, 7, 8), (24, 40, 56, 72, 88, 104, 120)
_PROGRAMS_PER_SM = (1, 2, 3, 4, 6, 8, 12, 16, 32)


def counts(kernel: Kernel) -> Iterator[Count]:
    program, function = kernel.program, kernel.function
    numbers: Counter[str] = Counter()
    for loop in (loop for loop in kernel.loops if loop not in function.hidden):
        for keyword, (setting, choices) in _LOOP_SETTINGS.items():
            if keyword in loop.settings and (value := argument(loop.header, keyword)):
                numbers[setting] += 1
                yield _held(program, value, f"loop{numbers[setting]}_{setting}", choices)
    for swizzle in kernel.values("swizzle2d"):
        for call in (at for at in function.places[swizzle] if at in function.operands):
            yield _held(program, function.operands[call]["size_g"], "group", _POWERS)
    yield from _of_gluon(kernel) if program.is_gluon(kernel.node) else ()
    for clipped in function.written("minimum"):
        if kernel.follows(clipped, "program_id") and not kernel.follows(clipped, "arange", "load"):
            yield from ((size.data.name, size.data.node, _POWERS) for size in _run_lengths(clipped))
    yield from ((size.data.name, size.data.node, _POWERS[1:]) for size in _parts(kernel))
    for launch in kernel.launches if _SMS in kernel.text.source else ():
        for node in program.reach(launch.written.grid):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
                for factor, other in ((node.left, node.right), (node.right, node.left)):
                    if any(getattr(n, "attr", "") == _SMS for n in program.reach(other)):
                        yield "programs_per_sm", factor, _PROGRAMS_PER_SM


def _of_gluon(kernel: Kernel) -> Iterator[Count]:
    """The depth of a ring of buffers, a partition's registers, and the order in which the partitions visit tiles."""
    function = kernel.function
    shapes = [at["shape"].plain for at in function.written("allocate_shared_memory")]
    firsts = (at.inputs[0] for at in shapes if at.op in ("tuple", "add") and at.inputs[1:])
    uses = {
        _DEPTHS: [at.inputs[0] if at.op == "tuple" else at for at in firsts],
        _REGISTERS: [own for at in function.written("warp_specialize") if (own := at.get("worker_num_regs"))],
        _POWERS: [at["size_g"] for at in function.written("swizzle2d")],
    }
    for choices, values in uses.items():
        parts = closure(values, lambda at: at.inputs)
        # A depth may be capped by what fits, and the tiles' sizes in that quotient are no counts.
        quotients = (at for at in parts if at.op == "floordiv" and at.inputs[1].op != "constant")
        sizes = closure(quotients, lambda at: at.inputs)
        free = (at for at in parts if at.op == "parameter" and at.is_static and at not in sizes)
        yield from ((at.data.name, at.data.node, choices) for at in free)


def _run_lengths(clipped: Value) -> list[Value]:
    """In `min(rows - first, GROUP)` and `min((pid + 1) * TILES, count)`: a run of tiles, cut short at the end."""
    sizes = [other for part, other in clipped.pairs() if part.op == "sub"]
    sizes += [size for part in clipped.inputs if part.op == "mul" for count, size in part.pairs() if count.op == "add"]
    return [size for size in sizes if size.op == "parameter" and size.is_static]


def _parts(kernel: Kernel) -> list[Value]:
    """In `share = cdiv(n, TILE * PARTS)`, where the grid's last axis is `PARTS` and says whose share a loop takes."""
    bounds = kernel.function.upstream(bound for loop in kernel.loops for bound in loop.bounds)
    divisors = (part for at in bounds if at.op in ("floordiv", "cdiv") for part in (at.inputs[1], *at.inputs[1].inputs))
    sizes = [at for at in dict.fromkeys(divisors) if at.op == "parameter" and at.is_static]
    try:
        return [at for at in sizes if any(own.grid[1:][-1:] == (own.given(at.data.name),) for own in kernel.launches)]
    except NotApplicable:
        return []


def _held(program: Program, value: ast.expr, name: str, choices: tuple[int, ...]) -> Count:
    first = program.binding[value].writes[0] if value in program.binding else None
    return (first.arg, first, choices) if isinstance(first, ast.arg) else (name, value, choices)
