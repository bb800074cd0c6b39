"""A live kernel's source, the helpers and constants that it reaches, and a digest of them all."""

import ast
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import triton.language as tl

_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "noinline", "debug")
_LANGUAGE = [
    f"triton{part}"
    for part in (".language", ".language.math", ".language.extra.libdevice", ".language.extra.cuda.libdevice", "")
]


@dataclass(frozen=True)
class Reference:
    node: ast.Name | ast.Attribute
    value: Any


def is_jit(value: object) -> bool:
    """Whether Triton compiles or evaluates it from its source."""
    is_tritons = any(kind.__module__.startswith("triton.") for kind in type(value).__mro__)
    return is_tritons and isinstance(getattr(value, "fn", None), FunctionType)


def library_name(value: Any) -> str | None:
    """The full name of a function or a class that comes with Triton or Python."""
    if not callable(value):
        return None
    inner = value.fn if is_jit(value) else value
    name, home = getattr(inner, "__name__", ""), getattr(inner, "__module__", None) or ""
    for module in (*_LANGUAGE, *[home] * _is_library(home)):
        names = vars(sys.modules.get(module, sys))
        own = name if names.get(name) is value else next((key for key, at in names.items() if at is value), None)
        if own:
            return f"{module}.{own}"
    return f"{home}.{name}" if _is_library(home) and hasattr(sys.modules[home], name) else None


def source_of(jit: Any) -> str:
    """From its `def` on."""
    text: str = getattr(jit, "src", None) or textwrap.dedent(inspect.getsource(jit.fn))
    return "".join(text.splitlines(keepends=True)[ast.parse(text).body[0].lineno - 1 :])


def options_of(jit: Any) -> dict[str, Any]:
    """Those of its `triton.jit` that bear on the compiled code."""
    given = getattr(jit, "kwargs", None) or vars(jit)
    found = {name: given[name] for name in _OPTIONS if given.get(name)}
    return {name: value if isinstance(value, bool) else list(value) for name, value in found.items()}


def references(jit: Any) -> Iterator[Reference]:
    """What it reads from outside. A path through the user's modules and classes is followed to its end."""
    function = jit.fn
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    visible = function.__globals__ | {name: cell.cell_contents for name, cell in cells}
    tree = ast.parse(source_of(jit))
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    # A default and an annotation are read outside, whatever the parameters are called.
    outside = set(ast.walk(tree.body[0].args))  # type: ignore[attr-defined]
    for name in (node for node in ast.walk(tree) if isinstance(node, ast.Name)):
        if name.id in visible and (name in outside or name.id not in code.co_varnames + code.co_cellvars):
            node: ast.Name | ast.Attribute = name
            value = visible[name.id]
            while _is_users_holder(value) and isinstance(above := parents[node], ast.Attribute):
                if not hasattr(value, above.attr):
                    break
                node, value = above, getattr(value, above.attr)
            yield Reference(node, value)


def fingerprint(jit: Any) -> str:
    """Equal for kernels that differ only in their comments, their layout and their place."""
    parts, pending = [], [jit]
    for function in pending:
        parts += [ast.unparse(ast.parse(source_of(function))), repr(options_of(function))]
        for reference in references(function):
            value = reference.value.value if isinstance(reference.value, tl.constexpr) else reference.value
            if isinstance(value, ModuleType):
                parts.append(value.__name__)
            elif name := library_name(value):
                parts.append(name)
            elif is_jit(value):
                pending += [value] * (not any(value is known for known in pending))
                parts.append(str(next(number for number, known in enumerate(pending) if known is value)))
            else:
                parts.append(repr(value))
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _is_library(module: str) -> bool:
    return module in sys.modules and module.partition(".")[0] in ("triton", *sys.stdlib_module_names)


def _is_users_holder(value: object) -> bool:
    if isinstance(value, ModuleType):
        return not _is_library(value.__name__)
    return isinstance(value, Enum | SimpleNamespace) or (isinstance(value, type) and not library_name(value))
