"""What the formats share: what a published folder comes to, and the `task.py` that stands for it."""

import ast
import itertools
import pprint
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.values.verdict import Shape

MAX_BYTES, MAX_CASES = 16 << 20, 4096


@dataclass(frozen=True)
class Published:
    fields: dict[str, Any]
    """Those of a `task.toml`."""
    code: str
    seed: Path | None


def text_of(path: Path) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise UsageError(f"cannot read {path}; save it as UTF-8 ({error})") from error
    if len(text) > MAX_BYTES:
        raise UsageError(f"{path} is over the size limit of {MAX_BYTES:,} bytes")
    return text


def numbered(sizes: Sequence[Shape]) -> list[Shape]:
    """With a last axis that tells them apart, if two are equal."""
    if len(set(sizes)) == len(sizes):
        return list(sizes)
    counts: dict[Shape, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    return [(*shape, next(counts[shape])) for shape in sizes]


def task_code(template: str, constants: Mapping[str, object]) -> str:
    """A template's text, with these values for the constants that it only declares."""
    lines = Path(__file__).with_name(f"{template}.py").read_text(encoding="utf-8").splitlines(keepends=True)
    tree = ast.parse("".join(lines))
    for node in (at for at in tree.body if isinstance(at, ast.AnnAssign) and not at.value):
        name = ast.unparse(node.target)
        value = pprint.pformat(constants[name], width=120, compact=True, sort_dicts=False) if name in constants else ""
        lines[node.lineno - 1] = f"{name} = {value}\n" * bool(value)
    return "".join(lines[tree.body[0].end_lineno :]).lstrip()
