"""Where a value passed to a launch is decided: the one place to edit so that every use of it follows."""

import ast
from collections.abc import Iterator

from search.ir.graph import graph_of
from search.source.program import TL, Program, argument, passed
from search.source.scopes import default_of


def origins(program: Program, node: ast.expr, depth: int = 0) -> list[ast.expr]:
    """The expressions that decide a value. Branches give one each; a computed value is its own origin."""
    if depth > 8:
        return [node]
    found = [origin for source in sources(program, node, depth) for origin in origins(program, source, depth + 1)]
    return list(dict.fromkeys(found)) or [node]


def heuristic(program: Program, kernel: ast.FunctionDef, name: str) -> list[ast.expr]:
    """The expressions by which `triton.heuristics` sets a parameter."""
    decorator = program.wrapper(kernel, "heuristics")
    table = decorator and argument(decorator, "values", 0)
    rules = entries(program, table, name) if table else []
    return [rule.body for rule in rules if isinstance(rule, ast.Lambda)]


def entries(program: Program, table: ast.expr, key: str, depth: int = 4) -> list[ast.expr]:
    """The values that the dicts an expression may stand for hold under a key."""
    found = []
    for origin in origins(program, table, depth):
        if isinstance(origin, ast.Dict):
            pairs = zip(origin.keys, origin.values, strict=True)
            found += [value for name, value in pairs if isinstance(name, ast.Constant) and name.value == key]
        elif isinstance(origin, ast.Call) and program.called(origin) == "builtins.dict":
            found += filter(None, [argument(origin, key)])
    return found


def keys(program: Program, table: ast.expr) -> list[str]:
    """The names that those dicts hold."""
    found: list[object] = []
    for origin in origins(program, table, 4):
        if isinstance(origin, ast.Dict):
            found += [getattr(name, "value", None) for name in origin.keys]
        elif isinstance(origin, ast.Call) and program.called(origin) == "builtins.dict":
            found += [keyword.arg for keyword in origin.keywords]
    return [name for name in dict.fromkeys(found) if isinstance(name, str)]


def sources(program: Program, node: ast.expr, depth: int = 0) -> Iterator[ast.expr]:
    """One step of `origins`."""
    match node:
        case ast.Name() if node in program.binding:
            for write in graph_of(program).writes(node):
                yield from _written(program, write)
        case ast.IfExp(_, body, orelse):
            yield from (body, orelse)
        case ast.Subscript(table, ast.Constant(value=str(key))):
            yield from entries(program, table, key, depth + 1)
        case ast.Attribute(ast.Name(id="self" | "cls"), attr):
            classes = [outer for outer in program.ancestors(node) if isinstance(outer, ast.ClassDef)]
            yield from _stored(program, attr) or (_declared(program, classes[0], attr) if classes else ())
        case ast.Attribute(owner, attr) if not program.dotted(owner):
            for made in origins(program, owner, depth + 1):
                yield from _field(program, made, attr)
        case ast.Call(args=[value]) if program.called(node) in (TL + "constexpr", "builtins.int"):
            yield value
        case ast.Call(args=values) if program.called(node) == "builtins.min":
            # In `min(next_power_of_2(n), 1024)` the author's choice is the cap.
            yield from (value for value in values if program.constant(value) is not None)
        case ast.Call(args=[floor, ast.BinOp(total, ast.FloorDiv(), _)]) if program.called(node) == "builtins.max":
            # In `max(1, 4096 // width)` the choice is the total, and in `max(4, width // 2048)` it is the floor.
            yield from [value for value in (total, floor) if isinstance(value, ast.Constant)][:1]
        case ast.Call(func=func):
            yield from returned(program.definition(func))


def _stored(program: Program, attr: str) -> list[ast.expr]:
    return list(filter(None, map(program.assigned, program.stores.get(attr, ()))))


def _declared(program: Program, definition: ast.ClassDef, attr: str) -> list[ast.expr]:
    binding = program.scopes[definition].bindings.get(attr)
    return list(filter(None, map(program.assigned, binding.writes if binding else ())))


def _field(program: Program, made: ast.expr, attr: str) -> list[ast.expr]:
    """Of one of the file's classes, of an instance of one, or of a `SimpleNamespace`."""
    call = made if isinstance(made, ast.Call) else None
    if call and program.called(call) == "types.SimpleNamespace":
        return list(filter(None, [argument(call, attr)]))
    binding = program.binding.get(call.func if call else made)
    if not (binding and isinstance(definition := binding.writes[-1], ast.ClassDef)):
        return []
    fields = [ast.unparse(line.target) for line in definition.body if isinstance(line, ast.AnnAssign)]
    given = call and argument(call, attr, fields.index(attr) if attr in fields else None)
    return [given] if given else _stored(program, attr) or _declared(program, definition, attr)


def _written(program: Program, write: ast.AST) -> Iterator[ast.expr]:
    parent = program.parent[write]
    if value := program.assigned(write):
        yield value
    elif isinstance(write, ast.arg) and isinstance(function := program.parent[parent], ast.FunctionDef):
        calls = program.callers.get(function, [])
        # A call outside any function is the file's test of itself.
        calls = [call for call in calls if any(isinstance(at, ast.FunctionDef) for at in program.ancestors(call))]
        given = [passed(call, function, write.arg) for call in calls] or [None]
        yield from filter(None, (value or default_of(function, write) for value in given))
    elif isinstance(parent, ast.comprehension) and isinstance(parent.iter, ast.List | ast.Tuple):
        yield from parent.iter.elts[:1]
    elif isinstance(parent, ast.Tuple) and isinstance(call := program.assigned(parent), ast.Call):
        for result in returned(program.definition(call.func)):
            if isinstance(result, ast.Tuple) and len(result.elts) == len(parent.elts):
                yield next(value for value, target in zip(result.elts, parent.elts, strict=True) if target is write)


def returned(function: ast.FunctionDef | None) -> Iterator[ast.expr]:
    for node in ast.walk(function) if function else []:
        if isinstance(node, ast.Return) and node.value:
            yield node.value
