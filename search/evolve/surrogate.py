"""A Gaussian process over the trials so far guesses which setting of a parent's knobs to try next."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.values.verdict import Shape
from search.evolve.crowding import Crowding
from search.evolve.population import Member, Structure
from search.evolve.recombine import Changes, Share, open_sites
from search.evolve.tilings import Products, products_in
from search.ir.kernel import multiplying
from search.moves.knob import effective, fits, neighbours
from search.record.trial import Trial
from search.sites.sites import TRITON_DEFAULTS, Site, Value
from search.sites.sites import sites as sites_in
from search.spaces.space import Space

Setting = Mapping[str, Value]
Array = NDArray[np.floating[Any]]

# Together under 100, the size from which LAPACK starts threads that would fight the compile workers for cores.
_REMEMBERED, _IN_FLIGHT = 72, 24
_DRAWS = 100
_CHANCES = {"tile": 0.6, "num_warps": 0.6, "num_stages": 0.4, "count": 0.4, "hint": 0.2}
_STEP_CHANCE = 0.7
# How far apart two settings are, in length scales.
_PER_DOUBLING, _PER_HINT, _PER_REWRITE = 0.5, 0.4, 0.4
_NOISE = 0.02
_OPTIMISM, _JITTER, _PULL_TO_PARENT = 1.5, 0.4, 0.15
# Costs count by the logarithm of their gap to the best, so that a cliff of spills does not flatten the rest.
_LEAST_GAP, _WORST_RATIO = 0.05, 4.0
# What a unit of strain adds to a score until trials say otherwise, and how firmly that is held.
_PER_STRAIN, _TRUST_IN_STRAIN = 2.0, 2.0


@dataclass(frozen=True)
class _Point:
    setting: Setting
    structure: Structure
    cost: float = math.inf


class Surrogate:
    """Trials inform each other where they have the same shape and the same knobs."""

    def __init__(self) -> None:
        self._known: dict[tuple[Shape, frozenset[str]], list[_Point]] = defaultdict(list)
        self._asked: dict[tuple[Shape, frozenset[str]], deque[_Point]] = defaultdict(lambda: deque(maxlen=_IN_FLIGHT))
        self._glimpsed: dict[tuple[Shape, str], _Point] = {}

    def glimpse(self, trial: Trial, structure: Structure) -> None:
        """Its cost counts until it is observed."""
        self.observe(trial, structure, trial.cost)
        self._glimpsed[trial.shape, trial.khash] = _Point(trial.knobs, structure, trial.cost)

    def observe(self, trial: Trial, structure: Structure, cost: float) -> None:
        known = self._known[trial.shape, frozenset(trial.knobs)]
        if (early := self._glimpsed.pop((trial.shape, trial.khash), None)) and early in known:
            known.remove(early)
        known.append(_Point(trial.knobs, structure, cost))
        if len(known) > _REMEMBERED:
            older = range(_REMEMBERED * 2 // 3)
            del known[max(older, key=lambda at: known[at].cost)]

    def child(self, parent: Member, random: Random, share: Share, space: Space) -> Changes:
        """The knobs to change; none if it has no setting left to try."""
        trial, key = parent.trial, (parent.trial.shape, frozenset(parent.trial.knobs))
        sites = [site for site in open_sites(trial.source, space) if share(site) and len(site.choices) > 1]
        if not (sites and trial.knobs):
            return {}
        own, known, asked = _Point(trial.knobs, parent.structure, trial.cost), self._known[key], self._asked[key]
        seen = {_effective(sites, at.setting) for at in (own, *known, *asked) if at.structure == parent.structure}
        drawn = {_effective(sites, {**trial.knobs, **at}): at for at in _changes(sites, random, share, space)}
        if not (changes := [change for values, change in drawn.items() if values not in seen]):
            return {}
        options = [_Point({**trial.knobs, **change}, parent.structure) for change in changes]
        strains = _strains(trial, sites, share, space, [*(known or [own]), *options])
        scores = _scores(_Map(sites, trial), own, known or [own], list(asked), options, strains, random)
        for at in np.argsort(scores):
            if fits(trial.source, changes[at]):
                asked.append(options[at])
                return dict(changes[at])
        return {}


def _changes(sites: Sequence[Site], random: Random, share: Share, space: Space) -> Iterator[dict[str, Value]]:
    """Each is to one kernel, since a loss in another would hide its gain."""
    shares = {site.key: share(site) for site in sites}
    kernels = {site.kernel: max(shares[at.key] for at in sites if at.kernel == site.kernel) for site in sites}
    odds = [(at, _CHANCES[at.kind] * shares[at.key] / kernels[at.kernel], neighbours(at) or at.choices) for at in sites]
    (kernel,) = random.choices(list(kernels), list(kernels.values())) if len(kernels) > 1 else kernels
    for _ in range(_DRAWS):
        drawn = [
            (site, random.choice(near) if random.random() < _STEP_CHANCE else space.draw(site, random))
            for site, chance, near in odds
            if site.kernel == kernel and random.random() < chance
        ]
        yield {site.key: value for site, value in drawn if value != effective(site)}


def _strains(parent: Trial, sites: Sequence[Site], share: Share, space: Space, points: Sequence[_Point]) -> Array:
    """How much worse than the parent each point should do, from what is known of the hardware."""
    plain = {at.kernel: at for at in parent.launches if at.kernel not in multiplying(parent.source)}
    every = [*(at for at in sites_in(parent.source) if at.kind == "tile" and not at.choices), *sites]
    models: list[Products | Crowding] = [*products_in(parent, sites, space.room)]
    total = np.zeros(len(points))
    for model in models + [Crowding(launch, every) for launch in plain.values()]:
        weight = max((share(site) for site in sites if site.kernel == model.name), default=0)
        total += weight * (np.array([model.strain(at.setting) for at in points]) - model.strain(parent.knobs))
    return np.minimum(total, math.log(_WORST_RATIO))


def _effective(sites: Sequence[Site], setting: Setting) -> tuple[Value, ...]:
    return tuple([setting.get(site.key) or TRITON_DEFAULTS.get(site.kind) for site in sites])


class _Map:
    """Coordinates for settings: the logarithm of each size, and of each kernel's elements a thread; then the hints."""

    def __init__(self, sites: Sequence[Site], parent: Trial) -> None:
        sizes = [site for site in sites if site.kind != "hint"]
        self._hints = [site for site in sites if site.kind == "hint"]
        # A size that the file computes is known from the launch.
        ran = {(at.kernel, name): value for at in parent.launches for name, value in at.constants.items()}
        self._sizes = [(at, ran.get((at.kernel, at.name)) or TRITON_DEFAULTS.get(at.kind, 1024)) for at in sizes]
        signs = {"tile": 1, "num_warps": -1}
        self._loads = [
            [signs.get(site.kind, 0) * (site.kernel == kernel) for site in sizes]
            for kernel in dict.fromkeys(site.kernel for site in sizes if site.kind == "tile")
        ]

    def compare(self, points: Sequence[_Point], count: int) -> tuple[Array, Array]:
        """The covariance and the distance between each point and each of the first `count`."""
        sizes = [[at.setting.get(site.key) or unset for at in points] for site, unset in self._sizes]
        logs = _PER_DOUBLING * np.log2(np.array(sizes, np.float32).reshape(-1, len(points)))
        hints = [[hash(at.setting.get(site.key)) for at in points] for site in self._hints]
        names = sorted({name for point in points for name in point.structure})
        rewrites = [[name in at.structure for at in points] for name in names]
        gaps = [np.abs(row[:, None] - row[:count]) for row in logs]
        gaps += [np.float32(_PER_HINT) * (row[:, None] != row[:count]) for row in np.array(hints)]
        others = [np.float32(_PER_REWRITE) * (row[:, None] != row[:count]) for row in np.array(rewrites)]
        distance = np.sqrt(sum(gap * gap for gap in gaps + others))
        gaps += [np.abs(row[:, None] - row[:count]) for row in (np.array(at, np.float32) @ logs for at in self._loads)]
        # Half of a knob's effect is taken to hold whatever the others are.
        return (_matern(distance) + sum(map(_matern, gaps)) / len(gaps)) / 2, distance


