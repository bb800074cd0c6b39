"""`khash`: one hash for all the spellings of a program, and never one for two programs."""

import ast
import hashlib
import re
from itertools import count

from search.source.imports import normalise_imports
from search.source.inert import drop_main_block, drop_notes
from search.source.naming import Naming, is_reflective, text_of
from search.source.program import TL, Program, argument
from search.source.scopes import NAME_FIELD, Binding, parameters, parse

_PURE_CALLS = {"triton.cdiv", "triton.next_power_of_2", "triton.Config"}
_PURE_CALLS |= {f"builtins.{name}" for name in ("min", "max", "len", "int", "float", "bool", "abs", "range")}
_PURE_METHODS = {"stride", "size", "numel", "dim", "element_size", "data_ptr", "is_contiguous", "to"}
_EFFECTS = re.compile(r"store|atomic|print|assert|barrier|asm")


def khash(src: str) -> str:
    """16 hex digits of `canonical_src(src)`."""
    # Escaping hides the one thing `repr` varies in between Pythons: which characters count as printable.
    return hashlib.sha256(canonical_src(src).encode("ascii", "backslashreplace")).hexdigest()[:16]


def canonical_src(src: str) -> str:
    """The program in one fixed spelling. Source that does not parse is its own canonical form."""
    if not isinstance(src, str):
        raise TypeError(f"expected source text, got {type(src).__name__}; read the file first")
    try:
        tree = parse(src)
        drop_main_block(tree)
        program = Program(tree)
        if not is_reflective(program):
            drop_notes(program)
            normalise_imports(Program(tree))
        program = Program(parse(ast.unparse(_FormatCalls().visit(tree))))
        _rename(program)
        return ast.unparse(program.tree) + "\n"
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return src


class _FormatCalls(ast.NodeTransformer):
    """Spells f-strings as calls, because each Python unparses them in its own way."""

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return ast.Constant(node.value)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        fields: list[ast.expr] = []
        template = self._template(node, fields)
        formatter = ast.Attribute(ast.Attribute(ast.Constant(""), "__class__"), "format")
        return ast.Call(formatter, [ast.Constant(template), *fields], [])

    def _template(self, node: ast.expr, fields: list[ast.expr]) -> str:
        match node:
            case ast.JoinedStr(values):
                return "".join(self._template(value, fields) for value in values)
            case ast.FormattedValue(value, conversion, spec):
                fields.append(self.visit(value))
                suffix = f"!{chr(conversion)}" if conversion >= 0 else ""
                return "{" + suffix + (":" + self._template(spec, fields) if spec else "") + "}"
        assert isinstance(node, ast.Constant)
        return str(node.value).replace("{", "{{").replace("}", "}}")


def _rename(program: Program) -> None:
    naming = Naming(program)
    group_of = {binding: group for group in naming.groups for binding in group}
    mentions = {mention: found[0] for mention, found in naming.mentions.items() if found[0] in group_of}
    fresh = (f"{prefix}{n}" for prefix in [_free_prefix(program, {*group_of}, {*mentions})] for n in count())
    names: dict[Binding, str] = {}

    def name(node: ast.AST) -> None:
        binding = program.binding.get(node)
        if binding in group_of and binding not in names:
            names.update(dict.fromkeys(group_of[binding], next(fresh)))

    sortable = [call for call in program.calls if len(call.keywords) > 1 and _order_is_free(program, call)]
    tables = [argument(call, "kwargs", 0) for call in program.calls if program.called(call) == "triton.Config"]
    # Parameters are named first, since keywords sort by their new names and the rest is numbered in sorted order.
    for node in program.nodes:
        for parameter in parameters(node) if isinstance(node, ast.FunctionDef) else []:
            name(parameter)
    for mention, binding in mentions.items():
        setattr(mention, "arg" if isinstance(mention, ast.keyword) else "value", names[binding])
    for call in sortable:
        call.keywords.sort(key=text_of)
    for table in tables:
        _sort_table(program, table)
    for node in ast.walk(program.tree):
        name(node)
    for scope, declaration in program.declarations:
        found = [(program.lookup(scope, old), old) for old in declaration.names]
        declaration.names = [names.get(binding, old) if binding else old for binding, old in found]
    for node, binding in program.binding.items():
        if binding in names:
            setattr(node, NAME_FIELD[type(node)], names[binding])


def _free_prefix(program: Program, renamed: set[Binding], mentions: set[ast.AST]) -> str:
    """A prefix for new names that nothing left in the file could be confused with."""
    staying = {
        getattr(node, field, None)
        for node in program.nodes
        if node not in mentions and program.binding.get(node) not in renamed
        for field in ("id", "arg", "name", "asname", "value")
    }
    words = " ".join(word for word in staying if isinstance(word, str))
    prefix = "_v"
    while re.search(rf"\b{prefix}\d", words):
        prefix += "v"
    return prefix


def _sort_table(program: Program, table: ast.expr | None) -> None:
    if isinstance(table, ast.Dict) and all(_is_pure(program, value) for value in table.values):
        keys = [key for key in table.keys if isinstance(key, ast.Constant)]
        if len(keys) == len(table.keys):
            pairs = sorted(zip(keys, table.values, strict=True), key=lambda pair: text_of(pair[0]))
            table.keys, table.values = [key for key, _ in pairs], [value for _, value in pairs]


def _order_is_free(program: Program, call: ast.Call) -> bool:
    """Whether neither the callee nor the evaluation of the values can tell the order of the keywords."""
    if any(keyword.arg is None for keyword in call.keywords):
        return False
    callee = program.called(call)
    function = program.definition(call.func.value if isinstance(call.func, ast.Subscript) else call.func)
    if function:
        blind = function.args.kwarg is None and not program.has_foreign_decorator(function)
    elif callee == "builtins.dict":
        blind = program.called(program.parent[call]) == "triton.Config"
    elif callee:
        blind = callee.startswith(("torch.", "triton.", "numpy.", "math.", "builtins."))
    else:
        collects = any(isinstance(node, ast.arguments) and node.kwarg for node in program.nodes)
        is_method = isinstance(call.func, ast.Attribute) and call.func.attr != "update"
        blind = not collects and (is_method or isinstance(call.func, ast.Subscript))
    values = [keyword.value for keyword in call.keywords if not _is_literal(keyword.value)]
    return blind and (len(values) < 2 or all(_is_pure(program, value) for value in values))


def _is_literal(node: ast.expr) -> bool:
    return not any(isinstance(child, ast.Name) for child in ast.walk(node))


def _is_pure(program: Program, expression: ast.expr) -> bool:
    for node in ast.walk(expression):
        if isinstance(node, ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom):
            return False
        if isinstance(node, ast.Call):
            callee = program.called(node)
            method = isinstance(node.func, ast.Attribute) and node.func.attr in _PURE_METHODS
            if not (callee in _PURE_CALLS or method or (callee.startswith(TL) and not _EFFECTS.search(callee))):
                return False
    return True
