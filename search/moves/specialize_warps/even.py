"""One load in place of a branch that only spares an even size its mask.

    if EVEN_K:
        a = tl.load(a_ptrs)                 ->   a = tl.load(a_ptrs, mask=ks < K, other=0.0)
    else:
        a = tl.load(a_ptrs, mask=ks < K, other=0.0)

The TMA unit masks for nothing, and a tile that comes from either of two rings would have to pass through registers.
Valid where the arms differ only in masks at the ends of axes, and the test says that whole tiles fill those axes.
"""

import ast
from contextlib import suppress
from itertools import product

from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel
from search.ir.launch import Launch
from search.ir.operations import EFFECTS
from search.ir.origins import heuristic
from search.ir.value import Value
from search.rewrite.file import FileEdit

Even = set[tuple[Value | None, ...]]
"""Pairs of a kernel's parameters, of which the first is known to be a multiple of the second."""


def without_even_arms(kernel: Kernel) -> Kernel:
    function = kernel.function
    for arm in function.branches:
        if not (isinstance(node := arm.node, ast.If) and kernel.program.holds(kernel.node, node)) or arm.is_exit:
            continue
        is_first = arm.span[0] <= function.span[node.body[0]][0] < arm.span[1]
        spared, kept = (node.body, node.orelse) if is_first else (node.orelse, node.body)
        if (even := _even_under(kernel, arm.test)) and _only_masks_more(kernel, kept, spared, even):
            with suppress(NotApplicable):
                edit = FileEdit(kernel)
                edit.replace(node, edit.block(kept))
                return without_even_arms(kernel.again(edit.result()))
    return kernel


def _even_under(kernel: Kernel, test: Value, launch: Launch | None = None) -> Even:
    """From tests such as `K % BLOCK_K == 0` and `D == BLOCK_D`, in the kernel, a heuristic or the `launch`."""
    match test.plain:
        case Value("parameter") as flag if flag in kernel.parameters.values():
            rules = map(kernel.graph.value, heuristic(kernel.program, kernel.node, flag.data.name))
            found = [_even_under(kernel, rule) for rule in rules] or [
                _even_under(kernel, given, at) if (given := at.given(flag.data.name)) else set()
                for at in kernel.launches
            ]
            return set.intersection(*found) if found else set()
        case Value("and" | "both", parts):
            return {pair for part in parts for pair in _even_under(kernel, part, launch)}
        case Value("not", (Value("not", (inner,)),)):
            return _even_under(kernel, inner, launch)
        case Value("eq", sides) | Value("not", (Value("ne", sides),)):
            pairs = (at.inputs if at.op == "mod" and to.literal == 0 else (at, to) for at, to in (sides, sides[::-1]))
            return {at for pair in pairs for at in product(*(_parameters(kernel, side, launch) for side in pair))}
    return set()


def _parameters(kernel: Kernel, value: Value, launch: Launch | None) -> list[Value]:
    """Those that a value stands for. A heuristic reads them by name."""
    if launch:
        return [at for name, at in kernel.parameters.items() if launch.given(name) is value]
    named = value.inputs[1].literal if value.op == "item" and value.inputs[0].op == "parameter" else None
    return [at for name, at in kernel.parameters.items() if at is value or name == named]


def _only_masks_more(kernel: Kernel, kept: list[ast.stmt], spared: list[ast.stmt], even: Even) -> bool:
    ours, theirs = _assigned(kernel, kept), _assigned(kernel, spared)
    bindings = kernel.program.scopes[kernel.node].bindings
    others = (write for name in ours.keys() - theirs.keys() for write in bindings[name].writes)
    return (
        bool(theirs)
        and all(name in ours and _is_masked_form(kernel, ours[name], load, even) for name, load in theirs.items())
        and all(any(kernel.program.holds(statement, write) for statement in kept) for write in others)
    )


def _assigned(kernel: Kernel, block: list[ast.stmt]) -> dict[str, Value]:
    """Empty if the block does anything else."""
    found = {}
    for statement in block:
        match statement:
            case ast.Assign([ast.Name(name)], value) if not kernel.values(
                *EFFECTS, within=kernel.function.span[statement]
            ):
                found[name] = kernel.function.value[value]
            case _:
                return {}
    return found


def _is_masked_form(kernel: Kernel, masked: Value, load: Value, even: Even) -> bool:
    if not (masked.op == load.op == "load" and masked["pointer"] is load["pointer"] and "mask" in masked.names):
        return False
    more, fewer = (kernel.index.conditions(at["mask"]) if "mask" in at.names else [] for at in (masked, load))
    if more is None or fewer is None or (fewer and masked.get("other") is not load.get("other")):
        return False
    ends = map(kernel.index.bound, set(more) - set(fewer))
    return set(fewer) < set(more) and all(
        at and (at.limit.atom, at.size.atom) in even and at.offset.divided(at.size) is not None for at in ends
    )