def _scores(
    space: _Map,
    parent: _Point,
    known: list[_Point],
    asked: list[_Point],
    options: list[_Point],
    strains: Array,
    random: Random,
) -> Array:
    """Lowest for the option most worth a trial. Those that were `asked` for count as explored, whatever they gave.

    `strains` are those of the known points and then the options. The process models what a line through them leaves.
    """
    tried, count = known + asked, len(known)
    covariance, distance = space.compare([*tried, parent, *options], len(tried) + 1)
    among = covariance[: len(tried), :-1] + _NOISE * np.eye(len(tried))
    across = covariance[-len(options) :, :-1].astype(float)
    costs = np.array([point.cost for point in known])
    slack = np.log(np.minimum(costs / min(costs.min(), parent.cost), _WORST_RATIO) - 1 + _LEAST_GAP)
    slack = (slack - slack.mean()) / (slack.std() + 0.1)
    felt, foreseen = np.split(strains - strains[:count].mean(), [count])
    slope = max(_TRUST_IN_STRAIN * _PER_STRAIN + felt @ slack, 0) / (_TRUST_IN_STRAIN + felt @ felt)
    weights = np.linalg.solve(among[:count, :count], slack - slope * felt)
    mean = slope * foreseen + np.einsum("ok,k->o", across[:, :count], weights)
    explained = (np.einsum("ot,tu->ou", across, np.linalg.inv(among)) * across).sum(-1)
    doubt = np.sqrt(np.maximum(1 - explained, 0))
    luck = np.array([random.gauss(_OPTIMISM, _JITTER) for _ in options])
    scores: Array = mean - luck * doubt + _PULL_TO_PARENT * distance[-len(options) :, -1]
    return scores


def _matern(distance: Array) -> Array:
    scaled = math.sqrt(3) * distance
    covariance: Array = (1 + scaled) * np.exp(-scaled)
    return covariance
