"""Run an exact float32 product on the tensor cores.

    tl.dot(a, b, input_precision="ieee")   ->   tl.dot(a, b, input_precision="bf16x6")

Triton then splits each number into three bfloat16 parts, which hold all 24 of its bits, and makes six products of
them. The three that it leaves out are no larger than float32's own rounding. Operands of other types are unaffected.
"""

import ast

from search.ir.errors import NotApplicable
from search.ir.value import Value
from search.moves.move import Promise
from search.moves.structural import structural
from search.rewrite.rewrite import Rewrite


def precision_of(dot: Value) -> object:
    """None where it is Triton's default, or not known."""
    if given := dot.get("input_precision"):
        return given.literal
    return "ieee" if (allowed := dot.get("allow_tf32")) and allowed.literal is False else None


def set_precision(edit: Rewrite, dots: list[Value], precision: str) -> None:
    for call in (call for dot in dots for call in edit.nodes(dot)):
        operands = edit.kernel.function.operands[call]
        given = operands.get("input_precision") or operands["allow_tf32"]
        if isinstance(keyword := edit.kernel.program.parent[given], ast.keyword):
            edit.replace(keyword, f'input_precision="{precision}"')
        else:
            edit.replace(given, f'"{precision}"')
            if "allow_tf32" in operands:
                edit.replace(operands["allow_tf32"], "None")


@structural(
    "split_dot",
    "make an exact float32 product of six bfloat16 ones, on tensor cores",
    weight=6,
    retune=True,
    promise=Promise(),
)
def SPLIT_DOT(edit: Rewrite) -> None:
    if not (exact := [dot for dot in edit.kernel.editable("dot") if precision_of(dot) == "ieee"]):
        raise NotApplicable("no tl.dot asks for IEEE precision")
    set_precision(edit, exact, "bf16x6")
