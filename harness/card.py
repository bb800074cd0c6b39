"""The facts about a GPU that compiling, estimating and the physical limit need."""

import math
from dataclasses import dataclass

from harness.errors import UsageError

_REGISTERS_PER_SM = 65_536
_PROGRAMS_PER_SM = 32


@dataclass(frozen=True)
class Card:
    name: str
    capability: int
    sms: int
    shared_bytes: int
    """The most that one program may use."""
    threads_per_sm: int
    l2_bytes: int
    memory_bytes: int
    bytes_per_s: float
    clock_hz: float

    @property
    def target(self) -> str:
        return f"sm_{self.capability}"

    @property
    def flops_per_s(self) -> float:
        """The dense 16-bit tensor-core rate. An unlisted architecture gets the highest, so none is underrated."""
        per_clock = {80: 2048, 86: 1024, 89: 1024, 90: 4096, 120: 1024}.get(self.capability, 8192)
        return per_clock * self.sms * self.clock_hz

    def resident_programs(self, num_warps: int, registers: int, shared_bytes: int) -> int:
        """How many such programs fit on one SM at a time."""
        threads = 32 * num_warps
        # Registers are handed out eight a thread.
        by_registers = _REGISTERS_PER_SM // (threads * 8 * math.ceil(max(registers, 16) / 8))
        by_memory = self.shared_bytes // max(shared_bytes, 1)
        return max(1, min(_PROGRAMS_PER_SM, self.threads_per_sm // threads, by_registers, by_memory))


# A typical card for each architecture, from the data sheets.
TYPICAL = [
    Card("A100", 80, 108, 166_912, 2048, 40 << 20, 80 << 30, 2039e9, 1.41e9),
    Card("A10", 86, 72, 101_376, 1536, 6 << 20, 24 << 30, 600e9, 1.695e9),
    Card("L40S", 89, 142, 101_376, 1536, 96 << 20, 48 << 30, 864e9, 2.52e9),
    Card("H100", 90, 132, 232_448, 2048, 50 << 20, 80 << 30, 3352e9, 1.98e9),
    Card("B200", 100, 148, 232_448, 2048, 126 << 20, 180 << 30, 7700e9, 1.965e9),
    Card("RTX 5090", 120, 170, 101_376, 1536, 96 << 20, 32 << 30, 1792e9, 2.41e9),
]


def typical_card(target: str) -> Card:
    for card in TYPICAL:
        if card.target == target:
            return card
    raise UsageError(f"unknown target {target!r}; choose one of {', '.join(card.target for card in TYPICAL)}")
