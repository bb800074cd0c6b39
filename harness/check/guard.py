"""Watches one call: it fences and poisons what the call allocates, and sees work that is left on another stream."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from harness.candidate.module import Candidate
from harness.candidate.ranks import RANKS
from harness.candidate.settings import CUDNN_OPERATORS, current_stream, exact_cudnn
from harness.candidate.watch import INITIALISED, UNINITIALISED, Watch
from harness.check.memory import Fence, Inputs, first_breach, out_of_bounds, poison, raw
from harness.hooks.internals import TAP
from harness.values.verdict import Refusal, Status

# About 20 ms: far longer than the host needs to return and look.
_DELAY_CLOCKS = 40_000_000
_FREE_FIRST_BYTES = 1 << 30
_FENCE_BYTES, _INSPECT_BYTES = 1 << 17, 1 << 24


class Guard(Watch):
    def __init__(self, device: str, zeros: bool = False, zero_integers: bool = False, exact: bool = True) -> None:
        """`exact` turns cuDNN's TF32 off, whose error would hide a kernel's."""
        super().__init__()
        self._device, self._is_exact = device, exact
        # Poison would make a bad index for host code that reads a skipped kernel's result.
        self._zeros, self._zero_integers = zeros, zero_integers
        self._fences: list[tuple[StorageWeakRef, Fence]] = []
        self._breach, self._unseen_bytes = ("", ""), 0
        self._main = current_stream() if device == "cuda" else None
        self._sides: dict[int, torch.cuda.Stream] = {}
        self._escaped = False

    def call(
        self, candidate: Candidate, arguments: Inputs, doing: str, through: Callable[..., Any] | None = None
    ) -> Any:
        """`through` is called in place of the candidate's function."""
        with RANKS.in_step(), candidate.running(doing):
            TAP.on_launch = self._launching
            try:
                with self:
                    returned = (through or candidate.function)(*arguments)
                candidate.require_no_threads()
            finally:
                TAP.on_launch = None
            if self._main:
                self._main.synchronize()
                self._escaped = not all(stream.query() for stream in self._sides.values())
                torch.cuda.synchronize()
        return returned

    def verify(self, where: str) -> None:
        if self._escaped:
            reason = "work on a side stream was still running when the call's own stream had finished"
            raise Refusal(Status.REJECTED, f"{where}: {reason}; join it with `wait_stream` before returning")
        self._inspect(everything=True)
        if self._breach[0]:
            raise out_of_bounds(where, *self._breach)

    def run(self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        allocates = name in UNINITIALISED or name in INITIALISED
        if self._main and name not in UNINITIALISED and not getattr(func, "is_view", False):
            self._delay(current_stream().cuda_stream)
        with exact_cudnn() if self._is_exact and CUDNN_OPERATORS.search(name) else nullcontext():
            result = func(*args, **kwargs)
        plain = allocates and type(result) is torch.Tensor and result.layout is torch.strided and "out" not in kwargs
        if not (plain and result.numel() and result.device.type == self._device):
            return result
        size, device = result.untyped_storage().nbytes(), result.device
        # Looking at every fence for each small tensor would take a long recurrence quadratic time.
        self._unseen_bytes += size + _FENCE_BYTES
        if self._unseen_bytes > _INSPECT_BYTES:
            self._inspect(everything=False)
        if name in UNINITIALISED and size > _FREE_FIRST_BYTES:
            result = torch.empty_strided(result.shape, result.stride(), dtype=result.dtype, device="meta")
        fence = Fence(size, device, is_input=False)
        fenced = fence.holding(result)
        if name in INITIALISED:
            fenced.copy_(result)
        elif self._zeros or (self._zero_integers and not result.is_floating_point()):
            raw(fenced).zero_()
        elif result.is_floating_point():
            poison(fenced)
        self._fences.append((StorageWeakRef(fenced.untyped_storage()), fence))
        return fenced

    def _inspect(self, everything: bool) -> None:
        """Check the bands of buffers that were freed, and let them go: an autotuner allocates thousands."""
        kept, done = [], []
        for reference, fence in self._fences:
            if everything or reference.expired():
                done.append(fence)
            else:
                kept.append((reference, fence))
        if breached := first_breach(done):
            self._breach = (breached.breach(), f"a tensor of {breached.size:,} bytes that it allocated")
        self._fences, self._unseen_bytes = kept, 0

    def _launching(self, kernel: str, stream: int) -> None:
        self.launches.append(kernel)
        self._delay(stream)

    def _delay(self, handle: int) -> None:
        """Hold up a side stream, so that it finishes before the main one only if the main one waits for it."""
        if self._main and handle != self._main.cuda_stream and len(self.launches) < 20:
            stream = self._sides.setdefault(handle, torch.cuda.ExternalStream(handle))
            with torch.cuda.stream(stream):
                torch.cuda._sleep(_DELAY_CLOCKS)
