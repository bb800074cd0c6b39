"""Imports khone's packages, also where the user has a module of the same name, such as a `search.py`.

The user's module keeps its name. khone's modules get an `__import__` of their own, which looks beside this package.
"""

import builtins
import importlib
import sys
import threading
from collections.abc import Mapping, Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType

_ROOT = Path(__file__).resolve().parent.parent
_PACKAGES = ("search", "harness", "taxonomy")
_hidden: dict[str, ModuleType] = {}
"""The packages whose names are the user's. Their submodules are in `sys.modules` as usual."""
_reserved: set[str] = set()
_lock = threading.RLock()


def load(name: str) -> ModuleType:
    if not (_hidden or any(map(_is_shadowed, _PACKAGES))):
        return importlib.import_module(name)
    return _load(name)


def load_privately(name: str) -> ModuleType:
    """For the start of a user's program, which may yet import a module of its own by any of these names."""
    _reserved.update(_PACKAGES)
    return _load(name)


def _is_shadowed(package: str) -> bool:
    if package in _reserved:
        return True
    loaded, spec = sys.modules.get(package), None if package in sys.modules else find_spec(package)
    origin = getattr(loaded, "__file__", None) or (spec and spec.origin)
    return not origin or Path(origin).resolve() != _ROOT / package / "__init__.py"


def _load(name: str) -> ModuleType:
    parent, _, own = name.rpartition(".")
    with _lock:
        # Loading the parent may load this one too.
        folders = _load(parent).__path__ if parent else [str(_ROOT)]
        modules = _hidden if name in _hidden or (not parent and _is_shadowed(name)) else sys.modules
        if name in modules:
            return modules[name]
        if not ((spec := PathFinder.find_spec(name, folders)) and spec.loader):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        modules[name] = module = module_from_spec(spec)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del modules[name]
            raise
        if parent:
            setattr(_load(parent), own, module)
        return module


def _import(
    name: str,
    globals: Mapping[str, object] | None = None,
    locals: Mapping[str, object] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    package = name.partition(".")[0]
    if level or package not in _PACKAGES:
        return builtins.__import__(name, globals, locals, fromlist or (), level)
    module = _load(name)
    for missing in (item for item in fromlist or () if not hasattr(module, item)):
        _load(f"{name}.{missing}")
    return module if fromlist else _load(package)
