"""One load in place of a branch that only spares an even size its mask.

    if EVEN_K:
        a = tl.load(a_ptrs)                 ->   a = tl.load(a_ptrs, mask=ks < K, other=0.0)
    else:
        a = tl.load(a_ptrs, mask=ks < K, other=0.0)

The TMA unit masks for nothing, and a tile that comes from either of two rings would have to pass through registers.
Valid where the test only asks whether sizes are even, and the arms differ only in masks at the ends of axes.
"""

import ast
from contextlib import suppress

from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel
from search.ir.operations import EFFECTS
from search.ir.origins import heuristic
from search.ir.value import Value
from search.rewrite.file import FileEdit


def without_even_arms(kernel: Kernel) -> Kernel:
    fixed = (at for at in kernel.function.branches if kernel.is_fixed(at.test))
    branches = (at.node for at in fixed if isinstance(at.node, ast.If) and _is_even(kernel, at.test))
    for node in dict.fromkeys(branches):
        for spared, kept in ((node.body, node.orelse), (node.orelse, node.body)):
            if kernel.program.holds(kernel.node, node) and _only_masks_more(kernel, kept, spared):
                with suppress(NotApplicable):
                    edit = FileEdit(kernel)
                    edit.replace(node, edit.block(kept))
                    return without_even_arms(kernel.again(edit.result()))
    return kernel


def _is_even(kernel: Kernel, test: Value) -> bool:
    """Whether it is made of tests such as `K % BLOCK_K == 0` and `D == BLOCK_D`, here or on the host."""
    test = test.plain
    if test in kernel.parameters.values():
        rules = list(map(kernel.graph.value, heuristic(kernel.program, kernel.node, test.data.name)))
        given = rules or [launch.given(test.data.name) for launch in kernel.launches]
        return test.is_static and all(at and _is_even(kernel, at) for at in given)
    if test.op in ("not", "and", "both"):
        return all(_is_even(kernel, at) for at in test.inputs)
    if test.op not in ("eq", "ne"):
        return False
    is_between_sizes = all(at.plain.op != "constant" for at in test.inputs)
    return is_between_sizes or any(left.op == "mod" and right.literal == 0 for left, right in test.pairs())


def _only_masks_more(kernel: Kernel, kept: list[ast.stmt], spared: list[ast.stmt]) -> bool:
    ours, theirs = _assigned(kernel, kept), _assigned(kernel, spared)
    bindings = kernel.program.scopes[kernel.node].bindings
    others = (write for name in ours.keys() - theirs.keys() for write in bindings[name].writes)
    return (
        bool(theirs)
        and all(name in ours and _is_masked_form(kernel, ours[name], load) for name, load in theirs.items())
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


def _is_masked_form(kernel: Kernel, masked: Value, load: Value) -> bool:
    if not (masked.op == load.op == "load" and masked["pointer"] is load["pointer"] and "mask" in masked.names):
        return False
    more, fewer = (kernel.index.conditions(at["mask"]) if "mask" in at.names else [] for at in (masked, load))
    if more is None or fewer is None or (fewer and masked.get("other") is not load.get("other")):
        return False
    return set(fewer) < set(more) and all(map(kernel.index.bound, set(more) - set(fewer)))
