"""Describes a call by all that its host code could branch on, so that an export can recognise others like it."""

import ast
import inspect
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from harness.candidate.module import Candidate
from harness.candidate.nesting import Spelt
from harness.candidate.watch import tensors_in
from harness.values.probe import Operand, Signature

_LONGEST_LITERAL = 400
_KINDS = inspect.Parameter


class Unguardable(Exception):
    """No guard could tell whether a later call has this argument too."""


def describe(candidate: Candidate, inputs: tuple[Any, ...], written: object) -> Signature:
    """`written` holds the tensors that the call changes."""
    parameters, found = candidate.outline.parameters(candidate.entry), _Facts(written)
    is_method = bool(candidate.outline.owner(candidate.entry))
    if isinstance(candidate.target, torch.nn.Module) and not is_method:
        return Signature(obstacle="the module's `forward` is not in this file")
    try:
        given, passed = _bind(parameters, candidate.spelt(inputs), is_method)
        for name, value in given.items():
            found.add(name, value)
    except Unguardable as obstacle:
        return Signature(obstacle=str(obstacle))
    for name, default in defaults(parameters).items():
        if name not in given:
            found.tests.append(_is_default(name, default))
    return Signature(tuple(found.tests), tuple(found.operands), found.values, found.numbers, passed=passed)


def bound(candidate: Candidate, inputs: tuple[Any, ...]) -> dict[str, Any]:
    """What each of the entry point's parameters gets."""
    outline, entry = candidate.outline, candidate.entry
    return _bind(outline.parameters(entry), candidate.spelt(inputs), bool(outline.owner(entry)))[0]


def defaults(parameters: ast.arguments) -> dict[str, ast.expr]:
    positional = parameters.posonlyargs + parameters.args
    pairs = [
        *zip(positional[len(positional) - len(parameters.defaults) :], parameters.defaults, strict=True),
        *zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True),
    ]
    return {parameter.arg: default for parameter, default in pairs if default}


def literal(value: object) -> str | None:
    """Source for plain data, if it is short."""
    if isinstance(value, torch.dtype):
        return str(value)
    if type(value) is float and not math.isfinite(value):
        return None if math.isnan(value) else f'float("{value}")'
    if not _is_plain(value, [_LONGEST_LITERAL]):
        return None
    return text if len(text := repr(value)) <= _LONGEST_LITERAL else None


def equals(path: str, text: str) -> str:
    return (
        f"{path} is {text}" if text in ("None", "True", "False") or text.startswith("torch.") else f"{path} == {text}"
    )


def is_plain(value: object) -> bool:
    """Whether its `repr` is source for it, however long."""
    return _is_plain(value, [sys.maxsize])


def _is_plain(value: object, room: list[int]) -> bool:
    room[0] -= 1
    if type(value) in (tuple, list, dict):
        parts = value.items() if isinstance(value, dict) else value
        return room[0] > 0 and all(_is_plain(part, room) for part in parts)  # type: ignore[attr-defined]
    return room[0] > 0 and (
        value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))
    )


def _is_default(name: str, default: ast.expr) -> str:
    if isinstance(default, ast.Constant):
        kind = f"type({name}) is {type(default.value).__name__} and " * (type(default.value) in (int, float, str))
        return kind + equals(name, ast.unparse(default))
    text = ast.unparse(default)
    return f"type({name}) is type({text}) and {name} == ({text})"


