"""A tuned file as a unified diff against the seed as it was saved: its encoding, line endings and prose included."""

import difflib
import json
from collections import Counter

from harness.source.notebook import notebook_in
from harness.source.reply import code_lines, split_lines
from harness.source.text import encoding_of
from search.export.notebook import into_notebook

_BOM = "\ufeff"


def patch(saved: bytes, source: str, path: str) -> bytes:
    """Empty if nothing changes."""
    encoding = encoding_of(saved).replace("utf-8-sig", "utf-8")
    before = saved.decode(encoding)
    after = into_notebook(before, source) if notebook_in(before) else _rewritten(before, source)
    old, new = ([line + b"\n" for line in data.split(b"\n")] for data in (saved, after.encode(encoding)))
    for lines in (old, new):
        if (last := lines.pop()) != b"\n":
            lines.append(last + b"\\ No newline at end of file\n")
    return b"".join(difflib.diff_bytes(difflib.unified_diff, old, new, _name(f"a/{path}"), _name(f"b/{path}")))


def new_file(data: bytes, path: str) -> bytes:
    return b"".join(
        difflib.diff_bytes(difflib.unified_diff, [], data.splitlines(True), b"/dev/null", _name(f"b/{path}"))
    )


def _rewritten(saved: str, source: str) -> str:
    """The saved text with its code changed to `source`. A line that stays keeps its bytes."""
    lines = split_lines(saved)
    places = code_lines(saved) or [(index, "") for index in range(len(lines))]
    old = [lines[index].removeprefix(indent).rstrip("\r\n") for index, indent in places]
    new = [line.rstrip("\r\n") for line in split_lines(source)]
    ((ending, _),) = Counter(line[len(line.rstrip("\r\n")) :] or "\n" for line in lines).most_common(1)
    for tag, start, end, first, last in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag == "equal":
            continue
        for index, _ in places[start:end]:
            lines[index] = ""
        index, indent = places[min(start, len(places) - 1)]
        added = "".join(f"{indent}{line}{ending}" for line in new[first:last])
        if start < len(places):
            lines[index] = added + lines[index]
        else:
            lines[index] = lines[index].rstrip("\r\n") + ending + added
    return _BOM * saved.startswith(_BOM) + "".join(lines)


def _name(path: str) -> bytes:
    """As git writes it: quoted if it is odd, and ended by a tab if it has a space."""
    if any(character in path for character in '"\\\t\r\n'):
        path = json.dumps(path, ensure_ascii=False)
    return (path + "\t" * (" " in path)).encode(errors="surrogateescape")
