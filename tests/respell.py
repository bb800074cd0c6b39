"""Other ways to write the same kernel, chosen at random. It works on syntax alone, and shares no code with khone."""

import ast
import copy
from collections import Counter

_COMMUTING = (ast.Add, ast.Mult, ast.BitAnd, ast.BitOr)
_FLIPPED = {ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE, ast.Eq: ast.Eq, ast.NotEq: ast.NotEq}
_MEMORY = ("load", "store", "atomic_add", "atomic_max")
_SIMPLE = (ast.Assign, ast.AugAssign, ast.Expr)


def respelled(source, random, times):
    """The new source, and the names of the changes."""
    made = []
    while len(made) < times:
        file = File(source, random)
        change = random.choice(CHANGES)
        if change(file):
            source = ast.unparse(ast.fix_missing_locations(file.tree)) + "\n"
            made.append(change.__name__)
    return source, made


def expression(text):
    return ast.parse(text, mode="eval").body


def names_in(node):
    return [at for at in ast.walk(node) if isinstance(at, ast.Name)]


def last_word(node):
    """Of what a call calls. An alias ends in the function's own name."""
    name = getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""
    return name.removeprefix("own_")


class File:
    def __init__(self, source, random):
        self.tree, self.random = ast.parse(source), random
        jitted = [at for at in self.tree.body if "jit" in " ".join(map(ast.unparse, getattr(at, "decorator_list", ())))]
        self.helpers = {at.name for at in jitted}
        self.kernel = random.choice(
            [
                at
                for at in jitted
                if not (at.name[:4] == "part" and at.name[4:].isdigit()) and "_fallback" not in at.name
            ]
        )
        self.parent = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}
        self.nodes = [node for statement in self.kernel.body for node in ast.walk(statement)]
        self.writes = Counter(at.id for at in self.nodes if isinstance(at, ast.Name) and isinstance(at.ctx, ast.Store))
        self.writes.update(at.arg for at in self.kernel.args.args)
        self.constants = {at.arg for at in self.kernel.args.args if at.annotation}
        self.constants |= {at.target.id for at in self.nodes if isinstance(at, ast.AnnAssign)}
        self._taken = {at.id for at in names_in(self.tree)} | self.helpers

    def pick(self, test):
        found = [node for node in self.nodes if test(node)]
        return self.random.choice(found) if found else None

    def fresh(self, stem):
        return next(name for number in range(999) if (name := f"{stem}{number}") not in self._taken)

    def around(self, node):
        while node in self.parent:
            yield (node := self.parent[node])

    def statement(self, node):
        return next(at for at in (node, *self.around(node)) if isinstance(at, ast.stmt))

    def block(self, statement):
        parent = self.parent[statement]
        return next(block for block in (parent.body, getattr(parent, "orelse", [])) if statement in block)

    def insert(self, statement, new):
        self.block(statement).insert(self.block(statement).index(statement), new)

    def put(self, old, new):
        for field, value in ast.iter_fields(parent := self.parent[old]):
            if value is old:
                setattr(parent, field, new)
            elif isinstance(value, list) and old in value:
                value[value.index(old)] = new
        return True

    def at_top(self, text):
        self.tree.body[self.tree.body.index(self.kernel) : 0] = ast.parse(text).body
        if "import" in text:
            self.tree.body.sort(key=lambda node: not isinstance(node, ast.Import | ast.ImportFrom))

    def touches_memory(self, node):
        return any(last_word(at) in (*_MEMORY, *self.helpers) for at in ast.walk(node))

    def is_tensor(self, node):
        """An assignment would make a tensor of a constant, which is another program."""
        if isinstance(node, ast.Attribute | ast.Tuple | ast.List):
            return False
        if isinstance(node, ast.Name):
            return node.id in self.writes and node.id not in self.constants
        parts = (
            [*ast.iter_child_nodes(node), *[getattr(node.func, "value", node.func)] * 1]
            if isinstance(node, ast.Call)
            else ast.iter_child_nodes(node)
        )
        return last_word(node) in ("arange", "program_id", "zeros", "full") or any(map(self.is_tensor, parts))

    def can_stand_alone(self, node):
        if not (isinstance(node, ast.BinOp | ast.Call | ast.Compare | ast.Subscript) and self.is_tensor(node)):
            return False
        is_conditional = any(isinstance(at, ast.IfExp | ast.BoolOp) for at in self.around(node))
        is_pair = isinstance(getattr(self.parent[node], "targets", [None])[0], ast.Tuple)
        is_whole = isinstance(self.parent[node], ast.Expr) or last_word(node).startswith(("atomic", "make_"))
        return isinstance(self.statement(node), _SIMPLE) and not (is_conditional or is_pair or is_whole)


def add_temporary(file):
    if node := file.pick(file.can_stand_alone):
        name = file.fresh("temporary")
        file.insert(file.statement(node), ast.Assign([ast.Name(name, ast.Store())], node))
        return file.put(node, ast.Name(name))


def remove_temporary(file):
    def is_temporary(node):
        if not (isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name) and file.is_tensor(node.value)):
            return False
        is_costly = file.touches_memory(node) or any(
            last_word(at) in ("dot", "sum", "max", "min") for at in ast.walk(node)
        )
        is_steady = all(file.writes[at.id] <= 1 for at in names_in(node))
        return is_steady and not is_costly and len(file.block(node)) > 1 and "make_" not in ast.unparse(node)

    if statement := file.pick(is_temporary):
        file.block(statement).remove(statement)
        for read in (at for at in names_in(file.kernel) if at.id == statement.targets[0].id):
            file.put(read, copy.deepcopy(statement.value))
        return True


