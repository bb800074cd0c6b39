"""Writes a live kernel out as a file that needs nothing of its package."""

import ast
import math
import re
import sys
from collections.abc import Iterator
from enum import Enum
from types import ModuleType
from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from harness.launches.reach import is_jit, library_name, options_of, references, source_of

_PLAIN = (type(None), bool, int, str, type(...))


class Obstacle(Exception):
    """Why a kernel cannot be taken."""


class Extract:
    def __init__(self, jit: Any) -> None:
        usual = {"torch": torch, "triton": triton, "tl": tl}
        self._imports = {name: _import(module.__name__, name) for name, module in usual.items()}
        self._names: dict[str, object] = {"run": self, "meta": self, "TensorDescriptor": TensorDescriptor, **usual}
        self._definitions: list[str] = []
        self._functions: dict[int, str] = {}
        self.name = self._function(jit.fn.__name__, jit)

    @property
    def text(self) -> str:
        imports = sorted(self._imports.values(), key=lambda line: (line.startswith("from"), line))
        return "\n\n\n".join(["\n".join(imports), *self._definitions]) + "\n"

    def argument(self, value: Any, form: Any, stem: str, names: list[str]) -> str:
        """Source for an argument of this form. Each of its operands gets a name, which is added to `names`."""

        def operand(name: str) -> str:
            while name in (*names, *self._names):
                name += "_"
            names.append(name)
            return name

        if form is ...:
            return operand(stem)
        if type(value) is tuple:
            pairs = enumerate(zip(value, form, strict=True))
            return _tuple([self.argument(item, own, f"{stem}_{at}", names) for at, (item, own) in pairs])
        if type(value) is TensorDescriptor:
            self._imports["TensorDescriptor"] = "from triton.tools.tensor_descriptor import TensorDescriptor"
            parts = [operand(stem)]
            for word in ("size", "stride"):
                parts.append(f"[{', '.join(operand(f'{stem}_{word}_{at}') for at in range(len(value.shape)))}]")
            return f"TensorDescriptor({', '.join([*parts, *(f'{key}={at!r}' for key, at in form.items())])})"
        return self.spelling(value, f"its argument {stem}")

    def spelling(self, value: Any, what: str) -> str:
        if type(value) in _PLAIN:
            return "..." if value is ... else repr(value)
        if type(value) is float:
            return repr(value) if math.isfinite(value) else f'float("{value}")'
        if isinstance(value, Enum) and isinstance(value, int | str):
            return repr(value.value)
        if isinstance(value, tl.constexpr):
            return f"tl.constexpr({self.spelling(value.value, what)})"
        if type(value) is tl.dtype:
            return f"tl.{next(name for name, at in vars(tl).items() if type(at) is tl.dtype and at == value)}"
        if type(value) in (tuple, list, tl.tuple):
            items = [self.spelling(item, what) for item in value]
            return f"[{', '.join(items)}]" if type(value) is list else _tuple(items)
        if type(value) is dict:
            return "{" + ", ".join(f"{key!r}: {self.spelling(item, what)}" for key, item in value.items()) + "}"
        if is_jit(value) or library_name(value):
            return self._name(getattr(value, "__name__", "function"), value, what)
        raise Obstacle(f"{what} is a {type(value).__name__}, which cannot be written as source")

    def _name(self, wanted: str, value: Any, what: str) -> str:
        if isinstance(value, ModuleType):
            alias = self._free(wanted, value)
            self._imports[alias] = _import(value.__name__, alias)
            return alias
        if full := library_name(value):
            module, _, own = full.rpartition(".")
            alias = self._free(wanted, full)
            self._imports[alias] = f"from {module} import {own}" + f" as {alias}" * (alias != own)
            return alias
        if is_jit(value):
            return self._function(wanted, value)
        text = self.spelling(value, what)
        name = self._free(wanted, text)
        if (line := f"{name} = {text}") not in self._definitions:
            self._definitions.insert(0, line)
        return name

    def _free(self, wanted: str, meaning: object) -> str:
        """The first name like this one that is new, or that means the same already."""
        return next(name for name in _variants(wanted) if self._names.setdefault(name, meaning) == meaning)

    def _function(self, wanted: str, jit: Any) -> str:
        if id(jit) in self._functions:
            return self._functions[id(jit)]
        name = self._functions[id(jit)] = self._free(wanted, id(jit))
        lines = [line.encode() for line in source_of(jit).splitlines(keepends=True)]
        renames = []
        for reference in references(jit):
            path = ast.unparse(node := reference.node)
            if (new := self._name(path.replace(".", "_"), reference.value, f"{path}, which {name} reads,")) != path:
                renames.append((node.lineno - 1, node.col_offset, node.end_col_offset, new))
        for line, start, end, new in sorted(renames, reverse=True):
            lines[line] = lines[line][:start] + new.encode() + lines[line][end:]
        text = re.sub(r"def\s+\w+", f"def {name}", b"".join(lines).decode(), count=1).rstrip()
        self._definitions.append(f"{self._decorator(jit)}\n{text}")
        return name

    def _decorator(self, jit: Any) -> str:
        if not hasattr(jit, "run"):
            return "@triton.constexpr_function"
        is_gluon = getattr(jit, "is_gluon", bool)()
        library = self._name("gluon", sys.modules["triton.experimental.gluon"], "") if is_gluon else "triton"
        options = ", ".join(f"{name}={value!r}" for name, value in options_of(jit).items())
        return f"@{library}.jit" + f"({options})" * bool(options)


def _import(module: str, alias: str) -> str:
    return f"import {module}" + f" as {alias}" * (alias != module)


def _tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _variants(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}_{letter}" for letter in "bcdefghijklmnopqrstuvwxyz")
