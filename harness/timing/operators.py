"""Times each of torch's operators that host code calls."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from harness.candidate.watch import Watch, touches_data


class OperatorClock(Watch):
    """Watching slows the host, which adds to an operator's time where the GPU has to wait for it."""

    def __init__(self) -> None:
        super().__init__()
        self._marks: list[tuple[str, torch.cuda.Event, torch.cuda.Event]] = []

    def run(self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not touches_data(name, func):
            return func(*args, **kwargs)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        result = func(*args, **kwargs)
        end.record()
        self._marks.append((name, start, end))
        return result

    def times_us(self) -> tuple[tuple[str, float], ...]:
        """Once the GPU is idle."""
        found: dict[str, float] = defaultdict(float)
        for name, start, end in self._marks:
            found[name] += 1e3 * start.elapsed_time(end)
        return tuple(found.items())
