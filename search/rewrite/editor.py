"""Edits by syntax node. Whatever is not edited keeps its text, comments included."""

import ast
import io
import tokenize
from collections import defaultdict
from collections.abc import Iterator, Sequence

from search.ir.errors import NotApplicable
from search.ir.operations import OPERATORS
from search.source.edits import Edit, Located, Text
from search.source.program import Program

_LEVELS: list[tuple[type[ast.AST], ...]] = [
    (ast.IfExp, ast.Lambda),
    (ast.BoolOp,),
    (ast.Not,),
    (ast.Compare,),
    (ast.BitOr,),
    (ast.BitXor,),
    (ast.BitAnd,),
    (ast.LShift, ast.RShift),
    (ast.Add, ast.Sub),
    (ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.MatMult),
    (ast.USub, ast.UAdd, ast.Invert),
    (ast.Pow,),
]
NOT, SUM, PRODUCT, ATOM = 2, 8, 9, len(_LEVELS)


def _level(node: ast.AST) -> int:
    kind = type(node.op if isinstance(node, ast.BinOp | ast.UnaryOp) else node)
    return next((level for level, kinds in enumerate(_LEVELS) if kind in kinds), ATOM)


def level_of_symbol(op: str) -> int:
    """For an operator of the graph."""
    kind = next(kind for kind, (name, _) in OPERATORS.items() if name == op)
    group = ast.Compare if issubclass(kind, ast.cmpop) else ast.BoolOp if issubclass(kind, ast.boolop) else kind
    return next(level for level, kinds in enumerate(_LEVELS) if group in kinds)


def bracket(text: str, level: int = ATOM) -> str:
    """An expression, in parentheses if it binds less tightly than `level`."""
    if text.isidentifier() or not (level or "\n" in text):
        return text
    try:
        node = ast.parse(text, mode="eval").body
    except SyntaxError:  # It spans lines, and relied on brackets around it.
        return f"({text})"
    return text if _level(node) >= level or node.col_offset else f"({text})"


def indented(text: str, prefix: str) -> str:
    return "\n".join(prefix + line if line.strip() else "" for line in text.split("\n"))


