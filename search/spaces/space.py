"""The values that a run may give each knob, and those it should try first."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any, get_args

from search.moves.action import Action
from search.moves.knob import effective, fits
from search.sites.sites import Kind, Site, Value, sites, sites_by_key, with_knobs
from search.spaces.priors import HINTS, Prior, nearest_power

Rule = Any
"""A value, a list of values, or a mapping with `min`, `max` or both."""

KINDS: tuple[str, ...] = get_args(Kind)
_POWERS = [2**power for power in range(21)]
# For each doubling between a value and the nearest prior.
_FADING = 0.6


class Space:
    def __init__(
        self,
        tuning: Mapping[str, Rule] | None = None,
        algorithm: str | None = None,
        priors: Sequence[Prior] = (),
        threads: int | None = None,
        floors: Mapping[tuple[str, str], int] | None = None,
        room: float = math.inf,
    ) -> None:
        """`tuning` is a profile's. `threads` is the most that a program may have.

        `floors` holds the least value of a tile, by its kernel and name, for as long as it has to cover an axis.
        `room` is the number of the task's elements that fit in a program's shared memory.
        """
        section = (tuning or {}).get(algorithm or "", {})
        self.priors, self._threads = priors, threads or math.inf
        self._rules = {**(tuning or {}), **_in_triton_terms(section), **section}
        self._floors, self.room = floors or {}, room
        self._is_whole = not (self._rules or self._floors or threads)

    def narrow(self, site: Site) -> Site:
        if self._is_whole or not site.choices:
            return site
        names = [name for name in (site.key, site.name, site.kind) if name in self._rules]
        choices = _allowed(site, self._rules[names[0]]) if names else site.choices
        if site.kind == "num_warps":
            choices = tuple(at for at in choices if 32 * int(at or 1) <= self._threads) or (1,)
        if site.covers and (floor := self._floors.get((site.kernel, site.name))):
            choices = tuple(at for at in choices if int(at or 0) >= floor) or (floor,)
        return replace(site, choices=choices)

    def confine(self, source: str) -> str:
        """Each knob that is outside the space goes to the nearest value inside."""
        if self._is_whole:
            return source
        narrowed = [(site, self.narrow(site).choices) for site in sites(source)]
        outside = [(site, choices) for site, choices in narrowed if choices != site.choices]
        values = {at.key: _nearest(choices, effective(at)) for at, choices in outside if effective(at) not in choices}
        return with_knobs(source, values)

    def draw(self, site: Site, random: Random) -> Value:
        if not self.priors:
            return random.choice(site.choices)
        return random.choices(site.choices, [self._weight(site, value) for value in site.choices])[0]

    def pull(self, source: str, action: Action) -> float:
        """Above 1 for a knob move that goes towards the priors, and below for one that leaves them."""
        changes = [(sites_by_key(source)[key], value) for key, value in action.knobs.items() if self.priors]
        return math.prod(self._weight(site, value) / self._weight(site, effective(site)) for site, value in changes)

    def openings(self, source: str, matters: Callable[[Site], object] = bool) -> Iterator[str]:
        """The source with the sites that matter at each prior."""
        found = [self.narrow(site) for site in sites(source) if site.choices and matters(site)]
        # A prior counts a tile's items, and a side that the file computes could make them any number.
        uncounted = {at.kernel for at in sites(source) if at.kind == "tile" and at.is_side and at.value is None}
        for prior in self.priors:
            values: dict[str, Value] = {}
            for site in found:
                tiles = [other for other in found if other.kind == "tile" and other.kernel == site.kernel]
                main = max(tiles, key=lambda tile: tile.last_axis, default=None)
                if site is main and (site.value is None or site.kernel not in uncounted):
                    others = math.prod(int(other.value or 1) for other in tiles if other.name != site.name)
                    items = max(1, prior.tile // (others * site.breadth))
                    values[site.key] = _nearest(site.choices, math.isqrt(items) if site.is_square else items)
                elif site.kind == "num_warps":
                    values[site.key] = _nearest(site.choices, prior.num_warps)
                elif site.name.startswith("load") and prior.hint and prior.hint in site.choices:
                    values[site.key] = prior.hint
            if fits(source, values) and (opening := with_knobs(source, values)) != source:
                yield opening

    def _weight(self, site: Site, value: Value) -> float:
        if site.kind == "hint":
            return 2.0 if site.name.startswith("load") and value in {prior.hint for prior in self.priors} else 1.0
        # One side of a tile says nothing about how many items the tile holds.
        if site.kind not in ("tile", "num_warps") or not isinstance(value, int) or site.is_side:
            return 1.0
        return float(max(_FADING ** abs(math.log2(value / getattr(prior, site.kind))) for prior in self.priors))


def is_section(entry: Any) -> bool:
    """Whether an entry of `tuning` holds an algorithm's rules, and is no rule itself."""
    return isinstance(entry, dict) and entry.keys().isdisjoint(("min", "max"))


def listed(rule: Rule, among: Sequence[int]) -> list[Any]:
    if isinstance(rule, dict):
        return [value for value in among if rule.get("min", 0) <= value <= rule.get("max", math.inf)]
    return list(rule) if isinstance(rule, list | tuple) else [rule]


def _allowed(site: Site, rule: Rule) -> tuple[Value, ...]:
    if site.kind == "hint":
        wanted = [None if value == "none" else value for value in listed(rule, ())]
        return tuple(value for value in site.choices if value in wanted) or (None,)
    usual = [value for value in site.choices if isinstance(value, int)]
    needs_power = site.kind in ("tile", "num_warps")
    # A range keeps to the usual choices, unless it lies outside them or names both its ends.
    wider = _POWERS if needs_power else range(1, 1025)
    is_explicit = needs_power and isinstance(rule, dict) and len(rule) == 2
    values = ([] if is_explicit else listed(rule, usual)) or listed(rule, wider)[: None if is_explicit else 8]
    return tuple(sorted({value for value in values if type(value) is int})) or site.choices


def _nearest(choices: Sequence[Value], value: Value) -> Value:
    if not isinstance(value, int) or not isinstance(choices[0], int):
        return choices[len(choices) // 2] if isinstance(choices[0], int) else choices[0]
    return min(choices, key=lambda choice: abs(math.log2(max(int(choice or 1), 1) / max(value, 1))))


def _in_triton_terms(section: Mapping[str, Rule]) -> dict[str, Rule]:
    """From the rules on CUB's own parameters."""
    threads = listed(section.get("threads", {"min": 128}), range(32, 1025, 32))
    rules: dict[str, Rule] = {}
    if "threads" in section:
        rules["num_warps"] = [nearest_power(count / 32) for count in threads]
    if "items" in section:
        rules["tile"] = [
            nearest_power(count * at) for count in threads for at in listed(section["items"], range(1, 65))
        ]
    if "load_modifier" in section:
        hints = [HINTS.get(modifier) for modifier in listed(section["load_modifier"], ())]
        rules |= {f"load{number}_hint": hints for number in range(1, 65)}
    return rules


WHOLE = Space()
