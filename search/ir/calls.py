"""One form for each call, whether it is written as `tl.sum(x, -1)`, `x.sum(axis=0)` or under an alias."""

import ast
import math
from collections.abc import Sequence
from dataclasses import dataclass

from search.ir.operations import DEFAULTS, METHODS, PARAMETERS, REDUCTIONS, REQUIRED, SCANS, SYNONYMS
from search.ir.value import Table, Value
from search.source.program import GLUON

_CORE: tuple[str, ...] = (
    "triton",
    "triton.language",
    "triton.language.core",
    "triton.language.math",
    "triton.language.standard",
)
_CORE += (f"{GLUON}.language",)
# FlagTree's extension of Triton. These give shared memory and pointers into it; its other functions copy and wait.
_TLE, _OF_TLE = "triton.experimental.tle", ("alloc", "local_ptr")
_BUILTINS = {"min": "minimum", "max": "maximum", "abs": "abs", "float": "float", "int": "int", "len": "len"}
_NUMBERS = {"inf": math.inf, "pi": math.pi, "e": math.e, "nan": math.nan}
_OF_NUMBERS = ("sqrt", "log", "log2", "exp")
_ON_HOST = {"cdiv", "next_power_of_2", "minimum", "maximum", "int", "float", "len"}
_QUERIES = {"numel", "dim", "element_size", "bit_length", "data_ptr", "is_contiguous"}
_LAST_ARE_ONE = {"reshape", "broadcast_to", "trans"}


@dataclass(frozen=True)
class Argument:
    value: Value
    node: ast.expr | None = None
    keyword: str = ""
    """`*` or `**` for one whose parts are unknown."""


def imported(table: Table, path: str) -> Value:
    package, _, name = path.rpartition(".")
    if package in ("math", "torch", "numpy") and name in _NUMBERS:
        return table.constant(_NUMBERS[name])
    return table.make("import", data=f"triton.language.{name}" if package in _CORE[1:] else path)


def attribute(owner: Value, name: str, in_kernel: bool) -> Value:
    if owner.plain.op == "import":
        return imported(owner.table, f"{owner.plain.data}.{name}")
    if in_kernel and name == "value" and owner.is_static:
        return owner
    return owner.then("trans") if in_kernel and name == "T" else owner.table.make("attribute", owner, data=name)


def item(whole: Value, index: Value) -> Value:
    parts = whole.plain.inputs
    if whole.plain.op == "tuple" and index.integer is not None and -len(parts) <= index.integer < len(parts):
        return parts[index.integer]
    return whole.inputs[0].then("stride", index) if whole.op == "strides" else whole.table.make("item", whole, index)


def expanded(tile: Value, new: Sequence[int]) -> Value:
    """With axes of size 1 at these places."""
    return tile.table.make("expand", tile, data=tuple(new)) if new else tile


def called(function: Argument, arguments: list[Argument], in_kernel: bool) -> tuple[Value, dict[str, ast.expr]]:
    """A call's value, and for a known operation the expression that each of its parameters gets."""
    callee = function.value
    table, (op, package) = callee.table, _operation(callee, in_kernel)
    values = [at.value for at in arguments]
    if callee.op == "attribute" and op:
        arguments = [Argument(callee.inputs[0], getattr(function.node, "value", None)), *arguments]
    if op == "constexpr" and len(values) == 1:
        return values[0], {}
    if package == "math" and len(values) == 1 and 0 < (values[0].number or 0) < 700:
        return table.constant(getattr(math, op)(values[0].number)), {}
    if op and package != "math" and (bound := _bound(op, arguments)) is not None:
        nodes = {name: at.node for name, at in bound.items() if at.node}
        return _canonical(table, op, {name: at.value for name, at in bound.items()}, package), nodes
    names = ("", *(at.keyword for at in arguments[len(arguments) - len(values) :]))
    if in_kernel:
        return table.make("call" if _is_of_type(callee) else "helper", callee, *values, names=names), {}
    return _query(callee, values, names) or table.new("call", callee, *values, names=names), {}


def _is_of_type(member: Value) -> bool:
    """As in `x.dtype.is_fp16`. What an unknown module holds may do anything."""
    owner = member.inputs[0] if member.op == "attribute" else member
    return owner.op == "attribute" and (owner.data in ("dtype", "type") or _is_of_type(owner))