class Editor:
    """Record edits in any order. `of` and `block` give text with the edits recorded so far."""

    def __init__(self, program: Program, text: Text) -> None:
        self._program, self._text, self._source = program, text, text.source
        self._new: dict[ast.AST, str] = {}
        self._before: dict[ast.AST, list[str]] = defaultdict(list)
        self._after: dict[ast.AST, list[str]] = defaultdict(list)
        self._spliced: dict[ast.AST, list[Edit]] = defaultdict(list)
        self._touched: set[ast.AST] = set()

    def of(self, node: Located, level: int = 0) -> str:
        if node not in self._program.parent:
            return ast.unparse(node)
        text = self._new[node] if node in self._new else self._rendered(node, *self._text.span(node))
        return bracket(text, level) if isinstance(node, ast.expr) and (level or "\n" in text) else text

    def block(self, statements: Sequence[ast.stmt]) -> str:
        """Neighbouring statements with the comments among and above them, not indented."""
        start, end = self._with_comments(statements[0]), self._lines(statements[-1])[1]
        edits = [edit for statement in statements for edit in self._edits(statement)]
        return self._dedented(self._apply(edits, start, end), statements[0])

    def comments_above(self, statement: ast.stmt) -> list[str]:
        above = self._source[self._with_comments(statement) : self._lines(statement)[0]]
        return [line.strip() for line in above.splitlines()]

    def comments_in(self, statement: ast.stmt) -> list[str]:
        """Those on its own lines."""
        tokens = tokenize.generate_tokens(io.StringIO(self._source[slice(*self._lines(statement))].lstrip()).readline)
        return [token.string for token in tokens if token.type == tokenize.COMMENT]

    def is_elif(self, statement: ast.stmt) -> bool:
        """Nothing can be put before one."""
        return isinstance(statement, ast.If) and self._source.startswith("elif", self._text.span(statement)[0])

    def replace(self, node: Located, text: str) -> None:
        """For a statement, `text` may be several lines, and is not indented."""
        self._touch(node)
        self._new[node] = text

    def replace_block(self, statements: Sequence[ast.stmt], text: str) -> None:
        start, end = self._with_comments(statements[0]), self._lines(statements[-1])[1]
        self.splice(
            self._program.parent[statements[0]], Edit(start, end, indented(text, self.indent(statements[0])) + "\n")
        )

    def remove(self, statement: ast.stmt) -> None:
        self.replace(statement, "")

    def before(self, statement: ast.stmt, *lines: str) -> None:
        self._touch(statement)
        self._before[statement] += lines

    def after(self, statement: ast.stmt, *lines: str) -> None:
        self._touch(statement)
        self._after[statement] += lines

    def splice(self, owner: ast.AST, edit: Edit) -> None:
        """A raw edit within a node's text."""
        self._touch(owner)
        self._spliced[owner].append(edit)

    def set_keyword(self, call: ast.Call, name: str, value: str) -> None:
        if given := next((keyword.value for keyword in call.keywords if keyword.arg == name), None):
            self.replace(given, value)
        else:
            edit = self._text.set_keyword(call, name, value)
            follows = self._spliced[call] and not (call.args or call.keywords)
            self.splice(call, Edit(edit.start, edit.end, ", " * bool(follows) + edit.text))

    def is_alone(self, statement: ast.stmt) -> bool:
        """Whether it has its lines to itself. No other statement can be edited."""
        try:
            return bool(self._lines(statement))
        except NotApplicable:
            return False

    def indent(self, statement: ast.stmt) -> str:
        text = self._source[slice(*self._lines(statement))]
        return text[: len(text) - len(text.lstrip(" \t"))]

    def statement(self, node: ast.stmt) -> str:
        """One statement with the edits inside it, not indented."""
        return self._dedented(self._rendered(node, *self._lines(node)), node)

    def result(self) -> str:
        return self._rendered(self._program.tree, 0, len(self._source))

    def _touch(self, node: ast.AST) -> None:
        while node not in self._touched:
            self._touched.add(node)
            node = self._program.parent.get(node, node)

    def _dedented(self, text: str, statement: ast.stmt) -> str:
        indent = self.indent(statement)
        return "\n".join(line.removeprefix(indent) for line in text.rstrip("\n").split("\n"))

    def _rendered(self, node: ast.AST, start: int, end: int) -> str:
        return self._apply(list(self._inner_edits(node)), start, end)

    def _apply(self, edits: list[Edit], start: int, end: int) -> str:
        # The sort is stable and puts an insertion first, then the longest: it holds the edits inside it.
        pieces, position = [], start
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end > edit.start, -edit.end)):
            if edit.start >= position and edit.end <= end:
                pieces += [self._source[position : edit.start], edit.text]
                position = edit.end
        return "".join(pieces) + self._source[position:end]

    def _inner_edits(self, node: ast.AST) -> Iterator[Edit]:
        yield from self._spliced.get(node, ())
        for child in ast.iter_child_nodes(node):
            yield from self._edits(child)

    def _edits(self, node: ast.AST) -> Iterator[Edit]:
        if node not in self._touched:
            return
        if isinstance(node, ast.stmt) and (node in self._new or node in self._before or node in self._after):
            own = self._new[node] if node in self._new else self.statement(node)
            comment = self._source[self._text.span(node)[1] : self._lines(node)[1]].rstrip()
            own += comment if own and not hasattr(node, "body") and comment not in own else ""
            lines = [*self._before.get(node, ()), *filter(None, [own]), *self._after.get(node, ())]
            yield Edit(*self._lines(node), "".join(indented(line, self.indent(node)) + "\n" for line in lines))
        elif node in self._new:
            assert isinstance(node, Located)
            yield Edit(*self._text.span(node), self._fitted(node))
        else:
            yield from self._inner_edits(node)

    def _fitted(self, node: Located) -> str:
        """A replacement, in parentheses if its new surroundings would split it."""
        parent, (start, end) = self._program.parent[node], self._text.span(node)
        if self._source[start - 1 : start] == "(" and self._source[end : end + 1] == ")":
            return self._new[node]
        match parent:
            case ast.BinOp(left=left):
                return bracket(self._new[node], _level(parent) + (node is not left))
            case ast.UnaryOp() | ast.Compare() | ast.BoolOp() | ast.IfExp():
                return bracket(self._new[node], _level(parent) + 1)
            case ast.Attribute(value=value) | ast.Subscript(value=value) if value is node:
                return bracket(self._new[node])
        return self._new[node]

    def _lines(self, statement: ast.stmt) -> tuple[int, int]:
        """The whole lines that a statement lies on, with its decorators."""
        first = next(iter(getattr(statement, "decorator_list", [])), statement)
        start, end = self._text.span(first)[0], self._text.span(statement)[1]
        line_start, line_end = self._source.rfind("\n", 0, start) + 1, self._source.find("\n", end) + 1
        line_end = line_end or len(self._source)
        if self._source[line_start:start].strip(" \t@") or self._source[end:line_end].strip()[:1] not in ("", "#"):
            raise NotApplicable(f"line {statement.lineno} holds more than one statement")
        return line_start, line_end

    def _with_comments(self, statement: ast.stmt) -> int:
        start = self._lines(statement)[0]
        while start and self._source[(above := self._source.rfind("\n", 0, start - 1) + 1) : start].lstrip()[:1] == "#":
            start = above
        return start
