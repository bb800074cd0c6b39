"""Records a process's Triton launches while they happen. Whatever goes wrong in here, the launch is still made."""

import json
import os
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any
from unittest import mock

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError

from harness.candidate.watch import unwatched
from harness.hooks.launching import intercept
from harness.launches import hosts
from harness.launches.calls import Kernel
from harness.launches.extraction import Extract, Obstacle
from harness.launches.family import Call, Family
from harness.launches.samples import Launch, file_of
from harness.launches.snapshots import Snapshots
from harness.launches.tallies import Tallies, is_in_graph
from harness.values.captured import DATA, RECORDS, Recorded

_MOST_FAMILIES = 64
_MISFITS = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
"""What an autotuner skips a config for."""


class Recorder:
    def __init__(self, folder: Path, budget: int) -> None:
        self._folder = folder
        self._snapshots = Snapshots(folder / DATA, folder / RECORDS / "spent", budget)
        self._kernels, self._pid = cache(Kernel), 0
        self._misfits: set[tuple[object, int]] = set()
        self._undo = intercept(self._on_launch)

    def close(self) -> None:
        self._undo()
        self._finish()

    def _begin(self) -> None:
        """In a forked child too, which must not repeat its parent's records."""
        self._pid, self._lock, self._stem = os.getpid(), threading.RLock(), uuid.uuid4().hex[:12]
        self._families: dict[Kernel, dict[object, Family]] = defaultdict(dict)
        self._tallies, self._count = Tallies(self._folder / RECORDS / f"{self._stem}.json"), 0
        # Unlike `atexit`, this also runs at the end of one of multiprocessing's children.
        Finalize(None, self._finish, exitpriority=0)

    def _finish(self) -> None:
        if self._pid == os.getpid():
            with suppress(Exception):
                self._tallies.save(wait=True)

    def _on_launch(
        self, launched: Any, grid: Any, args: Sequence[Any], kwargs: Mapping[str, Any], proceed: Callable[[], Any]
    ) -> Any:
        if self._pid != os.getpid():
            self._begin()
        try:
            kernel = self._kernels(launched)
        except AttributeError:
            name = type(launched).__name__
            result = self._tallies.timing(proceed)
            self._tallies.count(name, name, "", "this decorator does not keep its kernel as `fn`")
            return result
        with self._lock:
            return self._record(Launch(launched, kernel, grid, args, kwargs, hosts.caller()), proceed)

    def _record(self, launch: Launch, proceed: Callable[[], Any]) -> Any:
        family, data, obstacle, waits = Family(), None, "", True
        try:
            with unwatched():
                launch.require_takeable()
                family, call = self._family(launch)
                waits = not launch.configs
                if family.wants(call) and not is_in_graph():
                    # Where the host depends on the config, only the autotuner's own choice is a fair seed.
                    waits = waits or not set(launch.pinned(launch.configs[0])).isdisjoint(launch.tuned)
                    data = self._data(launch, is_first=not family.kept)
        except Exception as error:
            obstacle = _reason(error)
        result = self._tallies.timing(proceed) if waits else self._hastened(launch, proceed)
        try:
            if data:
                family.kept[self._save(launch, data)] = call
        except Exception as error:
            obstacle = _reason(error)
        kernel = launch.kernel
        with suppress(OSError):
            if family.kept:
                self._tallies.count(family.nearest(call), kernel.name, file_of(kernel))
            else:
                obstacle = obstacle or "it was launched only inside a CUDA graph"
                self._tallies.count(
                    f"{file_of(kernel)} {kernel.name} {obstacle}", kernel.name, file_of(kernel), obstacle
                )
        return result

    def _family(self, launch: Launch) -> tuple[Family, Call]:
        kernel, families = launch.kernel, self._families[launch.kernel]
        form, operands = kernel.split(kernel.resolved(launch.args, launch.kwargs, None), kernel.constexprs)
        sizes = () if callable(launch.grid) else tuple(map(int, launch.grid))
        if 0 in sizes:
            raise Obstacle("its grid is empty")
        call = Call.of(operands, sizes)
        constants = [(name, type(at), at if _is_hashable(at) else repr(at)) for name, at in sorted(form.items())]
        if (key := (*constants, call.kind, getattr(launch.grid, "__code__", None))) not in families:
            # Before any data is saved, and before an argument that is new in each call makes a family of each.
            extract, meta = Extract(kernel.jit), kernel.resolved(launch.args, launch.kwargs, None)
            for name in meta:
                extract.argument(meta[name], form[name], name, [])
            if len(families) >= _MOST_FAMILIES:
                raise Obstacle(f"it is launched with over {_MOST_FAMILIES} sets of constants, and these came later")
        return families.setdefault(key, Family()), call

    def _data(self, launch: Launch, is_first: bool) -> Recorded:
        meta = launch.meta(next(iter(launch.configs), None))
        return self._snapshots.take(launch.kernel.split(meta, launch.static)[1], is_first)

    def _hastened(self, launch: Launch, proceed: Callable[[], Any]) -> Any:
        """With the first config that fits. An autotuner that has only one does not benchmark."""
        for config in sorted(launch.configs, key=lambda at: (launch.kernel, id(at)) in self._misfits):
            try:
                with mock.patch.object(launch.kernel.tuners[0], "configs", [config]):
                    return self._tallies.timing(proceed)
            except _MISFITS:
                self._misfits.add((launch.kernel, id(config)))
        return self._tallies.timing(proceed)

    def _save(self, launch: Launch, data: Recorded) -> str:
        self._count += 1
        config = next((tuner.best_config for tuner in launch.kernel.tuners), None)
        with unwatched():
            sample = launch.sample(f"{self._stem}-{self._count}", config, data)
        with open(self._folder / RECORDS / f"{self._stem}.jsonl", "a", encoding="utf-8") as file:
            file.write(json.dumps(sample) + "\n")
        return sample["id"]


def _is_hashable(value: object) -> bool:
    return type(value) in (int, bool, float, str, type(None), type(...))


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, Obstacle) else f"it could not be read ({type(error).__name__}: {error})"
