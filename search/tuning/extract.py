"""A file that holds a live function and all that it needs, also where it was defined in a notebook or a function."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from harness import UsageError
from harness.source.outline import Outline, free_names
from search.source.edits import Text


def extract(function: Callable[..., Any]) -> tuple[str, str]:
    """The source, and the function's name in it."""
    if not inspect.isfunction(inner := inspect.unwrap(function)) or inner.__name__ == "<lambda>":
        name = getattr(function, "__name__", type(function).__name__)
        raise UsageError(f"{name} is no function made with `def`; to have plain torch drafted, write it as one")
    file = _File(inner.__module__)
    file.add(inner.__name__, function)
    return "\n".join(sorted(file.imports)) + "\n\n\n" + "\n\n\n".join(file.definitions) + "\n", inner.__name__


def reaches_outside(source: str) -> bool:
    """Whether an extracted file may call code that launches other kernels than its own."""
    nodes = list(ast.walk(ast.parse(source)))
    modules = [at.name for node in nodes if isinstance(node, ast.Import) for at in node.names]
    modules += [node.module or "." for node in nodes if isinstance(node, ast.ImportFrom)]
    known = {"torch", "triton", "numpy", *sys.stdlib_module_names}
    return "torch.ops." in source or any(name.partition(".")[0] not in known for name in modules)


class _File:
    def __init__(self, home: str) -> None:
        self._home = home
        self._seen: dict[str, object] = {}
        self.imports: set[str] = set()
        self.definitions: list[str] = []

    def add(self, name: str, value: Any) -> None:
        if name in self._seen:
            if self._seen[name] is not value and self._seen[name] != value:
                raise UsageError(f"two things that the function needs are called {name}; give tune a file instead")
            return
        self._seen[name] = value
        inner = _unwrapped(value)
        origin = getattr(inner, "__module__", None) if inspect.isroutine(inner) or inspect.isclass(inner) else None
        if isinstance(value, ModuleType):
            self.imports.add(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
        elif origin and (origin == self._home or (inner is not value and not origin.startswith(("triton", "torch")))):
            self._define(name, inner)
        elif origin and getattr(sys.modules.get(origin), inner.__name__, None) is value:
            self.imports.add(f"from {origin} import {inner.__name__}" + f" as {name}" * (name != inner.__name__))
        else:
            self.definitions.append(self._assignment(name, value))

    def _define(self, name: str, definition: Any) -> None:
        try:
            source = textwrap.dedent(inspect.getsource(definition)).rstrip()
        except (OSError, TypeError) as error:
            raise UsageError(f"cannot find the source of {name} ({error}); give tune a file instead") from error
        functions = [definition] if inspect.isfunction(definition) else map(_unwrapped, vars(definition).values())
        visible = dict(vars(sys.modules.get(definition.__module__, sys)))
        for function in filter(inspect.isfunction, functions):
            visible |= function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
        self._add_reads(ast.parse(source), visible)
        self.definitions.append(source + f"\n\n\n{name} = {definition.__name__}" * (name != definition.__name__))

    def _add_reads(self, node: ast.AST, visible: dict[str, Any]) -> None:
        for read in sorted(free_names(node) & visible.keys()):
            self.add(read, visible[read])

    def _assignment(self, name: str, value: object) -> str:
        """As its module wrote it, or else as a literal. A table that calls fill starts empty, as it was written."""
        module = sys.modules.get(self._home)
        if module and not isinstance(value, int | float | str) and vars(module).get(name) is value:
            with suppress(OSError, TypeError):
                text = Text(inspect.getsource(module))
                writers = Outline(ast.parse(text.source)).writers.get(name, [])
                if len(writers) == 1 and isinstance(writers[0], ast.Assign | ast.AnnAssign):
                    self._add_reads(writers[0], vars(module))
                    return text.of(writers[0])
        return f"{name} = {self._literal(name, value)}"

    def _literal(self, name: str, value: Any) -> str:
        kind = f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
        if kind in ("triton.Config", "triton.constexpr", "torch.dtype", "torch.device"):
            self.imports.add(f"import {kind.partition('.')[0]}")
        match kind:
            case "triton.Config" if not value.pre_hook:
                options = {key: item for key, item in value.all_kwargs().items() if key not in value.kwargs}
                return f"triton.Config({value.kwargs!r}, **{options!r})"
            case "triton.constexpr":
                return f"triton.language.constexpr({self._literal(name, value.value)})"
            case "torch.dtype":
                return str(value)
            case "torch.device":
                return f"torch.device({str(value)!r})"
            case "builtins.list":
                return f"[{', '.join(self._literal(name, item) for item in value)}]"
            case "builtins.float":
                return repr(value) if abs(value) < float("inf") else f"float('{value}')"
        with suppress(ValueError, SyntaxError):
            ast.literal_eval(repr(value))
            return repr(value)
        raise UsageError(
            f"the function reads {name}, a {type(value).__name__} that cannot be written as source; make it an argument"
        )


def _unwrapped(value: Any) -> Any:
    """The function under Triton's decorators, and under any that keep `__wrapped__`."""
    while type(value).__module__.startswith("triton.") and hasattr(value, "fn"):
        value = value.fn
    return inspect.unwrap(value) if callable(value) else value
