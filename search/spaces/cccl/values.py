"""The values of C++ constant expressions, as far as they can be known without the types that select a tuning."""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tree_sitter import Node

from search.spaces.cccl.header import children, name_of, text, unqualified

SIZES = (1, 2, 4, 8, 16)


@dataclass(frozen=True)
class BySize:
    """A value that depends on the size of the elements, for each of `SIZES`."""

    values: tuple[Any, ...]


Scope = Mapping[str, Any]
"""A value is a number, an enumerator's name, a `BySize`, a dict for a struct, or None where it is unknown."""

_SIZE = re.compile(r"\w*(accum|key|value|type|sample|input|store)_(size|align)(_bytes)?|sizeof ?\(.*\)")
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv, "%": operator.mod},
    **{"<<": operator.lshift, ">>": operator.rshift, "==": operator.eq, "!=": operator.ne},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
}
_LIBRARY: dict[str, Callable[..., Any]] = {
    "max": max,
    "min": min,
    "clamp": lambda value, low, high: min(max(value, low), high),
    "round_up": lambda value, step: -(-value // step) * step,
    "ceil_div": lambda value, step: -(-value // step),
    "static_cast": lambda value: value,
    # CUB states items for 4-byte or 8-byte elements, and scales them to the real size.
    "nominal_4b_items_to_items": lambda items, size: min(items, max(1, items * 4 // size)),
    "nominal_8b_items_to_items": lambda items, size: min(items, max(1, -(-items * 8 // size))),
}
_SCALED_ITEMS: dict[str, Callable[[int, int], int]] = {
    "scale_mem_bound": lambda items, size: min(max(items * 4 // size, 1), 2 * items),
    "scale_reg_bound": lambda items, size: max(1, items * 4 // max(4, size)),
}


class Evaluator:
    def value(self, node: Node | None, scope: Scope) -> Any:
        if node is None:
            return None
        spelling = text(node)
        match node.type:
            case "number_literal":
                digits = spelling.replace("'", "").rstrip("uUlL")
                return int(digits) if digits.removeprefix("-").isdigit() else None
            case "true" | "false":
                return node.type == "true"
            case "parenthesized_expression" | "condition_clause":
                return self.value(node.named_children[-1], scope)
            case "binary_expression":
                return self._binary(node, scope)
            case "unary_expression" if spelling[0] in "!-":
                return _apply(operator.not_ if spelling[0] == "!" else operator.neg, self.part(node, "argument", scope))
            case "conditional_expression":
                test, *options = (self.part(node, name, scope) for name in ("condition", "consequence", "alternative"))
                return options[not test] if isinstance(test, int) else _apply(_choose, test, *options)
            case "field_expression" if isinstance(owner := self.part(node, "argument", scope), dict):
                return owner.get(text(node.child_by_field_name("field")))
            case "call_expression":
                arguments = [self.value(argument, scope) for argument in children(node, "arguments")]
                return self.call(name_of(node.child_by_field_name("function")), arguments, node, scope)
            case "compound_literal_expression":
                return self.construct(name_of(node.child_by_field_name("type")), node.named_children[-1], scope)
        return _named(node, spelling, scope)

    def part(self, node: Node, field: str, scope: Scope) -> Any:
        return self.value(node.child_by_field_name(field), scope)

    def call(self, name: str, arguments: list[Any], node: Node, scope: Scope) -> Any:
        if name in _SCALED_ITEMS and len(arguments) == 3:
            return {"items_per_thread": _apply(_SCALED_ITEMS[name], *arguments[1:]), "threads_per_block": arguments[0]}
        if older := re.fullmatch(r"Nominal(\d)BItemsToItems", name):
            name, arguments = f"nominal_{older[1]}b_items_to_items", [*arguments, BySize(SIZES)]
        return _apply(_LIBRARY[name.lower()], *arguments) if name.lower() in _LIBRARY else None

    def construct(self, struct: str, braces: Node, scope: Scope) -> Any:
        parts = [self.value(part, scope) for part in braces.named_children]
        if struct == "compute_capability":
            return _apply(lambda major, minor: 10 * major + minor, *parts)
        return None if None in parts or not parts else f"{struct}({', '.join(map(str, parts))})"

    def _binary(self, node: Node, scope: Scope) -> Any:
        symbol = text(node.child_by_field_name("operator"))
        left, right = self.part(node, "left", scope), self.part(node, "right", scope)
        if symbol in ("&&", "||"):
            known = [bool(side) for side in (left, right) if isinstance(side, int)]
            return symbol == "||" if (symbol == "||") in known else known[0] if len(known) == 2 else None
        return _apply(_OPERATORS[symbol], left, right) if symbol in _OPERATORS else None


def _named(node: Node, spelling: str, scope: Scope) -> Any:
    if scope.get(spelling) is not None:
        return scope[spelling]
    if _SIZE.fullmatch(spelling.rpartition(".")[2]):
        return BySize(SIZES)
    inner = unqualified(node)
    if inner and inner.type in ("template_type", "template_function"):
        arguments = [Evaluator().value(argument, scope) for argument in children(inner, "arguments")]
        is_known = all(isinstance(argument, int) for argument in arguments)
        return f"{name_of(inner)}<{', '.join(map(str, arguments))}>" if is_known else None
    is_enumerator = re.fullmatch(r"[A-Z]+(_[A-Z]+)+|[SG]MEM|BLEND|\w+Algorithm::\w+", spelling)
    return spelling.rpartition("::")[2] if is_enumerator and spelling not in scope else None


def _choose(test: Any, first: Any, second: Any) -> Any:
    return first if test else second


def _apply(function: Callable[..., Any], *arguments: Any) -> Any:
    if any(argument is None for argument in arguments):
        return None
    try:
        if not any(isinstance(argument, BySize) for argument in arguments):
            return function(*arguments)
        columns = [at.values if isinstance(at, BySize) else (at,) * len(SIZES) for at in arguments]
        return BySize(tuple(map(function, *columns)))
    except (TypeError, ValueError, ZeroDivisionError):
        return None
