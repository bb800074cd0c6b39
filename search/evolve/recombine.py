"""Ways to set several knobs at once."""

from collections.abc import Callable
from random import Random

from search.moves import NotApplicable
from search.moves.knob import fits, tunable
from search.moves.pin_config import PIN_CONFIG
from search.sites.sites import Site, Value, knob_values
from search.spaces.space import WHOLE, Space

SUMMARIES = {
    "crossover": "take some knob values from a second parent",
    "resample": "draw several knobs afresh",
    "forecast": "set the knobs as the trials so far suggest",
    "migrate": "try a good candidate of another shape",
}


Changes = dict[str, Value]
Share = Callable[[Site], float]
"""How much of the time a site bears on, from 0 to 1."""


def crossover(first: str, second: str, random: Random, share: Share = lambda site: 1, space: Space = WHOLE) -> Changes:
    theirs = knob_values(second)
    shared = [
        site for site in open_sites(first, space) if site.key in theirs and random.random() < 0.5 * bool(share(site))
    ]
    return _set(first, {site.key: theirs[site.key] for site in shared if theirs[site.key] in site.choices})


def resample(
    source: str, random: Random, chances: dict[str, float], share: Share = lambda site: 1, space: Space = WHOLE
) -> Changes:
    """Draw each site anew with the chance given for its kind."""
    chosen = [site for site in open_sites(source, space) if random.random() < chances[site.kind] * share(site)]
    return _set(source, {site.key: space.draw(site, random) for site in chosen})


def pinned_at_random(source: str, random: Random) -> str:
    while actions := PIN_CONFIG.actions(source):
        source = PIN_CONFIG.take(source, random.choice(actions))
    return source


def open_sites(source: str, space: Space) -> list[Site]:
    try:
        return tunable(source, narrow=space.narrow)
    except NotApplicable:
        return []


def _set(source: str, values: Changes) -> Changes:
    """Those that differ from the file's; none if they would not fit."""
    own = knob_values(source)
    return {key: value for key, value in values.items() if value != own[key]} if fits(source, values) else {}
