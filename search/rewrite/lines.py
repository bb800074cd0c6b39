"""A file's lines: their endings before a rewrite, and their width after it."""

import io
import itertools
import re
import tokenize
from collections.abc import Iterator

WIDTH = 120
_INDEX = re.compile(r"\[(:|None),$")


def with_long_lines_broken(source: str, original: str) -> str:
    """Break each line that the rewrite made too long, after its last outermost comma that fits."""
    lines, own = source.split("\n"), set(original.split("\n"))
    if not _long(lines, own):
        return source
    # A statement at a time, since each break reads its text again and a network's draft has hundreds.
    ends = [token.end[0] for token in _tokens(source) if token.type == tokenize.NEWLINE]
    spans = itertools.pairwise([0, *ends, len(lines)])
    return "\n".join(line for first, last in spans for line in _broken(lines[first:last], own))


def _long(lines: list[str], own: set[str]) -> set[int]:
    return {number for number, line in enumerate(lines, 1) if len(line) > WIDTH and line not in own}


def _tokens(source: str) -> Iterator[tokenize.TokenInfo]:
    return tokenize.generate_tokens(io.StringIO(source).readline)


def _broken(lines: list[str], own: set[str]) -> list[str]:
    long = _long(lines, own)
    opened: list[tuple[int, int]] = []
    breaks: dict[int, tuple[int, int, int]] = {}
    for token in _tokens("\n".join(lines) + "\n") if long else ():
        (number, column), line = token.end, token.line
        if token.type == tokenize.OP and token.string in "([{":
            opened.append(token.end)
        elif token.type == tokenize.OP and token.string in ")]}":
            opened.pop()
        elif token.string == "," and opened and number in long and column <= WIDTH and not re.search(r"\bf['\"]", line):
            indent = len(line) - len(line.lstrip())
            margin = indent if opened[-1][0] < number else opened[-1][1] if opened[-1][1] < 60 else indent + 8
            if line[column:].strip()[:1] not in "#)" and margin < column - 20 and not _INDEX.search(line[:column]):
                breaks[number] = max(breaks.get(number, (-99, 0, 0)), (-len(opened), column, margin))
    for number, (_, column, margin) in breaks.items():
        line = lines[number - 1]
        lines[number - 1] = f"{line[:column]}\n{' ' * margin}{line[column:].lstrip()}"
    return _broken("\n".join(lines).split("\n"), own) if breaks else lines


def with_plain_lines(source: str) -> str:
    """As a rewrite takes a file: with no byte order mark, and `\\n` at the end of each line."""
    return source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
