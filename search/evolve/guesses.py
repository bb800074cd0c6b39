"""The tilings that a leader's products get before its knobs are searched."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator

from harness.values.verdict import Shape
from search.evolve.focus import Focus
from search.evolve.population import Structure
from search.evolve.recombine import Changes, open_sites
from search.evolve.sampler import Proposal
from search.evolve.tilings import products_in
from search.moves.knob import fits, set_knobs, setting
from search.record.trial import Trial
from search.spaces.space import Space

TILING = "tiling"
_AT_FIRST, _AFTER_A_REWRITE = 6, 2
_LEAST_SHARE = 0.1


class Guesses:
    def __init__(self) -> None:
        self._structures: dict[tuple[Shape, str], set[Structure]] = defaultdict(set)
        self._waiting: dict[Shape, Iterator[tuple[Trial, Changes]]] = defaultdict(lambda: iter(()))

    def follow(self, trial: Trial, structure: Structure, space: Space) -> None:
        """`structure` holds the rewrites that call for other knobs."""
        self._waiting[trial.shape] = itertools.chain(self._waiting[trial.shape], self._for(trial, structure, space))

    def next(self, shape: Shape, dead: Collection[str]) -> Proposal | None:
        for trial, changes in self._waiting[shape]:
            if changes.keys().isdisjoint(dead) and fits(trial.source, changes):
                action = setting(TILING, trial.source, changes)
                return Proposal.of(set_knobs(trial.source, action), shape, TILING, [trial], action)
        self._waiting.pop(shape)
        return None

    def _for(self, trial: Trial, structure: Structure, space: Space) -> Iterator[tuple[Trial, Changes]]:
        """The kernels take turns."""
        share, lists = Focus(trial.source, trial.launches).of_site, []
        heavy = [site for site in open_sites(trial.source, space) if share(site) >= _LEAST_SHARE]
        for products in products_in(trial, heavy, space.room):
            if structure not in (earlier := self._structures[trial.shape, products.name]) and (
                guesses := list(itertools.islice(products.guesses(), _AFTER_A_REWRITE if earlier else _AT_FIRST))
            ):
                earlier.add(structure)
                lists.append(guesses)
        yield from ((trial, changes) for turn in itertools.zip_longest(*lists) for changes in turn if changes)
