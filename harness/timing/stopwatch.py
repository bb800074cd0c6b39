"""One timed call: CUDA events, a cold L2, and no way for work to slip out of the interval."""

import statistics
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import torch

from harness.candidate.ranks import RANKS
from harness.hooks.internals import TAP
from harness.timing.replay import Recorder
from harness.values.card import Card

T = TypeVar("T")

_HEAD_STARTS_S = (100e-6, 300e-6, 600e-6)
_CALIBRATIONS = 5


class Stopwatch:
    def __init__(self, card: Card) -> None:
        self.card, self._clock_hz, self.recorder = card, card.clock_hz, Recorder(card)
        # The size that `triton.testing.do_bench` writes, so that the two agree.
        self._flush = torch.empty(max(256 << 20, 2 * card.l2_bytes) // 4, dtype=torch.int32, device="cuda")
        self._stream = torch.cuda.current_stream()
        self._start, self._end, self._idle = (torch.cuda.Event(enable_timing=True) for _ in range(3))
        self._patience = 0
        self.launches: list[str] = []
        self._grids: list[tuple[int, ...]] = []
        self.overrun_us = 0.0
        """From the end of the last timed call until the whole GPU was seen to be idle."""
        self.usual_overrun_us = self.honest_overrun_us(0)

    def time(self, prepare: Callable[[], T], call: Callable[[T], Any]) -> tuple[T, Any, float]:
        """What `prepare` and `call` returned, and the microseconds that the call's work took on the slowest GPU."""
        # The methods of the C type cannot be patched.
        events, stream, start, end = torch._C._CudaEventBase, self._stream, self._start, self._end
        record, elapsed_ms, sides = events.record, events.elapsed_time, set()
        self.launches, self._grids = [], []

        def launching(kernel: str, handle: int) -> None:
            self.launches.append(kernel)
            sides.add(handle)

        # The GPU idles so that the host has queued the call before the clock starts. The data arrives only after
        # that, so work that jumps the queue on another stream finds the old data.
        torch.cuda._sleep(int(_HEAD_STARTS_S[self._patience] * self._clock_hz))
        prepared = prepare()
        self._flush.zero_()
        RANKS.align_streams()
        record(start, stream)
        TAP.on_launch, TAP.on_grid = launching, self._grids.append
        try:
            returned = call(prepared)
        finally:
            TAP.on_launch = TAP.on_grid = None
        for handle in sides - {stream.cuda_stream}:
            stream.wait_stream(torch.cuda.ExternalStream(handle))
        record(end, stream)
        was_late = events.query(start)
        self._patience = min(self._patience + 1, len(_HEAD_STARTS_S) - 1) if was_late else self._patience
        torch._C._cuda_synchronize()
        record(self._idle, stream)
        events.synchronize(self._idle)
        self.overrun_us = RANKS.max(1e3 * elapsed_ms(end, self._idle))
        return prepared, returned, RANKS.max(1e3 * elapsed_ms(start, end))

    @property
    def launches_with_grids(self) -> list[object]:
        return [*self.launches, *self._grids]

    @cached_property
    def copied_bytes_per_s(self) -> float:
        """Each card sustains its own share of what its pins could carry: 0.88 for an H100, and 0.86 for an H200."""
        source, patience = torch.empty_like(self._flush).random_(), self._patience
        copy = torch.empty_like(source).copy_
        readings = [self.time(lambda: source, copy)[2] for _ in range(_CALIBRATIONS)]
        self._patience = patience
        return 2e6 * source.nbytes / statistics.median(readings)

    def honest_overrun_us(self, busy_us: float, calls: int = _CALIBRATIONS) -> float:
        """What the host alone adds just now, after a call that keeps its own stream busy for so long."""
        patience, readings = self._patience, []
        for _ in range(calls):
            self.time(lambda: None, lambda _: torch.cuda._sleep(int(1e-6 * busy_us * self._clock_hz)))
            readings.append(self.overrun_us)
        self._patience = patience
        return min(readings)
