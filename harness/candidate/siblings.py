"""The files that a task or a kernel file may import beside itself, such as a benchmark's `utils.py`."""

import io
import linecache
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from harness.candidate.tamper import CANDIDATE_PREFIX


class _Siblings(MetaPathFinder, Loader):
    def __init__(self) -> None:
        self._sources: dict[str, str] = {}

    def provide(self, sources: Sequence[tuple[str, str]]) -> None:
        """Whoever imports one next gets a new copy, so a kernel file cannot change the one that judges it."""
        for name in [
            name for name, at in sys.modules.items() if self._sources and getattr(at, "__loader__", 0) is self
        ]:
            del sys.modules[name]
        self._sources = dict(sources)
        if sources and self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_package = any(other.startswith(f"{name}.") for other in self._sources)
        return ModuleSpec(name, self, is_package=is_package) if is_package or name in self._sources else None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        source = self._sources.get(name) or self._sources.get(f"{name}.__init__", "")
        module.__file__ = filename = f"{CANDIDATE_PREFIX}beside_{name}.py"
        linecache.cache[filename] = (len(source), None, io.StringIO(source).readlines(), filename)
        exec(compile(source, filename, "exec", dont_inherit=True), vars(module))


SIBLINGS = _Siblings()
