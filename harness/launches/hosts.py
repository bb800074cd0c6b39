"""How the host code around a launch depends on the kernel's tiles: by its grid, or by what it reads back."""

import dis
import linecache
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from types import CodeType, FrameType
from typing import Any

from harness.launches.calls import HUGE, Meta, extent
from harness.launches.extraction import Obstacle

_TILES = (1, 2, 3, 16, 24, 64, 128, 512, HUGE)
_EFFECTS = ("STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL")
_OURS = ("harness.hooks.launching", "harness.launches.", "triton.runtime.")


class _Reads(dict[str, Any]):
    def __init__(self, meta: Meta) -> None:
        super().__init__(meta)
        self.names: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.names.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.names.add(name)
        return super().get(name, default)


def extents(
    grid: Callable[[Meta], Sequence[int]], meta: Meta, static: Iterable[str]
) -> tuple[list[dict[str, int]], list[str]]:
    """For each axis, the size that it divides by each tile, rounding up. Then the constants that it uses otherwise."""
    if (code := getattr(grid, "__code__", None)) and _has_effects(code):
        raise Obstacle("its grid function stores something, so the host may depend on the config")
    sizes = tuple(grid(reads := _Reads(meta)))
    found: list[dict[str, int]] = [{} for _ in sizes]
    others = []
    for name in (name for name in static if name in reads.names):
        own: dict[int, int] = {}
        with suppress(Exception):
            if type(meta[name]) is int:
                own = {axis: extent(grid, meta, axis, name) for axis in range(len(sizes))}
                tried = [{**axis, name: own[at]} for at, axis in enumerate(found)]
                own = own if _fits(grid, meta, sizes, tried) else {}
        others += [name] * (not own)
        for axis, size in own.items():
            found[axis] |= {name: size} if size > 1 else {}
    return found, others


def _fits(grid: Callable[[Meta], Sequence[int]], meta: Meta, sizes: Sequence[int], tried: list[dict[str, int]]) -> bool:
    names = list({name: None for axis in tried for name in axis})

    def counts(tiles: Meta) -> list[int]:
        return [math.prod(-(-size // tiles[name]) for name, size in axis.items()) for axis in tried]

    probes = [{**meta, **dict.fromkeys(moved, tile)} for tile in _TILES for moved in (names, *([at] for at in names))]
    return all(
        got * before == size * after
        for probe in probes
        for got, size, before, after in zip(grid(probe), sizes, counts(meta), counts(probe), strict=True)
    )


def caller() -> FrameType:
    """The user's frame that is launching a kernel."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OURS):
        frame = frame.f_back
    return frame


def reads_config(frame: FrameType, names: Iterable[str]) -> bool:
    """Whether it may ask the autotuner which config ran, as to add up that many partial sums."""
    text = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    return "best_config" in frame.f_code.co_names or any(f"{name}.best_config" in text for name in names)


def keeps_result(frame: FrameType | None) -> bool:
    """Whether it keeps the compiled kernel that a launch returns, as to launch that directly later."""
    return bool(frame) and _next_operation(frame.f_code, frame.f_lasti).startswith("STORE")  # type: ignore[union-attr]


@cache
def _next_operation(code: CodeType, offset: int) -> str:
    after = next((at for at in dis.get_instructions(code) if at.offset > offset), None)
    if after and after.opname == "STORE_FAST":
        # `_ = kernel[grid](...)`, or a name that nothing reads.
        loads = (at for at in dis.get_instructions(code) if "LOAD_FAST" in at.opname)
        is_read = any(after.argval in (at.argval if type(at.argval) is tuple else [at.argval]) for at in loads)
        return after.opname * is_read
    return after.opname if after else ""


@cache
def _has_effects(code: CodeType) -> bool:
    return any(
        at.opname in _EFFECTS or (at.opname == "STORE_DEREF" and at.argval in code.co_freevars)
        for at in dis.get_instructions(code)
    )
