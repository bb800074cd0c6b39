"""Which candidates have been tried, or are being tried, on each shape."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from harness.verdict import Shape, Status
from search.record.trial import Trial

Key = tuple[Shape, str, str]
"""A shape, the kind of hash, and the hash."""


class Seen:
    def __init__(self) -> None:
        self._originals: dict[Key, int] = {}
        self._in_flight: dict[Key, asyncio.Event] = {}

    def observe(self, trial: Trial) -> None:
        original = trial.trial if trial.duplicate_of is None else trial.duplicate_of
        self._originals.setdefault((trial.shape, "khash", trial.khash), original)
        # A binary hash covers the timed shape alone. A twin may lack the fault that the full gate found elsewhere.
        failed_elsewhere = trial.status is Status.REJECTED or (trial.status is not Status.OK and trial.gate_s > 0)
        if trial.binary_hash and not failed_elsewhere:
            self._originals.setdefault((trial.shape, "binary", trial.binary_hash), original)

    async def original(self, key: Key) -> int | None:
        """The trial that this one would repeat. If that is still in flight, wait for its number."""
        while key in self._in_flight:
            await self._in_flight[key].wait()
        return self._originals.get(key)

    @contextmanager
    def claim(self, key: Key) -> Iterator[None]:
        self._in_flight[key] = asyncio.Event()
        try:
            yield
        finally:
            self._in_flight.pop(key).set()
