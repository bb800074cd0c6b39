"""What a call depends on beside its arguments: the file's settings, and a module's layers, weights and mode."""

import ast
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from harness.candidate.module import Candidate
from harness.probe.describe import equals, literal
from harness.probe.held import Held, data_names, mentioned_attributes
from harness.source.outline import free_names
from harness.values.probe import NOT_COMPILING, Signature
from harness.values.verdict import Refusal

_OF_EVERY_MODULE = {*vars(torch.nn.Module()), *dir(torch.nn.Module)}
# What host code asks of torch or of the environment, in order to pick a kernel.
_SWITCH = re.compile(
    r"torch\.backends\.cuda\.matmul\.\w+"
    r"|torch\.(get_default_dtype|get_float32_matmul_precision|are_deterministic_algorithms_enabled)\(\)"
    r"|os\.(getenv|environ\.get)\('\w+'(, '\w*')?\)"
)


def state_of(candidate: Candidate, call: Callable[[], object]) -> Signature:
    """Whatever `call` changes is a cache or a counter, and no setting."""
    mentioned = mentioned_attributes(candidate.outline.tree)
    before, first = _settings(candidate, mentioned)
    tensors = [at for _, layer in _layers(candidate) for at in (*layer.parameters(False), *layer.buffers(False))]
    tensors += [at for _, layer in _layers(candidate) for at in vars(layer).values() if torch.is_tensor(at)]
    layouts = {id(tensor): layout for tensor in tensors if (layout := _layout(tensor))}
    stored = _stored(candidate)
    call()
    after, last = _settings(candidate, mentioned)
    steady = {path: text for path, text in before.items() if after.get(path) == text}
    tests = [equals(path, text) for path, text in steady.items()] + _in_both(first.plain, last.plain)
    untraceable = _in_both(first.untraceable, last.untraceable)
    baked = (*[NOT_COMPILING] * bool(untraceable), *_in_both(first.baked, last.baked), *untraceable)
    keeps_state = _stored(candidate) != stored
    if not isinstance(candidate.target, torch.nn.Module):
        return Signature(state=tuple(tests), baked=baked, keeps_state=keeps_state)
    layers = dict(_layers(candidate))
    kinds = [f"type({path}).__name__ == {type(layer).__name__!r}" for path, layer in layers.items()]
    kinds += [f"len({path}._modules) == {len(layer._modules)}" for path, layer in layers.items() if layer._modules]
    found = Signature(state=(*kinds, *tests), baked=baked, training={path: at.training for path, at in layers.items()})
    weights, absent = [], []
    for path, layer in layers.items():
        for table in ("_parameters", "_buffers"):
            for name, tensor in getattr(layer, table).items():
                if tensor is None:
                    absent.append(f"{path}.{table}[{name!r}] is None")
                elif layouts.get(id(tensor)) == _layout(tensor):
                    weights.append((f"{path}.{table}[{name!r}]", _layout(tensor)))
    for path, layer in layers.items():
        plain = {name: at for name, at in vars(layer).items() if torch.is_tensor(at) and name.isidentifier()}
        weights += [(f"{path}.{name}", _layout(at)) for name, at in plain.items() if layouts.get(id(at)) == _layout(at)]
    shared = _shared_attributes(candidate, layers, steady)
    return replace(
        found, state=(*found.state, *absent), weights=tuple(weights), attributes=shared, keeps_state=keeps_state
    )


def _layout(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype}, {tuple(tensor.shape)}, {tensor.stride()}" if tensor.layout is torch.strided else ""


def _in_both(first: list[str], last: list[str]) -> list[str]:
    kept = set(last)
    return [test for test in first if test in kept]


