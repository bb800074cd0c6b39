"""A kernel's `static_assert`s, as far as knobs alone decide them. A setting that breaks one need not be compiled."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from search.ir.function import Loop, Region
from search.ir.kernel import Kernel
from search.ir.value import Value

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "lt", "le", "eq", "ne")},
    **{"floordiv": operator.floordiv, "mod": operator.mod, "minimum": min, "maximum": max},
    **{"both": lambda a, b: a and b, "either": lambda a, b: a or b},
}


def breaks_an_assertion(kernel: Kernel, knobs: Mapping[str, int]) -> bool:
    """`knobs` are by name, with `num_warps` among them."""
    function = kernel.function
    certain = (at for at in function.written("static_assert") if at.inputs and _is_compiled(function.region(at)))
    return any(number(at.inputs[0], knobs) is False for at in certain)


def _is_compiled(region: Region | None) -> bool:
    """Triton compiles the body of a `range` even if it never runs, but may leave out any other block."""
    return not region or all(isinstance(at, Loop) and at.kind == "range" for at in region.outwards())


def number(value: Value, knobs: Mapping[str, int]) -> int | None:
    """What a value comes to with these knobs, if they decide it."""
    if value.op == "not":
        return None if (inner := number(value.inputs[0], knobs)) is None else not inner
    if value.op in ("parameter", "num_warps"):
        return knobs.get(value.data.name if value.op == "parameter" else value.op)
    if value.op == "named" and value.inputs[0].op != "constant":
        return number(value.inputs[0], knobs)
    if value.op == "named":
        return knobs.get(value.data.name)
    if value.op not in _OPERATORS:
        return value.integer if value.op == "constant" else None
    left, right = (number(at, knobs) for at in value.inputs[:2])
    is_known = left is not None and right is not None and (right or value.op not in ("floordiv", "mod"))
    return _OPERATORS[value.op](left, right) if is_known else None
