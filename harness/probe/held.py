"""Tests for the settings that are no plain attribute: a config's fields, a chosen function, a numpy scalar."""

import ast
import inspect
import os
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from numbers import Number
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from harness.probe.describe import equals, is_plain, literal

_OF_EVERY_MODULE = vars(torch.nn.Module())
_MOST_ITEMS = 32


class Held:
    def __init__(self, mentioned: set[str], layers: Mapping[str, torch.nn.Module]) -> None:
        """`mentioned` are the attributes that the file's code names. The `layers` have their tests already."""
        self.plain: list[str] = []
        """Of the plain data that the file's code reads, on which any winner may rely."""
        self.baked: list[str] = []
        """Of all the rest. Host code reads those anew in each call, but a draft has them written into its kernels."""
        self.untraceable: list[str] = []
        """Like those, but `torch.compile` cannot follow the test."""
        self._mentioned, self._seen = mentioned, {id(layer): path for path, layer in layers.items()}

    def add(self, path: str, value: Any, tests: list[str] | None = None) -> None:
        """Its tests go to `tests`, or to a later list if they belong there."""
        plain = self.plain if tests is None else tests
        baked = self.baked if plain is self.plain else plain
        if text := literal(value):
            plain.append(equals(path, text))
        elif is_plain(value):
            baked.append(f"{path} == {value!r}")
        elif _is_no_setting(value):
            return
        elif isinstance(value, Enum):
            plain.append(f"{path}.name == {value.name!r}")
        elif isinstance(value, Number | np.generic | str | bytes | slice | range):
            self.untraceable.append(f"str({path}) == {str(value)!r}")
        elif isinstance(value, np.ndarray):
            self.untraceable.append(f"str({path}.tolist()) == {str(value.tolist())!r}")
        elif isinstance(value, set | frozenset):
            self.untraceable.append(f"sorted(map(str, {path})) == {sorted(map(str, value))}")
        elif (first := self._seen.setdefault(id(value), path)) != path:
            (baked if callable(value) else plain).append(f"{path} is {first}")
        elif (callable(value) or inspect.ismodule(value)) and hasattr(value, "__name__"):
            baked.append(f"{path}.__name__ == {value.__name__!r}")
            for step, part in _inside_function(value):
                self.add(path + step, part, self.untraceable)
        else:
            is_sized = isinstance(value, tuple | list | Mapping)
            baked.append(f"type({path}).__name__ == {type(value).__name__!r}")
            baked += [f"len({path}) == {len(value)}"] if is_sized else []
            for step, part in self._parts(value):
                # Each test costs every call some host time.
                is_read = len(value) <= _MOST_ITEMS if is_sized else step[1:] in self._mentioned
                own = self.untraceable if isinstance(value, partial) else plain if is_read else baked
                self.add(path + step, part, own)

    def _parts(self, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, tuple | list):
            yield from ((f"[{index}]", item) for index, item in enumerate(value))
        elif isinstance(value, Mapping):
            yield from ((f"[{literal(key)}]", item) for key, item in value.items() if literal(key))
        elif isinstance(value, partial):
            yield from ((f".{name}", getattr(value, name)) for name in ("func", "args", "keywords"))
        else:
            is_data = is_dataclass(value) or isinstance(value, SimpleNamespace | Namespace | torch.nn.Module)
            # Any other object, such as a logger, leads on to much that differs between processes.
            for name in data_names(value, self._mentioned):
                if is_data or hasattr(value, "to_dict") or name in self._mentioned:
                    yield f".{name}", getattr(value, name)


def data_names(value: object, mentioned: set[str]) -> list[str]:
    """Of what an object holds, or its class holds for it. A private one counts only if it is `mentioned`."""
    kinds = [kind for kind in type(value).__mro__ if not kind.__module__.startswith(("torch.", "builtins"))]
    shared = [name for kind in kinds for name, at in vars(kind).items() if not hasattr(at, "__get__")]
    slots = [name for kind in kinds for name, at in vars(kind).items() if inspect.ismemberdescriptor(at)]
    names = dict.fromkeys([*getattr(value, "__dict__", ()), *shared, *slots])
    hidden = _OF_EVERY_MODULE if isinstance(value, torch.nn.Module) else ()
    shown = (at for at in names if at[:1] != "_" or (at in mentioned and at[:2] != "__"))
    return [at for at in shown if at.isidentifier() and at not in hidden and hasattr(value, at)]


def mentioned_attributes(tree: ast.AST) -> set[str]:
    """Outside constructors. A string counts, since `getattr` takes one."""
    found, pending = set[str](), [(tree, False)]
    while pending:
        node, is_building = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            is_building = getattr(node, "name", "") == "__init__"
        if not is_building and isinstance(node, ast.Attribute | ast.Constant):
            found.add(node.attr if isinstance(node, ast.Attribute) else str(node.value))
        pending += [(child, is_building) for child in ast.iter_child_nodes(node)]
    return found


def _is_no_setting(value: object) -> bool:
    is_of_a_library = type(value).__module__.startswith(("triton", "typing"))
    return is_of_a_library or isinstance(value, torch.Tensor | torch.device) or value is os.environ


def _inside_function(function: Any) -> Iterator[tuple[str, Any]]:
    """A name does not tell two lambdas apart, nor two closures of one `def`."""
    if inspect.ismethod(function):
        yield ".__self__", function.__self__
    elif isinstance(function, FunctionType) and str(function.__module__).partition(".")[0] != "torch":
        if "<" in function.__qualname__:
            code = function.__code__
            yield ".__code__.co_code.hex()", code.co_code.hex()
            yield ".__code__.co_names", code.co_names
            yield from ((f".__code__.co_consts[{at}]", own) for at, own in enumerate(code.co_consts) if literal(own))
            yield from ((f".{name}", getattr(function, name)) for name in ("__defaults__", "__kwdefaults__"))
        for place, cell in enumerate(function.__closure__ or ()):
            with suppress(ValueError):  # The cell is empty.
                yield f".__closure__[{place}].cell_contents", cell.cell_contents