def _operation(callee: Value, in_kernel: bool) -> tuple[str, str]:
    """Its name, and its package where that is not Triton's own language. No name if it is none of Triton's."""
    if callee.op == "attribute" and in_kernel:
        is_descriptors = callee.data in ("load", "store", "scatter") or (
            callee.data == "gather" and not callee.inputs[0].shape
        )
        if is_descriptors:
            return f"descriptor_{callee.data}", ""
        return (SYNONYMS.get(callee.data, callee.data) if callee.data in METHODS else ""), ""
    package, _, name = callee.data.rpartition(".") if callee.op == "import" else ("", "", "")
    if package == "math":
        return name * (name in _OF_NUMBERS), package
    if package.startswith(_TLE) and name not in _OF_TLE:
        return "", ""
    op = _BUILTINS.get(name, "") if package == "builtins" else name * (package.partition(".")[0] == "triton")
    if not (in_kernel or op in _ON_HOST or op == "constexpr"):
        return "", ""
    return SYNONYMS.get(op, op), "" if package in (*_CORE, "builtins") else package


def _bound(op: str, arguments: list[Argument]) -> dict[str, Argument] | None:
    if any(at.keyword in ("*", "**") for at in arguments):
        return None
    positional, parameters = [at for at in arguments if not at.keyword], PARAMETERS.get(op, ())
    if op in _LAST_ARE_ONE and len(positional) > 1 and not _is_sequence(positional[1].value.plain):
        sizes = [at.value for at in positional[1:]]
        positional = [positional[0], Argument(sizes[0].table.make("tuple", *sizes))]
    if parameters and len(positional) > len(parameters):
        return None
    bound = dict(zip(parameters or map(str, range(len(positional))), positional, strict=False))
    bound |= {at.keyword: at for at in arguments if at.keyword}
    return bound if bound.keys() >= set(REQUIRED.get(op, ())) else None


def _is_sequence(value: Value) -> bool:
    if value.op in ("add", "mul"):
        return any(_is_sequence(at.plain) for at in value.inputs)
    return value.op == "tuple" or (value.op == "attribute" and value.data == "shape")


def _canonical(table: Table, op: str, given: dict[str, Value], package: str) -> Value:
    def is_default(name: str, value: Value) -> bool:
        is_none = value.plain.op == "constant" and value.literal is None
        return name not in REQUIRED.get(op, ()) and (is_none or (name in DEFAULTS and value.literal == DEFAULTS[name]))

    given = {name: value for name, value in given.items() if not is_default(name, value)}
    rank, axis = given["input"].rank if "input" in given else 0, given.get("axis")
    if op == "zeros":
        op, given["value"] = "full", table.constant(0)
    elif op == "expand_dims" and axis and axis.integer is not None and (axis.integer >= 0 or rank):
        return expanded(given["input"], [axis.integer + (rank + 1) * (axis.integer < 0)])
    elif op == "trans" and "dims" in given and [at.literal for at in given["dims"].inputs] == [1, 0]:
        del given["dims"]
    elif op in REDUCTIONS | SCANS and rank and axis and axis.integer is not None:
        given["axis"] = table.constant(axis.integer % rank)
    elif op in REDUCTIONS | SCANS and not axis and (rank == 1 or op in SCANS):
        given["axis"] = table.constant(0)
    elif op in ("program_id", "num_programs") and axis and axis.integer is not None:
        given["axis"] = table.constant(axis.integer)
    order = PARAMETERS.get(op) or tuple(name for name in given if name.isdigit())
    names = (*(name for name in order if name in given), *sorted(given.keys() - set(order)))
    return table.make(op, *(given[name] for name in names), names=names, data=package or None)


def _query(callee: Value, values: list[Value], names: tuple[str, ...]) -> Value | None:
    """A question about a tensor on the host, which has the same answer each time."""
    if callee.op != "attribute" or any(names) or len(values) > 1:
        return None
    table, tensor = callee.table, callee.inputs[0]
    if callee.data in ("size", "stride"):
        whole = table.make("attribute", tensor, data="shape") if callee.data == "size" else tensor.then("strides")
        return item(whole, values[0]) if values else whole
    return table.make("query", tensor, data=callee.data) if callee.data in _QUERIES and not values else None
