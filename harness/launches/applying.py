"""`khone.apply`: the winners of a captured program, in this process."""

import json
import os
import sys
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from harness.errors import UsageError
from harness.launches.importing import when_imported
from harness.values.captured import INDEX, MANIFEST, SERVED

if TYPE_CHECKING:
    from harness.launches.server import Server

_PREFIX = "khone_served_"
# A function may define its kernel anew for every launch.
_REMEMBERED_KERNELS = 512


class Applied:
    """The winners stay in use until `undo`, or until the end of a `with` block."""

    def __init__(self, folder: Path) -> None:
        if not (folder / MANIFEST).is_file():
            raise UsageError(f"{folder} holds no captured program; give the folder that `khone capture` wrote")
        if not (index := folder / SERVED / INDEX).exists():
            raise UsageError(f"{folder} has not been tuned; run `khone run {folder}` first")
        try:
            self._entries: list[dict[str, str]] = json.loads(index.read_bytes())
            self._sources = [(index.parent / at["module"]).read_text(encoding="utf-8") for at in self._entries]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"cannot read {index.parent} ({error}); `khone run {folder}` writes it again") from error
        self._modules: dict[int, ModuleType] = {}
        self._server = lru_cache(_REMEMBERED_KERNELS)(self._new_server)
        self._traced: set[Server] = set()
        self._served: Counter[str] = Counter()
        self._undoing, self._is_active, self._lock = ExitStack(), True, threading.Lock()
        when_imported("triton", self._start)
        when_imported("torch._dynamo", self._start_in_traces)

    @property
    def served(self) -> dict[str, int]:
        """How many launches of each kernel the winners have made, outside replayed graphs and compiled code."""
        return dict(self._served)

    def undo(self) -> None:
        self._is_active = False
        self._undoing.close()
        # Code that was compiled with them depends on this list, and so is compiled again.
        for server in self._traced:
            server.variants = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def _start(self) -> None:
        from harness.hooks import launching
        from harness.hooks.repairs import repair_if_interpreting

        if self._is_active:
            repair_if_interpreting()
            self._undoing.callback(launching.intercept(self._on_launch))

    def _start_in_traces(self) -> None:
        from harness.hooks import launching

        if self._is_active:
            self._undoing.callback(launching.intercept_traces(self._home))

    def _on_launch(
        self, launched: Any, grid: Any, args: Sequence[Any], kwargs: Mapping[str, Any], proceed: Callable[[], Any]
    ) -> Any:
        server = self._server(launched)
        return None if server and server.launch(grid, args, kwargs) else proceed()

    def _home(self, launched: Any) -> tuple[str, str] | None:
        """Dynamo reaches the server through a module's global."""
        if not (server := self._server(launched)):
            return None
        if (name := f"_SERVE_{id(server)}") not in globals():
            globals()[name] = lambda grid, args, /, **kwargs: server.launch(grid, args, kwargs)
            self._traced.add(server)
        return __name__, name

    def _loaded(self, entry: int) -> ModuleType:
        with self._lock:
            if entry not in self._modules:
                self._modules[entry] = _module(self._sources[entry])
            return self._modules[entry]

    def _new_server(self, launched: Any) -> "Server | None":
        from harness.launches.calls import Kernel
        from harness.launches.server import Server, objection, step_aside

        try:
            kernel = Kernel(launched)
        except AttributeError:
            return None
        if kernel.jit.fn.__module__.startswith(_PREFIX):
            return None
        own = {at: entry for at, entry in enumerate(self._entries) if entry["kernel"] == kernel.name}
        objections = {at: objection(entry, kernel) for at, entry in own.items()}
        if not (modules := [self._loaded(at) for at in own if not objections[at]]):
            file = os.path.basename(kernel.jit.fn.__code__.co_filename)
            # Another file's kernel of the same name is none of ours.
            for at in [at for at, entry in own.items() if entry["file"] == file][:1]:
                step_aside(kernel, objections[at])
            return None
        self._served.setdefault(kernel.name, 0)
        return Server(kernel, modules, self._served)


def apply(folder: str | os.PathLike[str]) -> Applied:
    """Serve this process's Triton launches with the winners that `khone run` found for a captured program.

    A launch that no winner was tested on goes to the package's own kernel. No installed file changes.
    """
    return Applied(Path(folder))


def _module(source: str) -> ModuleType:
    from harness.candidate.module import execute

    module = ModuleType(_PREFIX + uuid.uuid4().hex[:12])
    execute(source, module, f"{module.__name__}.py")
    return sys.modules[module.__name__]
