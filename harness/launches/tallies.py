"""Counts a process's launches and their time on the GPU, without ever waiting for it until the end."""

import json
import os
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton

from harness.values.captured import Tally

_SAVE_EVERY_S = 1.0


class Tallies:
    def __init__(self, path: Path) -> None:
        self._path, self._saved = path, 0.0
        self._tallies: dict[str, Tally] = {}
        self._pending: deque[tuple[Tally, Any, Any]] = deque()
        self._last: list[Any] = []

    def timing(self, launch: Callable[[], Any]) -> Any:
        """Make a launch. Compiling is not timed, and of an autotuner's launches only the last."""
        self._last = []
        if triton.knobs.runtime.interpret:
            began = time.perf_counter()
            result = launch()
            self._last = [began, time.perf_counter()]
            return result
        if is_in_graph():
            return launch()
        chains = triton.knobs.runtime.launch_enter_hook, triton.knobs.runtime.launch_exit_hook
        for chain in chains:
            chain.add(self._mark)
        try:
            return launch()
        finally:
            for chain in chains:
                chain.remove(self._mark)

    def count(self, key: str, name: str, file: str, obstacle: str = "") -> None:
        """The launch that was made last."""
        is_new = key not in self._tallies
        blank = Tally(name=name, file=file, obstacle=obstacle, launches=0, timed=0, seconds=0.0)
        tally = self._tallies.setdefault(key, blank)
        tally["launches"] += 1
        if len(self._last) == 2:
            self._pending.append((tally, self._last[0], self._last[1]))
        # A process may be killed at any time.
        if (is_new or time.monotonic() > self._saved + _SAVE_EVERY_S) and not is_in_graph():
            self.save(wait=False)

    def save(self, wait: bool) -> None:
        while self._pending:
            tally, start, end = self._pending[0]
            if isinstance(end, float):
                seconds = end - start
            elif wait or end.query():
                end.synchronize()
                seconds = 1e-3 * start.elapsed_time(end)
            else:
                break
            tally["timed"], tally["seconds"] = tally["timed"] + 1, tally["seconds"] + seconds
            self._pending.popleft()
        (partial := self._path.with_suffix(".part")).write_text(json.dumps(self._tallies))
        os.replace(partial, self._path)
        self._saved = time.monotonic()

    def _mark(self, _: object) -> None:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        self._last = [*self._last[-1:], event]


def is_in_graph() -> bool:
    """While a CUDA graph is being captured, nothing runs and nothing may be read."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
