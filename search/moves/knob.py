"""Knob moves: one site takes a neighbouring value.

    BLOCK = 1024                 ->  BLOCK = 2048
    kernel[grid](x)              ->  kernel[grid](x, num_warps=8)
    tl.load(p, mask=m)           ->  tl.load(p, mask=m, eviction_policy="evict_first")

Warps, stages and hints never change a result. A tile size does where the tile must cover an axis; the gates decide.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel, launched, multiplying
from search.moves.action import KNOBS, Action
from search.moves.move import Move
from search.moves.pin_config import PIN_CONFIG
from search.sites.assertions import breaks_an_assertion
from search.sites.sites import TRITON_DEFAULTS, Kind, Site, Value, sites, sites_by_key, with_knobs

# A thread has 255 registers. Past this the tile spills, and ptxas takes many seconds to say so. A product's operands
# stay in shared memory, so its tiles may be larger.
_MAX_ELEMENTS_PER_THREAD, _MAX_WITH_DOT = 128, 256


Narrow = Callable[[Site], Site]
"""Gives a site the choices that a run allows it."""
Tunable = Callable[[Kind], list[Site]]


def as_it_is(site: Site) -> Site:
    return site


def tunable(source: str, kind: Kind | None = None, narrow: Narrow = as_it_is) -> list[Site]:
    if PIN_CONFIG.actions(source):
        raise NotApplicable("an autotuner chooses the knobs; pin_config comes first")
    found = [narrow(site) for site in sites(source) if site.choices and kind in (None, site.kind)]
    if not found:
        fixed = [site.name for site in sites(source) if site.kind == kind]
        raise NotApplicable(
            f"{fixed[0]} must cover a whole axis, reaches a launch that would not follow, or is set outside this file"
            if fixed
            else f"the file has no {'group size or loop setting' if kind == 'count' else kind or 'knob'} to change"
        )
    return found


def effective(site: Site) -> Value:
    return TRITON_DEFAULTS.get(site.kind) if site.value is None else site.value


def neighbours(site: Site) -> list[Value]:
    """Up to two steps either way for a number; every other choice for the rest."""
    value = effective(site)
    others = [choice for choice in site.choices if choice != value]
    if not isinstance(value, int):
        return others
    lower = [choice for choice in others if isinstance(choice, int) and choice < value]
    return [*lower[-2:], *others[len(lower) :][:2]]


def fits(source: str, changes: Mapping[str, Value]) -> bool:
    """False where a change breaks a static assertion, or makes a kernel's largest tile far too big for its threads."""
    if "static_assert" in source and any(
        breaks_an_assertion(at, _knobs(source, changes, at)) for at in launched(source)
    ):
        return False
    if all(sites_by_key(source)[key].kind not in ("tile", "num_warps") for key in changes):
        return True
    before, after = _loads(source, {}), _loads(source, changes)
    most = _MAX_WITH_DOT if multiplying(source) else _MAX_ELEMENTS_PER_THREAD
    return all(load <= max(most, before[kernel]) for kernel, load in after.items())


def _knobs(source: str, changes: Mapping[str, Value], kernel: Kernel) -> dict[str, int]:
    """Of a kernel with one launch. With more, a name need not have one value."""
    own = (site for site in sites(source) if site.kernel == kernel.name and len(kernel.launches) == 1)
    found = {site.name: changes.get(site.key, site.value) for site in own if not _is_several(source, site)}
    return {name: value for name, value in found.items() if isinstance(value, int)}


def _is_several(source: str, site: Site) -> bool:
    return sum((at.kernel, at.name) == (site.kernel, site.name) for at in sites(source)) > 1


def elements_per_thread(values: Sequence[tuple[Site, Value]]) -> float:
    """Of a kernel's largest tile, where its sites have these values. A size that is not known counts as 1."""
    sizes = {site.name: int(value or 1) for site, value in values if site.kind == "tile"}
    warps = [int(value or 1) for site, value in values if site.kind == "num_warps"] or [TRITON_DEFAULTS["num_warps"]]
    breadth = max(site.breadth for site, _ in values)
    twice = {site.name for site, _ in values if site.is_square}
    return breadth * math.prod(sorted([*sizes.values(), *map(sizes.__getitem__, twice)])[-2:]) / (32 * warps[-1])


def _loads(source: str, changes: Mapping[str, Value]) -> dict[str, float]:
    kernels: dict[str, list[tuple[Site, Value]]] = {at.kernel: [] for at in sites(source) if at.kind == "tile"}
    for site in sites(source):
        if site.kernel in kernels and site.kind in ("tile", "num_warps"):
            kernels[site.kernel].append((site, changes.get(site.key) or effective(site)))
    return {kernel: elements_per_thread(values) for kernel, values in kernels.items()}


def _step(kind: Kind, of_kind: Tunable) -> Iterator[dict[str, Value]]:
    return ({site.key: value} for site in of_kind(kind) for value in neighbours(site))


def _scale_together(of_kind: Tunable) -> Iterator[dict[str, Value]]:
    for tile in of_kind("tile"):
        for warps in of_kind("num_warps"):
            size, count = effective(tile), effective(warps)
            if warps.kernel == tile.kernel and isinstance(size, int) and isinstance(count, int):
                for factor in (0.25, 0.5, 2, 4):
                    if size * factor in tile.choices and count * factor in warps.choices:
                        yield {tile.key: int(size * factor), warps.key: int(count * factor)}


def _trade(of_kind: Tunable) -> Iterator[dict[str, Value]]:
    for first, second in itertools.permutations(of_kind("tile"), 2):
        if first.kernel == second.kernel and isinstance(first.value, int) and isinstance(second.value, int):
            for factor in (2, 4):
                if first.value * factor in first.choices and second.value / factor in second.choices:
                    yield {first.key: first.value * factor, second.key: second.value // factor}


def setting(move: str, source: str, values: Mapping[str, Value]) -> Action:
    """The action that gives a file's knobs these values."""
    owners = {sites_by_key(source)[key].kernel for key in values}
    return Action(move, owners.pop() if len(owners) == 1 else "", KNOBS, tuple(values.items()))


def set_knobs(source: str, action: Action) -> str:
    known = sites_by_key(source)
    if closed := [key for key in action.knobs if key not in known or not known[key].choices]:
        raise NotApplicable(f"the file has no knob called {closed[0]} that can change")
    return with_knobs(source, action.knobs)


def knob_moves(narrow: Narrow = as_it_is) -> list[Move]:
    def move(name: str, summary: str, changes: Callable[[Tunable], Iterator[dict[str, Value]]], weight: int) -> Move:
        def plan(source: str) -> Iterator[Action]:
            every = changes(lambda kind: tunable(source, kind, narrow))
            return (setting(name, source, change) for change in every if fits(source, change))

        return Move(name, summary, plan, set_knobs, weight)

    return [
        move("tile", "change a tile size", partial(_step, "tile"), 3),
        move("num_warps", "change the warps of a launch", partial(_step, "num_warps"), 2),
        move("tile_and_warps", "scale a tile and its warps together", _scale_together, 2),
        move("trade_tiles", "grow one tile and shrink another", _trade, 1),
        move("count", "change a group size, programs per SM or a loop setting", partial(_step, "count"), 1),
        move("num_stages", "change the pipeline depth of a launch", partial(_step, "num_stages"), 1),
        move("hint", "change the cache or eviction hint of an access", partial(_step, "hint"), 3),
    ]


KNOB_MOVES = knob_moves()
