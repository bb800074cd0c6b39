"""A file's lines: their endings before a rewrite, and their width after it."""

import bisect
import io
import re
import tokenize
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

WIDTH = 120
_SPACES = re.compile(r"\s*")


def with_long_lines_broken(source: str, original: str) -> str:
    """Break each line that the rewrite made too long, after its last outermost comma that fits."""
    lines, own = source.split("\n"), set(original.split("\n"))
    long = {number for number, line in enumerate(lines, 1) if len(line) > WIDTH and line not in own}
    opened: list[tuple[int, int]] = []
    commas: dict[int, list[_Comma]] = defaultdict(list)
    for token in tokenize.generate_tokens(io.StringIO(source + "\n").readline) if long else ():
        number, column = token.end
        if token.type == tokenize.OP and token.string in "([{":
            opened.append(token.end)
        elif token.type == tokenize.OP and token.string in ")]}":
            opened.pop()
        elif token.string == "," and opened and number in long:
            commas[number].append(_Comma(column, len(opened), opened[-1][1] * (opened[-1][0] == number)))
    for number, own_commas in commas.items():
        if not re.search(r"\bf['\"]", lines[number - 1]):
            lines[number - 1] = "\n".join(_pieces(lines[number - 1], own_commas))
    return "\n".join(lines)


class _Comma(NamedTuple):
    end: int
    depth: int
    bracket: int
    """The column after the bracket that it is in, or 0 if that is on an earlier line."""


def _pieces(line: str, commas: list[_Comma]) -> Iterator[str]:
    """A network's draft has a line with hundreds of weights, so only the commas that fit are read for each piece."""
    indent = start = len(line) - len(line.lstrip())
    head = line[:start]
    while len(line) - (shift := start - indent) > WIDTH:
        first, last = (bisect.bisect(commas, at, key=lambda comma: comma.end) for at in (start, shift + WIDTH))
        breaks = []
        for end, depth, bracket in commas[first:last]:
            margin = indent if bracket <= start else bracket - shift if bracket - shift < 60 else indent + 8
            following = _SPACES.match(line, end).end()  # type: ignore[union-attr]
            is_index = line.endswith(("[:,", "[None,"), start, end)
            if line[following : following + 1] not in "#)" and margin < end - shift - 20 and not is_index:
                breaks.append((-depth, end, margin, following))
        if not breaks:
            break
        _, end, indent, following = max(breaks)
        yield head + line[start:end]
        head, start = " " * indent, following
    yield head + line[start:]


def with_plain_lines(source: str) -> str:
    """As a rewrite takes a file: with no byte order mark, and `\\n` at the end of each line."""
    return source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
