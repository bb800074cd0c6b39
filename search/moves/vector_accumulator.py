"""Move a reduction out of its loop.

    for ...:                        for ...:
        total += tl.sum(x)     ->       total_lanes += x
                                    total += tl.sum(total_lanes)

Each `tl.sum` crosses threads and warps; adding lane by lane does not. Valid for a sum, maximum or minimum that the loop
does not otherwise read. A float sum changes its order.
"""

import ast

from search.ir.dtypes import literal_type
from search.ir.errors import NotApplicable
from search.ir.function import Loop
from search.ir.kernel import Kernel
from search.ir.legality import Accumulation, accumulation
from search.ir.value import Value
from search.moves.move import Promise
from search.moves.structural import structural
from search.rewrite.rewrite import Rewrite

COMBINERS = {"sum": ("add", 0), "max": ("maximum", float("-inf")), "min": ("minimum", float("inf"))}
"""What a reduction is made of, and where it starts."""


def empty_lanes(reduction: Value, dtype: Value) -> Value:
    return dtype.table.make("tuple", *reduction["input"].shape or ()).then("full", COMBINERS[reduction.op][1], dtype)


def lanes_update(edit: Rewrite, name: str, reduction: Value, at: ast.AST) -> str:
    combine, tile = COMBINERS[reduction.op][0], edit.spell(reduction["input"], at)
    return f"{name} += {tile}" if combine == "add" else f"{name} = {edit.tl}.{combine}({name}, {tile})"


@structural("vector_accumulator", "move a reduction out of its loop", weight=3, promise=Promise())
def VECTOR_ACCUMULATOR(edit: Rewrite) -> None:
    kernel, function, changes = edit.kernel, edit.kernel.function, {}
    for loop in filter(kernel.can_edit, function.loops):
        for found in filter(None, (accumulation(kernel, carried) for carried in kernel.carried(loop))):
            if not (dtype := _dtype(kernel, loop, found)):
                continue
            total, reduction = found.total, found.term
            edit.require_own(loop)
            lanes, update = edit.text(edit.fresh(f"{total.name}_lanes")), function.statement(edit.nodes(total.next)[-1])
            edit.before(loop.node, f"{lanes.data} = {edit.spell(empty_lanes(reduction, dtype), loop.node)}")
            edit.before(update, lanes_update(edit, lanes.data, reduction, update))
            whole = edit.spell(reduction.with_inputs((lanes, *reduction.inputs[1:])), loop.node)
            combined = (
                f"+= {whole}" if found.combine == "add" else f"= {edit.tl}.{found.combine}({total.name}, {whole})"
            )
            edit.after(loop.node, f"{total.name} {combined}")
            changes[total.next] = total.value
    if not changes:
        raise NotApplicable("no loop adds a reduction to a total that it does not otherwise read")
    edit.substitute(changes)


def _dtype(kernel: Kernel, loop: Loop, found: Accumulation) -> Value | None:
    """The lanes' type, if the term is a reduction of a tile and the total a float; an integer has no infinity."""
    term, update, initial = found.term, found.total.next, found.total.initial
    if COMBINERS.get(term.op, ("",))[0] != found.combine or {"return_indices", "dtype"} & set(term.names):
        return None
    is_each_time = kernel.function.region(update) is loop and kernel.can_edit(update)
    if not (is_each_time and term["input"].shape and kernel.users(term) == [update]):
        return None
    stated = {literal_type(initial.literal)} if initial.number is not None else initial.dtype.stated
    if len(stated) != 1 or not (name := min(stated)).startswith(("float", "bfloat")):
        return None
    return initial["dtype"] if initial.op == "full" else kernel.table.make("import", data=f"triton.language.{name}")
