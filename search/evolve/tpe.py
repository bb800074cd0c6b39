"""`--sampler tpe`: Optuna's tree-structured Parzen estimator over the seed's knobs."""

import math
from collections.abc import Sequence
from random import Random
from typing import Any

from harness.values.verdict import Shape, Status
from search.evolve.focus import is_judged
from search.evolve.sampler import Proposal
from search.evolve.uniform import Uniform
from search.moves import Move, NotApplicable
from search.moves.knob import effective, fits, setting, tunable
from search.record.trial import Trial
from search.sites.sites import TRITON_DEFAULTS, Site, Value, with_knobs

_DRAWS = 4


class Tpe(Uniform):
    """It draws at random while the seed has an autotuner, and when the estimator only repeats itself."""

    def __init__(self, random: Random, moves: Sequence[Move]) -> None:
        super().__init__(random, moves)
        self._studies: dict[Shape, Any] = {}
        self._asked: dict[tuple[Shape, str], Any] = {}
        self._costs: dict[tuple[Shape, int], float] = {}
        self._by_trial: dict[int, float] = {}

    def observe(self, trial: Trial) -> None:
        super().observe(trial)
        cost = trial.cost if trial.status is Status.OK else math.inf
        if trial.duplicate_of is not None:
            cost = self._by_trial.get(trial.duplicate_of, math.inf)
        self._by_trial[trial.trial] = self._costs[trial.shape, hash(trial.source)] = cost
        if asked := self._asked.pop((trial.shape, trial.source), None):
            self._study(trial.shape).tell(asked, cost)
        elif sites := self._sites(trial.shape):
            self._add(trial, sites, cost)

    def propose(self, shape: Shape) -> Proposal | None:
        seed = self._seeds[shape]
        for _ in range(_DRAWS if (sites := self._sites(shape)) else 0):
            asked = self._study(shape).ask(_distributions(sites))
            values = {site.key: site.choices[asked.params[site.key]] for site in sites}
            changes = {site.key: values[site.key] for site in sites if values[site.key] != effective(site)}
            source = with_knobs(seed.source, changes)
            if (shape, source) in self._asked:
                self._study(shape).tell(asked, state=_optuna().trial.TrialState.FAIL)
            elif (shape, hash(source)) in self._costs or not fits(seed.source, changes):
                self._study(shape).tell(asked, self._costs.get((shape, hash(source)), math.inf))
            else:
                self._asked[shape, source] = asked
                return Proposal.of(source, shape, "tpe", [seed], setting("tpe", seed.source, changes))
        return super().propose(shape)

    def _add(self, trial: Trial, sites: list[Site], cost: float) -> None:
        """A trial that this study did not ask for: the seed, an opening, or one from before a resume."""
        values: dict[str, Value] = {at.key: trial.knobs.get(at.key) or TRITON_DEFAULTS.get(at.kind) for at in sites}
        if all(values[site.key] in site.choices for site in sites):
            params = {site.key: site.choices.index(values[site.key]) for site in sites}
            made = _optuna().trial.create_trial(params=params, distributions=_distributions(sites), value=cost)
            self._study(trial.shape).add_trial(made)

    def _sites(self, shape: Shape) -> list[Site]:
        try:
            seed = self._seeds.get(shape)
            return list(filter(is_judged(seed), tunable(seed.source, narrow=self._space.narrow))) if seed else []
        except NotApplicable:
            return []

    def _study(self, shape: Shape) -> Any:
        if shape not in self._studies:
            sampler = _optuna().samplers.TPESampler(seed=self._random.getrandbits(32))
            self._studies[shape] = _optuna().create_study(sampler=sampler)
        return self._studies[shape]


def _distributions(sites: list[Site]) -> dict[str, Any]:
    """Each knob is an index into its choices, which are in order unless they are hints."""
    kinds = _optuna().distributions
    return {
        site.key: kinds.CategoricalDistribution(range(len(site.choices)))
        if site.kind == "hint"
        else kinds.IntDistribution(0, len(site.choices) - 1)
        for site in sites
    }


def _optuna() -> Any:
    """It takes a second to import, which a command with another sampler spends on starting workers."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna
