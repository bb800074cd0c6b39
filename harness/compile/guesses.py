"""A compile worker's tensors hold no data, so it guesses the floats that host code reads from them."""

import signal
import traceback
from types import FrameType
from typing import Self

from harness.candidate.no_gpu import NeedsGpu

_MOST_GUESSES = 32
_TICK_S, _MOST_TICKS = 0.05, 30
# These may honestly take long, and an exception would leave them half done for the next build.
_UNCOUNTED = ("triton.compiler", "importlib")


class Guesses:
    """Stops host code that runs on and on after a guess, since the true value might have ended its loop."""

    def __init__(self) -> None:
        self.count = self._ticks = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def next(self) -> float:
        """Any value will do for the compiler: Triton does not specialise on floats."""
        if self.count == _MOST_GUESSES:
            raise NeedsGpu("its host code waits for a value to change")
        if not self.count:
            signal.signal(signal.SIGVTALRM, self._tick)
            signal.setitimer(signal.ITIMER_VIRTUAL, _TICK_S, _TICK_S)
        self.count += 1
        return 1.0

    def _tick(self, _: int, frame: FrameType | None) -> None:
        if not any(at.f_globals.get("__name__", "").startswith(_UNCOUNTED) for at, _ in traceback.walk_stack(frame)):
            self._ticks += 1
            if self._ticks > _MOST_TICKS:
                raise NeedsGpu("its host code loops on a value that it read")
