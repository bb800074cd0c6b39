"""Python runs this first when its folder is on PYTHONPATH. That Python need not have khone installed."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType


def _run(spec: ModuleSpec | None) -> ModuleType:
    assert spec and spec.loader
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


_HERE = Path(__file__).resolve().parent
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != str(_HERE)]
# The one that this file hides, if there is one.
if _hidden := PathFinder.find_spec("sitecustomize"):
    _run(_hidden)
if sys.version_info >= (3, 11):  # noqa: UP036 - the program may start any Python
    _loading = _run(spec_from_file_location("khone_loading", _HERE.parents[2] / "khone" / "loading.py"))
    _loading.load_privately("harness.launches.boot").start()
