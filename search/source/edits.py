"""Edits to source text at the positions of syntax nodes. Everything outside an edit stays as written."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass

Located = ast.expr | ast.stmt | ast.keyword | ast.arg


@dataclass(frozen=True)
class Edit:
    start: int
    end: int
    text: str


class Text:
    def __init__(self, source: str) -> None:
        self.source = source
        self._lines = [int(source.startswith("\ufeff")), *(m.end() for m in re.finditer(r"\r\n|\r|\n", source))]

    def span(self, node: Located) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno, node.end_col_offset)

    def of(self, node: Located) -> str:
        start, end = self.span(node)
        return self.source[start:end]

    def replace(self, node: Located, text: str) -> Edit:
        return Edit(*self.span(node), text)

    def set_keyword(self, call: ast.Call, name: str, value: str) -> Edit:
        for keyword in call.keywords:
            if keyword.arg == name:
                return self.replace(keyword.value, value)
        close = self.span(call)[1] - 1
        ends = self._argument_ends(call)
        if not ends:
            return Edit(close, close, f"{name}={value}")
        position = self._past_brackets(ends[-1], close)
        return Edit(position, position, f", {name}={value}")

    def drop_keyword(self, call: ast.Call, keyword: ast.keyword, neutral: str) -> Edit:
        """Remove a keyword; where that would take a comment with it, pass `neutral` instead."""
        start, end = self.span(keyword)
        earlier = [position for position in self._argument_ends(call) if position <= start]
        if not earlier or "#" in self.source[earlier[-1] : end]:
            return self.replace(keyword.value, neutral)
        return Edit(self._past_brackets(earlier[-1], start), end, "")

    def apply(self, edits: Iterable[Edit]) -> str:
        """The edited source. Of two edits that overlap, the one that starts first wins."""
        pieces = []
        position = 0
        for edit in sorted(dict.fromkeys(edits), key=lambda edit: (edit.start, edit.end)):
            if edit.start >= position:
                pieces += [self.source[position : edit.start], edit.text]
                position = edit.end
        return "".join(pieces) + self.source[position:]

    def _argument_ends(self, call: ast.Call) -> list[int]:
        arguments: list[Located] = [*call.args, *call.keywords]
        return sorted(self.span(node)[1] for node in arguments)

    def _past_brackets(self, position: int, limit: int) -> int:
        """A node ends inside its own parentheses; this steps out of them."""
        tokens = re.finditer(r"#[^\r\n]*|\)", self.source[position:limit])
        return position + max((token.end() for token in tokens if token.group() == ")"), default=0)

    def _offset(self, line: int, column: int) -> int:
        # The parser counts columns in UTF-8 bytes.
        start = self._lines[line - 1]
        return start + len(self.source[start : start + column].encode()[:column].decode(errors="ignore"))