def _bind(parameters: ast.arguments, call: Spelt, is_method: bool) -> tuple[dict[str, Any], str]:
    """Each parameter that the call gives a value, and the call again in their names."""
    optional = defaults(parameters)
    groups: list[tuple[Sequence[ast.arg | None], Any]] = [
        (parameters.posonlyargs, _KINDS.POSITIONAL_ONLY),
        (parameters.args, _KINDS.POSITIONAL_OR_KEYWORD),
        ([parameters.vararg], _KINDS.VAR_POSITIONAL),
        (parameters.kwonlyargs, _KINDS.KEYWORD_ONLY),
        ([parameters.kwarg], _KINDS.VAR_KEYWORD),
    ]
    listed = [
        _KINDS(at.arg, kind, default=None if at.arg in optional else _KINDS.empty)
        for group, kind in groups
        for at in filter(None, group)
    ][is_method:]
    try:
        bound = dict(inspect.Signature(listed).bind(*call[0], **call[1]).arguments)
    except TypeError as error:
        raise Unguardable(f"a decorator changes the entry point's arguments ({error})") from error
    passed = []
    for parameter in listed:
        name = parameter.name
        if parameter.kind is _KINDS.VAR_POSITIONAL:
            bound.setdefault(name, ())
            passed.append(f"*{name}")
        elif parameter.kind is _KINDS.VAR_KEYWORD:
            bound.setdefault(name, {})
            passed.append(f"**{name}")
        elif name in bound:
            passed.append(f"{name}={name}" if name in call[1] else name)
    return bound, ", ".join(passed)


class _Facts:
    def __init__(self, written: object) -> None:
        self.tests: list[str] = []
        self.operands: list[Operand] = []
        self.values: dict[str, str] = {}
        self.numbers: dict[str, int] = {}
        self._written = {id(tensor) for tensor in tensors_in(written)}
        self._storages: dict[int, int] = {}

    def add(self, path: str, value: Any) -> None:
        if isinstance(value, torch.Tensor):
            self._add_tensor(path, value)
        elif type(value) is int:
            self.tests.append(f"type({path}) is int")
            self.numbers[path] = value
        elif type(value) is float and (text := literal(value)):
            self.tests.append(f"type({path}) is float")
            self.values[path] = text
        elif value is None or isinstance(value, bool | torch.dtype):
            self.tests.append(equals(path, str(value)))
        elif type(value) is str:
            self.tests.append(f"type({path}) is str and {path} == {value!r}")
        else:
            self._add_object(path, value)

    def _add_tensor(self, path: str, tensor: torch.Tensor) -> None:
        if tensor.layout is not torch.strided or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            raise Unguardable(f"{path} is not a plain strided tensor")
        storage = self._storages.setdefault(tensor.untyped_storage()._cdata, len(self._storages))
        misalignment = int(tensor.storage_offset()) * tensor.element_size() % 16
        facts = str(tensor.dtype), tensor.dim(), tensor.is_contiguous(), misalignment, id(tensor) in self._written
        self.operands.append(Operand(path, *facts, storage))
        self.numbers |= {f"{path}.shape[{axis}]": size for axis, size in enumerate(tensor.shape)}
        if not tensor.is_contiguous():
            self.numbers |= {f"{path}.stride({axis})": stride for axis, stride in enumerate(tensor.stride())}

    def _add_object(self, path: str, value: Any) -> None:
        named = f"type({path}).__name__ == {type(value).__name__!r}"
        if isinstance(value, tuple | list):
            self.tests.append(f"isinstance({path}, (tuple, list)) and len({path}) == {len(value)}")
            parts = {f"[{index}]": item for index, item in enumerate(value)}
        elif isinstance(value, Mapping) and all(map(literal, value)):
            self.tests.append(f"{named} and len({path}) == {len(value)}")
            parts = {f"[{literal(key)}]": item for key, item in value.items()}
        elif isinstance(value, Enum | np.generic | torch.device):
            self.tests.append(f"{named} and str({path}) == {str(value)!r}")
            parts = {}
        elif isinstance(value, SimpleNamespace) or (is_dataclass(value) and not isinstance(value, type)):
            self.tests.append(named)
            parts = {f".{name}": getattr(value, name) for name in _fields(value)}
        else:
            raise Unguardable(f"no guard can check the argument {path}, a {type(value).__name__}")
        for step, item in parts.items():
            self.add(path + step, item)


def _fields(value: Any) -> Iterator[str]:
    return iter(vars(value)) if isinstance(value, SimpleNamespace) else (field.name for field in fields(value))