def _settings(candidate: Candidate, mentioned: set[str]) -> tuple[dict[str, str], Held]:
    """A literal for each plain global, switch and attribute, and the tests of all the others."""
    literals, layers = {}, dict(_layers(candidate))
    held = Held(mentioned, layers)
    for name, value in _globals(candidate).items():
        if text := literal(value):
            literals[name] = text
        elif not (callable(value) or inspect.ismodule(value)):
            held.add(name, value)
    for path, layer in layers.items():
        # A draft does a layer's work without calling it.
        if layer is not candidate.target and not (layer._forward_hooks or layer._forward_pre_hooks):
            held.baked.append(f"not ({path}._forward_hooks or {path}._forward_pre_hooks)")
        if layer is not candidate.target and "forward" not in vars(layer):
            held.baked.append(f"'forward' not in {path}.__dict__")
        listed = _attribute_names(candidate, layer)
        # The code of another file's layer may read any of its attributes.
        is_foreign = type(layer).__module__ != candidate.module.__name__
        for name in (at for at in dict.fromkeys([*listed, *data_names(layer, mentioned)]) if hasattr(layer, at)):
            value = getattr(layer, name)
            if name in listed and (text := literal(value)):
                literals[f"{path}.{name}"] = text
            elif name not in vars(layer) and callable(value):
                held.baked += [f"{name!r} not in {path}.__dict__"] * (name in mentioned)
            elif name in mentioned or is_foreign:
                held.add(f"{path}.{name}", value, None if name in mentioned else held.baked)
    return literals, held


def _globals(candidate: Candidate) -> dict[str, object]:
    """Those that host code reads, and its switches. Triton refuses a change to a kernel's global."""
    outline, names = candidate.outline, vars(candidate.module)
    reached = outline.reach([candidate.entry])
    hosts = [at for name in reached - outline.jits for at in outline.writers[name] if hasattr(at, "body")]
    read = {name for statement in hosts for name in free_names(statement)} & reached
    found = {name: names[name] for name in sorted(read) if name in names}
    loads = (node for statement in hosts for node in ast.walk(statement) if isinstance(node, ast.Attribute | ast.Call))
    for switch in sorted(filter(_SWITCH.fullmatch, {ast.unparse(node) for node in loads})):
        with suppress(Refusal), candidate.running(f"reading {switch}"):
            found[switch] = eval(switch, names)
    return found


def _stored(candidate: Candidate) -> list[object]:
    """It changes when a call leaves something in a global, an attribute, or a table that one of them holds."""
    reached = candidate.outline.reach([candidate.entry])
    values = [value for name, value in vars(candidate.module).items() if name in reached]
    values += [value for _, layer in _layers(candidate) for value in vars(layer).values()]
    values += [held for kind in values if isinstance(kind, type) for held in vars(kind).values()]
    return [(id(value), len(value) if isinstance(value, dict | list | set) else 0) for value in values]


def _layers(candidate: Candidate) -> Iterator[tuple[str, torch.nn.Module]]:
    """By way of `_modules`, since a module's `__getattr__` takes a microsecond."""
    if isinstance(candidate.target, torch.nn.Module):
        given = candidate.outline.parameters(candidate.entry)
        own = next((at.arg for at in given.posonlyargs + given.args), "self")
        for name, layer in candidate.target.named_modules():
            yield own + "".join(f"._modules[{part!r}]" for part in name.split(".") if part), layer


def _attribute_names(candidate: Candidate, layer: Any) -> list[str]:
    own = [kind for kind in type(layer).__mro__ if kind.__module__ == candidate.module.__name__]
    # torch lists those of its layers that matter, and the rest differ between its releases.
    names = (
        [*vars(layer), *(name for kind in own for name in vars(kind))] if own else getattr(layer, "__constants__", ())
    )
    unique = dict.fromkeys(name for name in names if name.isidentifier() and not name.startswith("__"))
    return [
        name
        for name in unique
        if name not in _OF_EVERY_MODULE and not isinstance(getattr(type(layer), name, 0), property)
    ]


def _shared_attributes(
    candidate: Candidate, layers: dict[str, torch.nn.Module], steady: dict[str, str]
) -> dict[str, dict[str, str]]:
    shared: dict[str, dict[str, str]] = {}
    for path, layer in layers.items():
        values = {
            name: steady[f"{path}.{name}"] for name in _attribute_names(candidate, layer) if f"{path}.{name}" in steady
        }
        for kind in (kind for kind in type(layer).__mro__ if kind.__module__ == candidate.module.__name__):
            earlier = shared.setdefault(kind.__name__, values)
            shared[kind.__name__] = {name: text for name, text in earlier.items() if values.get(name) == text}
    return shared
