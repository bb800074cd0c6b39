"""What a value on the host is computed from: through variables, attributes, containers, arguments and results."""

import ast
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

from search.ir.graph import graph_of
from search.ir.origins import entries, returned, sources
from search.source.program import Program, argument
from search.source.scopes import default_of, parameters

_Calls = tuple[ast.Call, ...]
_Step = tuple[ast.AST, _Calls]
_MUTATORS = {"append", "extend", "insert", "update", "setdefault", "add"}
_ARITHMETIC = ("builtins.", "triton.", "math.")
_LOOKUPS = (ast.Attribute, ast.Subscript)
_DEEPEST = 3


class Dependence:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._next: dict[tuple[_Step, bool], list[_Step]] = {}
        self._callees, self._callers = cache(self._find_callees), cache(self._find_callers)

    def behind(self, roots: Iterable[ast.AST], tensors: bool = True) -> set[ast.AST]:
        """Every node that the roots may depend on. With `tensors`, also those that only give a tensor its size."""
        found: set[_Step] = set()
        pending: list[_Step] = [(root, ()) for root in roots]
        while pending:
            if (step := pending.pop()) not in found:
                found.add(step)
                if (step, tensors) not in self._next:
                    self._next[step, tensors] = list(self._steps(*step, tensors))
                pending += self._next[step, tensors]
        return {node for node, _ in found}

    @cached_property
    def leaving(self) -> set[ast.AST]:
        """What is behind the numbers that the file keeps or returns and never uses: another file may."""
        program, roots = self._program, []
        read = {node.attr for node in self._attributes if isinstance(node.ctx, ast.Load)}
        roots += [self._value(at) for at in self._attributes if isinstance(at.ctx, ast.Store) and at.attr not in read]
        for binding in program.module.bindings.values():
            filled = self._filled.get(binding, [])
            if len(filled) >= len(binding.reads):
                inner = [at for at in binding.writes if isinstance(at, ast.Name) and self._function_of(at)]
                roots += [*filled, *map(self._value, inner)]
        for function in self._functions:
            if not (program.binding[function].reads or function.name in read):
                roots += returned(function)
        return self.behind(roots, tensors=False)

    @cached_property
    def _attributes(self) -> list[ast.Attribute]:
        return [node for node in self._program.nodes if type(node) is ast.Attribute]

    @cached_property
    def _stores(self) -> dict[str, list[ast.AST]]:
        """By the attribute's name alone, since one object goes by many names."""
        found: dict[str, list[ast.AST]] = {}
        for node in self._attributes:
            if isinstance(node.ctx, ast.Store):
                found.setdefault(node.attr, []).append(self._value(node))
            elif node.attr == "save_for_backward":
                found.setdefault("saved_tensors", []).extend(getattr(self._program.parent[node], "args", ()))
        return found

    @cached_property
    def _filled(self) -> dict[object, list[ast.AST]]:
        """What is put into containers: by their variable, their attribute's name, and the key in a tuple."""
        program, found = self._program, dict[object, list[ast.AST]]()
        for node in program.nodes:
            if isinstance(node, _LOOKUPS) and (values := self._put_in(owner := node.value)):
                found.setdefault(program.binding.get(owner) or getattr(owner, "attr", None), []).extend(values)
                if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
                    found.setdefault((node.slice.value,), []).extend(values)
        return found

    @cached_property
    def _functions(self) -> list[ast.FunctionDef]:
        program = self._program
        return [node for node in program.scopes if isinstance(node, ast.FunctionDef) and node not in program.kernels]

    def _find_callees(self, call: ast.Call) -> list[ast.FunctionDef]:
        return [] if self._program.called(call) else [at for at in self._functions if self._may_call(call, at)]

    def _find_callers(self, function: ast.FunctionDef) -> list[ast.Call]:
        return [call for call in self._program.calls if function in self._callees(call)]

    def _steps(self, node: ast.AST, calls: _Calls, tensors: bool) -> Iterator[_Step]:
        program = self._program
        found: list[ast.AST] = []
        match node:
            case ast.Name() if node in program.binding:
                for write in graph_of(program).writes(node):
                    yield from self._written(write, calls)
                found = self._filled.get(program.binding[node], [])
            case ast.Attribute(owner, attr) if not program.dotted(node):
                found = [*self._field(node), *self._stores.get(attr, ())] or [owner]
                found += self._filled.get(attr, [])
            case ast.Subscript(table, ast.Constant(value=str(key)) as index):
                found = [index, *([*entries(program, table, key), *self._filled.get((key,), ())] or [table])]
            case ast.Subscript(table) if not tensors:
                found = [table]
            case ast.Call() if callees := self._callees(node):
                inner = (*calls, node)[-_DEEPEST:] if node not in calls else calls
                yield from ((value, inner) for callee in callees for value in returned(callee))
                found = [*node.args, *node.keywords] if callees[0].name == "__init__" else []
            case ast.Call() if not (tensors or program.called(node).startswith(_ARITHMETIC)):
                pass
            case _:
                found = [child for child in ast.iter_child_nodes(node) if child in program.parent]
        yield from ((source, calls) for source in found)

    def _field(self, node: ast.Attribute) -> Iterable[ast.expr]:
        return sources(self._program, node) if node.attr in self._fields else ()

    @cached_property
    def _fields(self) -> set[str | None]:
        """Looking one up is slow, and most attributes are a tensor's."""
        program = self._program
        names = {name for at in program.scopes.values() if isinstance(at.node, ast.ClassDef) for name in at.bindings}
        made = (call for call in program.calls if call.keywords and program.called(call) == "types.SimpleNamespace")
        return {*names, *(keyword.arg for call in made for keyword in call.keywords)}

    def _written(self, write: ast.AST, calls: _Calls) -> Iterator[_Step]:
        program = self._program
        if isinstance(write, ast.FunctionDef):
            yield from ((value, calls) for value in returned(write))
        elif isinstance(write, ast.Name):
            yield from ((value, calls) for value in self._unpacked(write) or [self._value(write)])
        elif isinstance(write, ast.arg) and (function := program.parent[program.parent[write]]) in self._functions:
            assert isinstance(function, ast.FunctionDef)
            # A helper's result depends on the call that asked for it, and not on its other calls.
            is_asked = bool(calls) and self._may_call(calls[-1], function)
            for call in calls[-1:] if is_asked else self._callers(function):
                yield from ((value, calls[:-1] if is_asked else ()) for value in self._passed(call, function, write))
            yield from ((value, ()) for value in [default_of(function, write)] if value)

    def _unpacked(self, target: ast.Name) -> list[ast.AST]:
        """For `a, b = helper()`: its own part of each result."""
        program, whole = self._program, self._program.parent[target]
        if not (isinstance(whole, ast.Tuple) and isinstance(call := program.assigned(whole), ast.Call)):
            return []
        results = [value for at in self._callees(call) for value in returned(at)]
        return [
            value.elts[whole.elts.index(target)]
            if isinstance(value, ast.Tuple) and len(value.elts) == len(whole.elts)
            else value
            for value in results
        ]

    def _may_call(self, call: ast.Call, function: ast.FunctionDef) -> bool:
        owner = self._program.parent[function]
        if not isinstance(owner, ast.ClassDef):
            return isinstance(call.func, ast.Name) and call.func.id == function.name
        if isinstance(call.func, ast.Attribute):
            is_applied = function.name == "forward" and call.func.attr == "apply"
            return call.func.attr == function.name or (is_applied and getattr(call.func.value, "id", "") == owner.name)
        return function.name == "__init__" and getattr(call.func, "id", "") == owner.name

    def _passed(self, call: ast.Call, function: ast.FunctionDef, parameter: ast.arg) -> list[ast.AST]:
        listed = parameters(function)
        position = listed.index(parameter) - (listed[0].arg in ("self", "cls", "ctx"))
        if parameter in (function.args.vararg, function.args.kwarg):
            return [*call.args, *call.keywords]
        if value := argument(call, parameter.arg, position if position >= 0 else None):
            return [value]
        return [*(at for at in call.args if isinstance(at, ast.Starred)), *(at for at in call.keywords if not at.arg)]

    def _put_in(self, container: ast.AST) -> list[ast.AST]:
        """The value in `container[key] = value` or `container.append(value)`."""
        match parent := self._program.parent[container]:
            case ast.Subscript(value, _, ast.Store()) if value is container:
                return [self._value(parent)]
            case ast.Attribute(_, method) if method in _MUTATORS:
                call = self._program.parent[parent]
                return [*call.args, *call.keywords] if isinstance(call, ast.Call) else []
        return []

    def _value(self, target: ast.AST) -> ast.AST:
        """What is assigned to a target, or else the whole of what is unpacked into it, added to it or looped over."""
        program = self._program
        if value := program.assigned(target):
            return value
        holder = next(at for at in program.ancestors(target) if isinstance(at, ast.stmt | ast.comprehension))
        return getattr(holder, "value", None) or getattr(holder, "iter", None) or target

    def _function_of(self, node: ast.AST) -> ast.AST | None:
        return next((at for at in self._program.ancestors(node) if isinstance(at, ast.FunctionDef)), None)
