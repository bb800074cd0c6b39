"""What cannot fit on the card, or within a profile's limits, and so is not compiled or not timed."""

import math
from collections.abc import Iterable, Iterator, Mapping

from harness import Status, Verdict
from harness.values.build import Build
from harness.values.card import Card
from harness.values.verdict import Launch
from search.ir.errors import NotApplicable
from search.ir.function import Loop
from search.ir.kernel import Kernel
from search.ir.operations import LOADS
from search.ir.value import Value
from search.sites.sites import TRITON_DEFAULTS

Pipeline = tuple[str, str, str, tuple[tuple[str, ...], ...]]
"""A kernel, a loop's stages, the rows of its first product, and the shape of each tile that it loads for a product."""


def pipelines(kernels: Iterable[Kernel]) -> tuple[Pipeline, ...]:
    try:
        return tuple(found for kernel in kernels for loop in kernel.loops for found in _pipeline(kernel, loop))
    except NotApplicable:
        return ()


def _pipeline(kernel: Kernel, loop: Loop) -> Iterator[Pipeline]:
    """Triton pipelines only an innermost loop, and no branch within it."""
    dots = kernel.values("dot", within=loop)
    if not dots or loop.inner or loop.kind != "range" or any(at.parent is loop for at in kernel.function.branches):
        return
    own = kernel.values(*LOADS, within=loop)
    loads = dict.fromkeys(_untransposed(operand) for dot in dots for operand in dot.inputs[:2])
    shapes = tuple(tuple(map(_size, load.shape)) for load in loads if load in own and load.shape)
    stages = _size(loop.settings["num_stages"]) if "num_stages" in loop.settings else "num_stages"
    yield kernel.name, stages, _size(dots[0].shape[0]) if dots[0].shape else "1", shapes


def _untransposed(tile: Value) -> Value:
    return _untransposed(tile.inputs[0]) if tile.op == "trans" else tile


def _size(size: Value) -> str:
    """A number or a parameter's name; else empty."""
    return str(size.integer or (size.data.name if size.op == "parameter" else ""))


class Limits:
    def __init__(self, card: Card, element_bytes: int, hardware: Mapping[str, int] | None = None) -> None:
        self._card, self._element_bytes, self._hardware = card, element_bytes, hardware or {}
        self._shared_bytes = min(card.shared_bytes, self._hardware.get("shared_bytes", card.shared_bytes))
        self._shares: dict[bool, float] = {}
        """The least that small and large candidates have needed once compiled, as a share of their `buffer_bytes`."""

    def buffer_bytes(self, found: tuple[Pipeline, ...], knobs: Mapping[str, object], seed: tuple[Launch, ...]) -> int:
        """The shared memory that the largest pipeline needs. Sizes that are no knobs are as in the seed's launches."""
        sizes = [0]
        for kernel, stages, rows, shapes in found:
            for launch in (launch for launch in seed if launch.kernel == kernel):
                own = {key.removeprefix(f"{kernel}."): value for key, value in knobs.items() if isinstance(value, int)}
                known = {str(kind): usual for kind, usual in TRITON_DEFAULTS.items()} | launch.constants | own
                # Hopper's asynchronous products read from a buffer for each stage. The older ones need one less.
                is_async = self._card.capability == 90 and _number(rows, known) >= 64 and known["num_warps"] >= 4
                elements = sum(math.prod(_number(size, known) for size in shape) for shape in shapes)
                sizes.append(max(_number(stages, known) - (not is_async), 0) * elements * self._element_bytes)
        return max(sizes)

    def before(self, buffer_bytes: int) -> Verdict | None:
        """Nothing is pruned until a compiled candidate has borne the model out."""
        least = int(buffer_bytes * self._shares.get(True, self._shares.get(False, 0)))
        if least <= self._shared_bytes:
            return None
        reason = f"not compiled: its pipeline needs at least {least:,} bytes of shared memory"
        return Verdict(Status.OUT_OF_RESOURCES, f"{reason}, and the limit is {self._shared_bytes:,}")

    def learn(self, buffer_bytes: int, build: Build) -> None:
        if buffer_bytes and build.shared_bytes is not None:
            # A tile with only a few bytes for each thread is not pipelined, which says nothing about a large one.
            is_large = buffer_bytes >= self._card.shared_bytes / 8
            self._shares[is_large] = min(self._shares.get(is_large, 1.0), build.shared_bytes / buffer_bytes)

    def after(self, build: Build) -> Verdict | None:
        for name in ("shared_bytes", "registers", "spills"):
            if (used := getattr(build, name) or 0) > (limit := self._hardware.get(name, math.inf)):
                return Verdict(Status.OUT_OF_RESOURCES, f"{name} is {used}, and the profile's limit is {limit}")
        return None


def _number(size: str, known: Mapping[str, int]) -> int:
    """0 where it is unknown, which keeps the sum a lower bound."""
    return int(size) if size.isdigit() else known.get(size, 0)
