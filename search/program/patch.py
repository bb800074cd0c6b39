"""The winners as a patch for the package's own files, after which it needs nothing of khone."""

import ast
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from harness import launches
from harness.disk.files import contents
from harness.source.outline import written
from harness.source.text import read_source
from search.export.patch import new_file, patch
from search.program.served import RUNTIME, Served
from search.source.scopes import parse

_PACKAGE = "_tuned"
_DOCSTRING = '"""Tuned versions of this folder\'s kernels. Each gets the launches that it was tested on."""\n'


def patch_for(served: Sequence[Served]) -> tuple[bytes, list[str]]:
    """The patch, and notes on where to apply it and on what it leaves out."""
    files: dict[tuple[Path, bool], dict[str, list[Served]]] = defaultdict(lambda: defaultdict(list))
    notes = []
    for at in served:
        if not (holder := at.entry.serving["holder"]):
            notes.append(f"{at.entry.kernel} is left out, since it is no global of a file. `khone.apply` serves it.")
        elif not (os.path.isfile(holder[0]) and _last_line_of(read_source(Path(holder[0])), holder[1])):
            notes.append(f"{at.entry.kernel} is left out, since {holder[0]} no longer defines it.")
        elif (Path(holder[0]).parent / _PACKAGE / f"{at.module}.py").exists():
            notes.append(f"{at.entry.kernel} is left out, since {holder[0]} has such a patch already.")
        else:
            files[Path(holder[0]), holder[2]][holder[1]].append(at)
    notes = list(dict.fromkeys(notes))
    if not files:
        return b"", notes
    root = _root([path for path, _ in files])
    parts = []
    for (path, is_in_package), kernels in files.items():
        source = _serving(read_source(path), kernels, "." * is_in_package + _PACKAGE)
        parts.append(patch(contents(path) or b"", source, os.path.relpath(path, root)))
        added = {at.module: at.source for own in kernels.values() for at in own}
        added |= {} if (path.parent / _PACKAGE).exists() else _runtime()
        folder = os.path.relpath(path.parent / _PACKAGE, root)
        parts += [new_file(text.encode(), f"{folder}/{name}.py") for name, text in added.items()]
    return b"".join(dict.fromkeys(parts)), [*notes, f"Apply it in {root}, with `git apply` or `patch -p1`."]


def _serving(source: str, kernels: dict[str, list[Served]], package: str) -> str:
    lines = source.rstrip("\n").split("\n")
    for name in sorted(kernels, key=lambda name: -_last_line_of(source, name)):
        aliases = {at.module: f"_tuned_{at.module}" for at in kernels[name]}
        imports = [f"from {package} import {module} as {alias}  # noqa: E402" for module, alias in aliases.items()]
        imports.append(f"from {package}.server import serve as _serve  # noqa: E402")
        end = _last_line_of(source, name)
        lines[end:end] = ["", "", *imports, "", f"_serve({name}, {', '.join(aliases.values())})"]
    return "\n".join(lines) + "\n"


def _last_line_of(source: str, name: str) -> int:
    """Of the last statement at the top of the file that gives this name a value, or 0."""
    statements: list[ast.stmt] = parse(source).body
    return max((at.end_lineno or 0 for at in statements if name in written(at)), default=0)


def _runtime() -> dict[str, str]:
    texts = {name: Path(launches.__file__).with_name(f"{name}.py").read_text(encoding="utf-8") for name in RUNTIME}
    return {"__init__": _DOCSTRING} | {name: text.replace(f"{launches.__name__}.", ".") for name, text in texts.items()}


def _root(paths: Sequence[Path]) -> Path:
    """Here, if all lie below and none is installed. Otherwise the folder above their packages, as in a checkout."""
    here, installed = Path.cwd().resolve(), Path(sys.prefix).resolve()
    if all(path.is_relative_to(here) and not path.is_relative_to(installed) for path in paths):
        return here
    tops = [next(at for at in path.parents if not (at / "__init__.py").exists()) for path in paths]
    return Path(os.path.commonpath(tops))