def commute(file):
    match node := file.pick(
        lambda at: isinstance(at, ast.BinOp | ast.Compare) or last_word(at) in ("maximum", "minimum")
    ):
        case ast.BinOp(left, op, right) if isinstance(op, _COMMUTING):
            return file.put(node, ast.BinOp(right, op, left))
        case ast.Compare(left, [op], [right]) if type(op) in _FLIPPED:
            return file.put(node, ast.Compare(right, [_FLIPPED[type(op)]()], [left]))
        case ast.Call(args=[_, _]):
            node.args.reverse()
            return True


def update_in_place(file):
    match node := file.pick(lambda at: isinstance(at, ast.Assign | ast.AugAssign)):
        case ast.AugAssign(target, op, value):
            return file.put(node, ast.Assign([target], ast.BinOp(ast.Name(target.id), op, value)))
        case ast.Assign([ast.Name(name) as target], ast.BinOp(ast.Name(same), op, value)) if name == same:
            return file.put(node, ast.AugAssign(target, op, value))


def advance_pointer(file):
    """`load(p + k * s)` becomes `load(walk)`, with `walk += step * s` at the end of the loop."""
    access = file.pick(
        lambda at: last_word(at) in ("load", "store") and at.args and not isinstance(at.args[0], ast.List)
    )
    loop = access and file.parent[file.statement(access)]
    if not (isinstance(loop, ast.For) and last_word(loop.iter) == "range"):
        return False
    own = {
        at.targets[0].id: at.value
        for at in loop.body
        if isinstance(at, ast.Assign) and isinstance(at.targets[0], ast.Name)
    }
    changed = Counter(at.id for at in names_in(loop) if isinstance(at.ctx, ast.Store))
    start, _, step = [ast.Constant(0), *loop.iter.args, ast.Constant(1)][len(loop.iter.args) > 1 :][:3]

    def split(node, depth=0):
        """Its value at the start, and what it gains for each count."""
        if changed.keys().isdisjoint(at.id for at in names_in(node)) and not file.touches_memory(node):
            return f"({ast.unparse(node)})", None
        match node:
            case ast.Name(name) if name == loop.target.id:
                return f"({ast.unparse(start)})", "1"
            case ast.Name(name) if name in own and changed[name] == 1 and depth < 9:
                return split(own[name], depth + 1)
            case ast.Subscript(value, axes):
                first, rate = split(value, depth)
                return f"{first}[{ast.unparse(axes).strip('()')}]", rate
            case ast.BinOp(left, ast.Add() | ast.Mult() as op, right):
                (a, da), (b, db) = split(left, depth), split(right, depth)
                if isinstance(op, ast.Add):
                    return f"({a} + {b})", f"({da} + {db})" if da and db else da or db
                if not (da and db):
                    return f"({a} * {b})", (da and f"{da} * {b}") or (db and f"{db} * {a}")
        raise LookupError

    try:
        (first, rate), name = split(access.args[0]), file.fresh("walk")
    except LookupError:
        return False
    if rate:
        file.insert(loop, ast.parse(f"{name} = {first}").body[0])
        loop.body.append(ast.parse(f"{name} += ({ast.unparse(step)}) * {rate}").body[0])
        return file.put(access.args[0], ast.Name(name))


def make_helper(file):
    if node := file.pick(file.can_stand_alone):
        name, given = file.fresh("part"), list(dict.fromkeys(at.id for at in names_in(node) if at.id in file.writes))
        taken = ", ".join(at + ": language.constexpr" * (at in file.constants) for at in given)
        file.at_top("import triton\nfrom triton import language")
        file.at_top(f"@triton.jit\ndef {name}({taken}):\n    return {ast.unparse(node)}")
        return file.put(node, expression(f"{name}({', '.join(given)})"))


def call_otherwise(file):
    call = file.pick(lambda at: isinstance(at, ast.Call) and isinstance(at.func, ast.Attribute))
    if not call:
        return False
    name, is_method = call.func.attr, ast.unparse(call.func.value) not in ("tl", "language")
    file.at_top("from triton import language")
    if is_method and name == "to":
        return file.put(call, ast.Call(expression("language.cast"), [call.func.value, *call.args], call.keywords))
    if is_method:
        return False
    match file.random.choice(["alias", "name", "method", "keyword"]):
        case "method" if name in ("sum", "max", "min", "exp", "sqrt", "trans") and file.is_tensor(call.args[0]):
            return file.put(call, ast.Call(ast.Attribute(call.args[0], name), call.args[1:], call.keywords))
        case "keyword" if name == "load" and len(call.args) > 1:
            call.keywords[:0] = [ast.keyword(*pair) for pair in zip(("mask", "other"), call.args[1:], strict=False)]
            del call.args[1:]
        case "name":
            file.at_top(f"from triton.language import {name} as own_{name}")
            call.func = ast.Name(f"own_{name}")
        case _:
            call.func.value = ast.Name("language")
    return True


def write_constant_otherwise(file):
    def is_number(node):
        is_plain = isinstance(node, ast.Constant) and type(node.value) is float
        return is_plain or (isinstance(node, ast.expr) and ast.unparse(node) in ("-float('inf')", "float('-inf')"))

    if node := file.pick(is_number):
        text, name = ast.unparse(node), file.fresh("NUMBER")
        ways = ["-math.inf", "float('-inf')", "-float('inf')"] if "inf" in text else [f"2 * {node.value / 2!r}"]
        file.at_top("import math\nfrom triton import language")
        if (chosen := file.random.choice([name, *ways])) == name:
            file.at_top(f"{name} = language.constexpr({text})")
        return file.put(node, expression(chosen))


CHANGES = [add_temporary, remove_temporary, commute, update_in_place, advance_pointer, make_helper]
CHANGES += [call_otherwise, write_constant_otherwise]
