"""A task's shapes and work, worked out from its text. It does arithmetic, and runs none of the task's code."""

import ast
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

_MAX_STEPS, _MAX_BITS, _MAX_ITEMS = 20_000, 256, 4_096
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (abs, float, int, len, list, max, min, round, sum, tuple)},
    **{name: getattr(math, name) for name in ("ceil", "floor", "log2", "prod", "sqrt")},
    "range": lambda *bounds: tuple(range(*bounds)[: _MAX_ITEMS + 1]),
    "cdiv": lambda top, bottom: -(-top // bottom),
}

Names = dict[str, Any]


class NotStatic(Exception):
    """The value takes more than arithmetic."""


class Static:
    def __init__(self, tree: ast.Module) -> None:
        self._steps = 0
        self._functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
        self._names: Names = {}
        for statement in tree.body:
            if isinstance(statement, ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom):
                continue
            try:
                self._guarded(self._run, [statement], self._names)
            except NotStatic:
                # It may have changed whatever it names, as `SHAPES.append(...)` does.
                for node in ast.walk(statement):
                    is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
                    if isinstance(self._names.get(name := getattr(node, "id", "")), list | dict) or is_stored:
                        self._names.pop(name, None)

    def value(self, name: str) -> Any:
        if name not in self._names:
            raise NotStatic(f"{name} is not plain arithmetic")
        return self._names[name]

    def call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        return self._guarded(self._call, name, arguments)

    def _guarded(self, step: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return step(*arguments)
        except (ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as error:
            raise NotStatic(f"{type(error).__name__}: {error}") from error

    def _call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        if name not in self._functions:
            return _FUNCTIONS[name](*arguments)
        given = self._functions[name].args
        names = [parameter.arg for parameter in given.posonlyargs + given.args]
        defaults = zip(names[len(names) - len(given.defaults) :], given.defaults, strict=True)
        scope = self._names | {name: self._of(default, self._names) for name, default in defaults}
        scope |= dict(zip(names, arguments, strict=False))
        if given.vararg:
            scope[given.vararg.arg] = arguments[len(names) :]
        elif not len(names) - len(given.defaults) <= len(arguments) <= len(names):
            raise NotStatic(f"{name} does not take {len(arguments)} sizes")
        return self._run(self._functions[name].body, scope)

    def _run(self, body: list[ast.stmt], scope: Names) -> Any:
        for statement in body:
            match statement:
                case ast.Return(value) if value:
                    return self._of(value, scope)
                case ast.Assign([target], value) | ast.AnnAssign(target, _, value) if value:
                    _bind(target, self._of(value, scope), scope)
                case ast.AugAssign(ast.Name(name) as target, op, value):
                    scope[name] = self._of(ast.BinOp(target, op, value), scope)
                case ast.If(test, first, second):
                    if (result := self._run(first if self._of(test, scope) else second, scope)) is not None:
                        return result
                case ast.For(target, items, inner):
                    for item in self._of(items, scope):
                        _bind(target, item, scope)
                        if (result := self._run(inner, scope)) is not None:
                            return result
                case ast.Expr(ast.Constant()) | ast.Assert() | ast.Pass():
                    pass
                case _:
                    raise NotStatic(f"line {statement.lineno} is not plain arithmetic")
        return None

    def _of(self, node: ast.expr, scope: Names) -> Any:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise NotStatic("it takes too many steps")
        return _bounded(self._unbounded(node, scope))

    def _unbounded(self, node: ast.expr, scope: Names) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return scope[name]
            case ast.Tuple(items) | ast.List(items):
                return (tuple if isinstance(node, ast.Tuple) else list)(self._spread(items, scope))
            case ast.Dict(keys, values) if all(keys):
                return {self._of(k, scope): self._of(v, scope) for k, v in zip(keys, values, strict=True) if k}
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                a, b = self._of(left, scope), self._of(right, scope)
                is_number = isinstance(a, int | float) and isinstance(b, int | float)
                grows = isinstance(op, ast.Pow | ast.LShift) or (isinstance(op, ast.Mult | ast.Mod) and not is_number)
                if grows and (
                    isinstance(a, str)
                    or max(x for x in ((b,) if is_number else (a, b)) if type(x) in (int, float)) > _MAX_BITS
                ):
                    raise NotStatic("a value is too large")
                return _OPERATORS[type(op)](a, b)
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self._of(operand, scope))
            case ast.IfExp(test, first, second):
                return self._of(first if self._of(test, scope) else second, scope)
            case ast.Subscript(value, index):
                return self._of(value, scope)[self._of(index, scope)]
            case ast.Slice():
                return slice(*(part and self._of(part, scope) for part in (node.lower, node.upper, node.step)))
            case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
                return [self._of(item, inner) for inner in self._scopes(loops, scope)]
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math" | "triton"), name), given, []):
                return self._call(name, tuple(self._spread(given, scope)))
        raise NotStatic(f"line {node.lineno} is not plain arithmetic")

    def _spread(self, items: list[ast.expr], scope: Names) -> Iterator[Any]:
        for item in items:
            yield from self._of(item.value, scope) if isinstance(item, ast.Starred) else [self._of(item, scope)]

    def _scopes(self, loops: list[ast.comprehension], scope: Names) -> Iterator[Names]:
        for item in self._of(loops[0].iter, scope):
            _bind(loops[0].target, item, inner := dict(scope))
            if all(self._of(test, inner) for test in loops[0].ifs):
                yield from self._scopes(loops[1:], inner) if loops[1:] else [inner]


def _bind(target: ast.expr, value: Any, scope: Names) -> None:
    if isinstance(target, ast.Name):
        scope[target.id] = value
    elif isinstance(target, ast.Tuple | ast.List):
        for part, item in zip(target.elts, value, strict=True):
            _bind(part, item, scope)
    else:
        raise NotStatic(f"line {target.lineno} is not plain arithmetic")


def _bounded(value: Any) -> Any:
    is_long = isinstance(value, tuple | list | str) and len(value) > _MAX_ITEMS
    if is_long or (isinstance(value, int) and value.bit_length() > _MAX_BITS):
        raise NotStatic("a value is too large")
    return value
