"""Copies the functions of `protocol.py` into a kernel's file, each once and under a name that is free there."""

import ast
import re
from functools import cache
from pathlib import Path

from search.rewrite.file import FileEdit

_GLUON = "triton.experimental.gluon"
_MODULES = {"gluon": (_GLUON,), "gl": (f"{_GLUON}.language", "gl"), "hopper": (f"{_GLUON}.language.nvidia.hopper",)}


@cache
def _functions() -> dict[str, str]:
    source = Path(__file__).with_name("protocol.py").read_text(encoding="utf-8")
    found = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
    return {node.name: "\n".join(source.split("\n")[node.lineno - 2 : node.end_lineno]) for node in found}


class Library:
    def __init__(self, edit: FileEdit) -> None:
        self._edit = edit
        self._names = {name: edit.module(*path) for name, path in _MODULES.items()}
        self.gluon, self.gl, self.hopper = self._names.values()

    def __call__(self, name: str, *arguments: object) -> str:
        """The source of a call."""
        return f"{self._name(name)}({', '.join(map(str, arguments))})"

    @property
    def taken(self) -> set[str]:
        """No variable may have one of these names."""
        return {*self._names.values(), *_functions()}

    def _name(self, name: str) -> str:
        if name not in self._names:
            edit, others = self._edit, "|".join(_functions().keys() - {name})
            used = rf"(?<![\w.])(?:(?:{others})(?=\()|(?:{'|'.join(_MODULES)})(?=\.))"
            text = re.sub(used, lambda found: self._name(found[0]), _functions()[name]).replace("    ", edit.unit)
            is_there = text in edit.kernel.text.source and name not in edit.kernel.parameters
            self._names[name] = name if is_there else edit.fresh(name)
            if not is_there:
                edit.define(text.replace(f"def {name}(", f"def {self._names[name]}("))
        return self._names[name]
