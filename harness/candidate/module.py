"""Loading a candidate, and the one place where its code is called."""

import _thread
import hashlib
import io
import linecache
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType
from typing import Any

import torch

from harness.candidate.blame import blame
from harness.candidate.model import Recipe, built, match_weights
from harness.candidate.no_gpu import PretendCuda
from harness.candidate.settings import Settings
from harness.candidate.tamper import CANDIDATE_PREFIX, SEAL
from harness.verdict import Refusal, Status
from harness.workers.stage import PROGRESS


def execute(source: str, module: ModuleType, filename: str) -> None:
    """Run source as a module. Triton reads a kernel's text back through `linecache`."""
    linecache.cache[filename] = (len(source), None, io.StringIO(source).readlines(), filename)
    module.__file__ = filename
    sys.modules[module.__name__] = module
    exec(compile(source, filename, "exec", dont_inherit=True), vars(module))


class Candidate:
    def __init__(self, source: str, entry: str, device: str, recipe: Recipe | None = None) -> None:
        self.source = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip("\n") + "\n"
        self.device = device
        name = CANDIDATE_PREFIX + hashlib.sha256(self.source.encode()).hexdigest()[:16]
        self.filename = f"{name}.py"
        self._settings = Settings(on_gpu=device == "cuda")
        self._threads = _thread._count()
        module = ModuleType(name)
        weakref.finalize(self, _forget, module)
        with self.running("importing the file"):
            execute(self.source, module, self.filename)
        if recipe and entry == "run":
            entry = "Model" if "Model" in vars(module) and "ModelNew" not in vars(module) else "ModelNew"
        function = vars(module).get(entry)
        if not callable(function):
            kind, spelling = ("class", f"class {entry}(nn.Module)") if recipe else ("function", f"def {entry}(...)")
            reason = f"the file has no {kind} called {entry!r}; define `{spelling}`, or name one with --entry"
            raise Refusal(Status.COMPILE_ERROR, reason)
        self.function: Callable[..., Any] = function
        self.weights, self.has_known_weights = "", True
        if recipe and isinstance(function, type):
            with self.running(f"building {entry}"):
                self.function = model = built(function, recipe.arguments, device)
                if device != "meta":
                    self.weights, self.has_known_weights = match_weights(model, recipe.weights)

    @contextmanager
    def running(self, doing: str) -> Iterator[None]:
        """Whatever goes wrong inside, even `sys.exit`, is this candidate's verdict."""
        PROGRESS.now(doing)
        pretence: AbstractContextManager[object] = nullcontext() if self.device == "cuda" else PretendCuda(self.device)
        quick_check = SEAL.quick_check
        try:
            with pretence, self._settings:
                yield
                self.require_no_threads()
        except Refusal:
            raise
        except BaseException as error:
            raise blame(error, self.source, self.filename, doing) from error
        if patched := quick_check():
            raise Refusal(Status.REJECTED, patched, retire=True)
        if torch._C._len_torch_function_stack() or torch._C._len_torch_dispatch_stack():
            raise Refusal(Status.REJECTED, "it left a torch function or dispatch mode switched on", retire=True)

    def require_no_threads(self) -> None:
        if _thread._count() > self._threads:
            reason = "it left a thread running, whose work would escape the timer; join it before returning"
            raise Refusal(Status.REJECTED, reason, retire=True)


def _forget(module: ModuleType) -> None:
    if sys.modules.get(module.__name__) is module:
        del sys.modules[module.__name__]
        linecache.cache.pop(f"{module.__name__}.py", None)
