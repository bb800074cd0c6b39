"""Reads expressions into values."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from search.ir import calls
from search.ir.calls import Argument
from search.ir.function import Branch, Function, Region
from search.ir.operations import OPERATORS, UNREPEATABLE
from search.ir.value import Value
from search.ir.variables import Variables
from search.source.scopes import Binding

_TURNED: dict[type[ast.AST], str] = {ast.Gt: "lt", ast.GtE: "le"}
_CALLS = {*UNREPEATABLE, "call", "launch"}


@dataclass(eq=False)
class Frame:
    """The function itself, or one call of a helper."""

    node: ast.AST
    variables: Variables
    caller: "Frame | None" = None
    can_write_out: bool = True
    region: Region | None = None
    returns: list[tuple[Region | None, Value]] = field(default_factory=list)


class Expressions:
    def __init__(self, function: Function, outer: Callable[[Binding], Value]) -> None:
        """`outer` gives the value of a variable that is not the function's own."""
        self.function, self.program, self.table, self._outer = function, function.program, function.table, outer
        self.in_kernel = function.is_kernel
        self.frame = Frame(function.node, function.variables)
        self.region: Region | None = None
        self.nothing = self.table.constant(None)

    def read(self, node: ast.expr) -> Value:
        function, first = self.function, len(self.function.trace)
        value: Value = getattr(self, f"_{type(node).__name__.lower()}", self._other)(node)
        if self.frame.caller is None:
            function.value[node], function.span[node] = value, (first, len(function.trace))
        return value

    def computed(self, value: Value, node: ast.AST | None = None) -> Value:
        function = self.function
        self.tick(value)
        if node is not None:
            function.places[value].append(node)
        if value.op in _CALLS:
            function.roots.append(value)
        if self.frame.caller:
            function.hidden[value] = function.hidden.get(value, True) and self.frame.can_write_out
        return value

    def tick(self, value: Value | None = None) -> int:
        self.function.trace.append(value or self.nothing)
        self.function.regions.append(self.region)
        return len(self.function.trace)

    @contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        first, self.region = len(self.function.trace), region
        if isinstance(region, Branch):
            self.function.branches.append(region)
            self.function.roots.append(region.test)
        yield
        region.span, self.region = (first, len(self.function.trace)), region.parent

    def binary(self, operator: ast.AST, left: Value, right: Value) -> Value:
        if type(operator) in _TURNED:
            return right.then(_TURNED[type(operator)], left)
        op = OPERATORS[type(operator)][0]
        if op in ("add", "mul") and not self.in_kernel and "tuple" in (left.op, right.op):
            is_joined = op == "add" and left.op == right.op
            return (
                self.table.new("tuple", *left.inputs, *right.inputs)
                if is_joined
                else self.table.new("python", left, right)
            )
        if op in ("is", "is_not") and self.in_kernel and right is self.nothing and (flag := self._is_set(left)):
            return flag if op == "is_not" else flag.then("not")
        return left.then(op, right)

    def _is_set(self, value: Value) -> Value | None:
        """The test in `tile if test else None`."""
        match value:
            case Value("choice", (test, tile, self.nothing)) if tile.shape and test.dtype.is_test:
                return test if tile.op != "choice" else None
        return None

    def arguments(self, call: ast.Call) -> list[Argument]:
        found = self._elements(call.args)
        return found + [Argument(self.read(at.value), at.value, at.arg or "**") for at in call.keywords]

    def helper(self, call: ast.Call, helper: ast.FunctionDef, arguments: list[Argument]) -> Value | None:
        """What one of the file's jit functions returns, if it can be followed."""
        return None

    def _elements(self, nodes: list[ast.expr]) -> list[Argument]:
        found = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                found.append(Argument(self.read(node), node))
            elif (whole := self.read(node.value)).op == "tuple":
                written = whole.data or [None] * len(whole.inputs)
                found += [Argument(*part) for part in zip(whole.inputs, written, strict=True)]
            else:
                found.append(Argument(whole, node, "*"))
        return found

    def _name(self, node: ast.Name) -> Value:
        binding = self.program.binding.get(node)
        if binding and (definition := self.frame.variables.current.get(binding)):
            if self.frame.caller is None:
                self.function.seen[node] = definition
            return definition.value
        if path := self.program.dotted(node):
            return calls.imported(self.table, path)
        return self._outer(binding) if binding else self.table.new("outer")

    def _constant(self, node: ast.Constant) -> Value:
        value = self.table.constant(node.value)
        self.function.places[value].append(node)
        return value

    def _attribute(self, node: ast.Attribute) -> Value:
        value = calls.attribute(self.read(node.value), node.attr, self.in_kernel)
        if value.op == "attribute" and any(
            self.program.holds(self.frame.node, at) for at in self.program.stores.get(node.attr, ())
        ):
            value = self.table.new("attribute", *value.inputs, data=node.attr)
        return value if value.op == "import" else self.computed(value, node)

    def _binop(self, node: ast.BinOp) -> Value:
        return self.computed(self.binary(node.op, self.read(node.left), self.read(node.right)), node)

    def _unaryop(self, node: ast.UnaryOp) -> Value:
        return self.computed(self.read(node.operand).then(OPERATORS[type(node.op)][0]), node)

    def _compare(self, node: ast.Compare) -> Value:
        sides = [self.read(side) for side in (node.left, *node.comparators)]
        tests = [self.binary(*parts) for parts in zip(node.ops, sides, sides[1:], strict=False)]
        return self.computed(reduce(lambda left, right: left.then("both", right), tests), node)

    def _boolop(self, node: ast.BoolOp) -> Value:
        value = self.read(node.values[0])
        for part in node.values[1:]:
            if value.shape:
                value = value.then(OPERATORS[type(node.op)][0], self.read(part))
                continue
            with self.inside(Branch(node, self.region, value)):
                other = self.read(part)
            value = value.then(OPERATORS[type(node.op)][0], other)
        return self.computed(value, node)

    def _ifexp(self, node: ast.IfExp) -> Value:
        test, arms = self.read(node.test), []
        for arm, condition in ((node.body, test), (node.orelse, test.then("not"))):
            with self.inside(Branch(node, self.region, condition)):
                arms.append(self.read(arm))
        return self.computed(self.table.make("choice", test, *arms), node)

    def _tuple(self, node: ast.Tuple | ast.List) -> Value:
        parts = self._elements(node.elts)
        values = [at.value for at in parts]
        if any(at.keyword for at in parts):
            return self.computed(self.table.new("python", *values), node)
        # On the host a tuple remembers its expressions, since a launch may take a knob from it.
        written = None if self.in_kernel else tuple(at.node for at in parts)
        return self.computed(self.table.make("tuple", *values, data=written), node)

    _list = _tuple

    def _subscript(self, node: ast.Subscript) -> Value:
        whole, parts = self.read(node.value), node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        new = [at for at, part in enumerate(parts) if isinstance(part, ast.Constant) and part.value is None]
        kept = [part for part in parts if isinstance(part, ast.Slice) and not (part.lower or part.upper or part.step)]
        if self.in_kernel and len(new) + len(kept) == len(parts):
            return self.computed(calls.expanded(whole, new), node) if new else whole
        value = calls.item(whole, self.read(node.slice))
        return self.computed(value, node) if value.op in ("item", "stride") else value

    def _namedexpr(self, node: ast.NamedExpr) -> Value:
        self.assign(node.target, value := self.read(node.value), node.value)
        return value

    def assign(self, target: ast.expr, value: Value, source: ast.expr | None = None) -> None:
        raise NotImplementedError

    def _slice(self, node: ast.Slice) -> Value:
        return self.computed(self.table.new("slice", *self._parts(node)), node)

    def _lambda(self, node: ast.Lambda) -> Value:
        return self.computed(self.table.make("function", data=node), node)

    def _call(self, node: ast.Call) -> Value:
        callee, arguments = self.read(node.func).plain, self.arguments(node)
        if callee.op == "function" and self.in_kernel and self.program.is_kernel(callee.data):
            result = self.helper(node, callee.data, arguments)
            if result is not None:
                return result
        if node in self.program.launch_calls:
            names = tuple(at.keyword for at in arguments)
            return self.computed(
                self.table.new("launch", *(at.value for at in arguments), names=names, data=arguments), node
            )
        value, operands = calls.called(Argument(callee, node.func), arguments, self.in_kernel)
        if value.op == "warp_specialize":
            self._partitions(node, value["functions_and_args"])
        if self.frame.caller is None:
            self.function.operands[node] = operands
        is_passed_on = len(arguments) == 1 and value is arguments[0].value
        return value if is_passed_on else self.computed(value, node)

    def _partitions(self, node: ast.Call, listed: Value) -> None:
        """Gluon runs them side by side. They are read as calls, one after another."""
        for function, given in (at.inputs for at in listed.inputs if at.op == "tuple" and len(at.inputs) == 2):
            if function.op == "function" and given.op == "tuple":
                self.helper(node, function.data, list(map(Argument, given.inputs)))

    def _other(self, node: Any) -> Value:
        """Python that no kernel has, such as a comprehension: it depends on all of its parts."""
        return self.computed(self.table.new("python", *self._parts(node)), node)

    def _parts(self, node: ast.AST) -> Iterator[Value]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr) and isinstance(getattr(child, "ctx", ast.Load()), ast.Load):
                yield self.read(child)
            else:
                yield from self._parts(child)
