"""A static guess at a launch's time. It ranks candidates where nothing can be timed, and never scores one."""

import math
import re

from harness.card import Card
from harness.compile.cubin import Cubin
from harness.triton_internals import Compiled

_LAUNCH_S = 2e-6
_MEMORY_LATENCY_S = 0.6e-6
# The hardware starts about one program a clock, however many SMs are free.
_CLOCKS_PER_PROGRAM = 1.2
_SCHEDULERS_PER_SM = 4
_ACCESS = re.compile(r"\b(?:ld|st)\.global\S*?(?:\.v(\d))?\.[bfsu](\d+)\s")
_MATRIX = re.compile(r"\.m(\d+)n(\d+)k(\d+)")


def resident_programs(launch: Compiled, cubin: Cubin, card: Card) -> int:
    return card.resident_programs(launch.num_warps, cubin.registers, launch.shared_bytes)


def estimate_us(launch: Compiled, cubin: Cubin, card: Card, work: float, metric: str) -> float:
    """The longest of four limits (the roofline, latency, instruction issue, program starts), softly combined."""
    programs, threads = max(1, math.prod(launch.grid)), 32 * launch.num_warps
    waves = math.ceil(programs / (card.sms * resident_programs(launch, cubin, card)))
    per_pass: float
    if metric == "GB/s":
        roofline = work / card.bytes_per_s
        per_pass = threads * sum(int(lanes or 1) * int(bits) // 8 for lanes, bits in _ACCESS.findall(launch.ptx))
    else:
        roofline = work / card.flops_per_s
        issuers = launch.num_warps / (4 if "wgmma" in launch.ptx else 1)
        per_pass = issuers * sum(2 * int(m) * int(n) * int(k) for m, n, k in _MATRIX.findall(launch.ptx))
    # How many times a program must go through its code to do its share of the work.
    passes = max(1.0, work / programs / per_pass) if per_pass else 1.0
    latency = waves * (1 + passes) * _MEMORY_LATENCY_S
    issue = programs * launch.num_warps * cubin.instructions * passes / (card.sms * _SCHEDULERS_PER_SM * card.clock_hz)
    starts = programs * _CLOCKS_PER_PROGRAM / card.clock_hz
    spilled = programs * threads * cubin.spills * 4 * passes / card.bytes_per_s
    return 1e6 * (_LAUNCH_S + spilled + float(sum(limit**3 for limit in (roofline, latency, issue, starts)) ** (1 / 3)))
