"""A static guess at a launch's time. It ranks candidates where nothing can be timed, and never scores one."""

import math
import re
from typing import Any

from harness.candidate.watch import tensors_in
from harness.compile.cubin import Cubin
from harness.hooks.internals import Compiled
from harness.values.card import Card

_LAUNCH_S = 2e-6
_MEMORY_LATENCY_S = 0.6e-6
# A pipelined loop waits for memory about once in so many passes.
_PIPELINE_DEPTH = 3
# The hardware starts about one program a clock, however many SMs are free.
_CLOCKS_PER_PROGRAM = 1.2
_SCHEDULERS_PER_SM = 4
# Tiles are read from Triton's IR. In the PTX, threads that outnumber a tile's elements repeat each other's work.
_ACCESS = re.compile(r"tt\.(?:descriptor_)?(?:load|store) .*?<((?:\d+x)*)(?:!tt\.ptr<)?[a-z]+(\d+)")
_PRODUCT = re.compile(r"(?:tt\.|warp_group_)dot .* : [\w!.]+<((?:\d+x)+)[^*]*\* [\w!.]+<(?:\d+x)*(\d+)x")
_MULTIPLIES = re.compile(r"mm\.default|convolution")
_LABEL = re.compile(r"(?m)^(\$L__BB\w+):")
_BRANCH = re.compile(r"bra(?:\.uni)?\s+(\$L__BB\w+)")


def resident_programs(launch: Compiled, cubin: Cubin, card: Card) -> int:
    return card.resident_programs(launch.num_warps, cubin.registers, launch.shared_bytes, launch.tensor_columns)


def estimate_us(launch: Compiled, cubin: Cubin, card: Card, work: float, metric: str) -> float:
    """The longest of four limits (the roofline, latency, instruction issue, program starts), softly combined."""
    programs, threads = max(1, math.prod(launch.grid)), 32 * launch.num_warps
    waves = math.ceil(programs / (card.sms * resident_programs(launch, cubin, card)))
    if metric == "GB/s":
        roofline = work / card.bytes_per_s
        per_pass = sum(_elements(tile) * int(bits) / 8 for tile, bits in _ACCESS.findall(launch.ttir))
    else:
        roofline = work / card.flops_per_s
        per_pass = sum(2.0 * _elements(tile) * int(columns) for tile, columns in _PRODUCT.findall(launch.ttir))
    # How many times a program must go round its loops to do its share of the work.
    passes = max(1.0, work / programs / per_pass) if per_pass else 1.0
    waits = passes / _PIPELINE_DEPTH if "cp.async" in launch.ptx else passes
    latency = waves * (1 + waits) * _MEMORY_LATENCY_S
    executed = cubin.instructions * (1 + _share_in_loops(launch.ptx) * (passes - 1))
    issue = programs * launch.num_warps * executed / (card.sms * _SCHEDULERS_PER_SM * card.clock_hz)
    starts = programs * _CLOCKS_PER_PROGRAM / card.clock_hz
    spilled = programs * threads * cubin.spills * 4 * passes / card.bytes_per_s
    return 1e6 * (_LAUNCH_S + spilled + float(sum(limit**3 for limit in (roofline, latency, issue, starts)) ** (1 / 3)))


def operator_us(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any, card: Card) -> float:
    """For one of torch's operators: a launch, and the roofline."""
    moved = sum(tensor.nbytes for tensor in tensors_in((args, result)))
    flops = 0
    if _MULTIPLIES.search(str(func)):
        from torch.utils.flop_counter import flop_registry  # Slow to import.

        flops = count(*args, **kwargs, out_val=result) if (count := flop_registry.get(func.overloadpacket)) else 0
    return 1e6 * (_LAUNCH_S + max(moved / card.bytes_per_s, flops / card.flops_per_s))


def _elements(tile: str) -> int:
    """Of a tile written as `64x32x`."""
    return math.prod(map(int, tile.split("x")[:-1]))


def _share_in_loops(ptx: str) -> float:
    """Of the instructions. With no branch backwards, all of them count as repeated."""
    labels = {label[1]: label.start() for label in _LABEL.finditer(ptx)}
    spans = [(labels.get(branch[1], len(ptx)), branch.start()) for branch in _BRANCH.finditer(ptx)]
    return min(1.0, sum(ptx.count(";", start, end) for start, end in spans) / max(ptx.count(";"), 1)) or 1.0
