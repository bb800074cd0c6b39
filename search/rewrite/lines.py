"""A file's lines: their endings before a rewrite, and their width after it."""

import io
import re
import tokenize

WIDTH = 120
_INDEX = re.compile(r"\[(:|None),$")


def with_long_lines_broken(source: str, original: str) -> str:
    """Break each line that the rewrite made too long, after its last outermost comma that fits."""
    lines, own = source.split("\n"), set(original.split("\n"))
    long = {number for number, line in enumerate(lines, 1) if len(line) > WIDTH and line not in own}
    opened: list[tuple[int, int]] = []
    breaks: dict[int, tuple[int, int, int]] = {}
    for token in tokenize.generate_tokens(io.StringIO(source).readline) if long else ():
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
    return with_long_lines_broken("\n".join(lines), original) if breaks else source


def with_plain_lines(source: str) -> str:
    """As a rewrite takes a file: with no byte order mark, and `\\n` at the end of each line."""
    return source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
