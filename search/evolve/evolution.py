"""The default sampler: select a parent, then mutate it, cross it with another, or borrow from another shape."""

from collections import Counter, defaultdict
from random import Random

from harness.verdict import Shape, Status
from search.evolve.population import Population
from search.evolve.recombine import crossover, resample
from search.evolve.sampler import Proposal
from search.moves import MOVES
from search.record.trial import Trial

_RECOMBINE_WEIGHTS = {"crossover": 2.0, "resample": 1.5, "migrate": 2.0}
_RESAMPLE_CHANCES = {"tile": 0.8, "num_warps": 0.8, "num_stages": 0.2, "hint": 0.3}
_DRAWS = 12


class Evolution:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._moves = {move.name: move for move in MOVES}
        self._priors = {move.name: move.weight for move in MOVES} | _RECOMBINE_WEIGHTS
        self._populations: dict[Shape, Population] = defaultdict(Population)
        self._proposed: set[int] = set()
        self._tries: Counter[str] = Counter()
        self._payoff: defaultdict[str, float] = defaultdict(float)

    def observe(self, trial: Trial) -> None:
        self._proposed.add(hash((trial.shape, trial.source)))
        self._tries[trial.move] += 1
        if trial.status is Status.OK:
            population = self._populations[trial.shape]
            population.add(trial)
            # A move that only ever makes duplicates or failures, such as stages on a loop with no `tl.dot`, fades.
            self._payoff[trial.move] += 4 if trial.leader else 1.5 if trial in population.members else 1

    def propose(self, shape: Shape) -> Proposal | None:
        proposal = None
        weights = {
            name: prior * (2 + self._payoff[name]) / (2 + self._tries[name]) for name, prior in self._priors.items()
        }
        draws = 0
        while weights and draws < _DRAWS:
            name = self._random.choices(list(weights), list(weights.values()))[0]
            if not (drawn := self._draw(name, shape)):
                del weights[name]
                continue
            proposal, draws = drawn, draws + 1
            if (key := hash((shape, proposal.source))) not in self._proposed:
                self._proposed.add(key)
                break
        return proposal

    def _draw(self, name: str, shape: Shape) -> Proposal | None:
        random, population = self._random, self._populations[shape]
        parents = [population.select(random)]
        source = parents[0].source
        if name in self._moves:
            variants = self._moves[name].variants(source)
            return Proposal.of(random.choice(variants), shape, name, parents) if variants else None
        elsewhere = [other for key, other in self._populations.items() if key != shape and other.members]
        if name == "migrate" and elsewhere:
            parents = [random.choice(elsewhere).select(random)]
            child = parents[0].source
        elif name == "crossover":
            mates = random.choice(elsewhere) if elsewhere and random.random() < 1 / 3 else population
            parents.append(mates.select(random))
            child = crossover(source, parents[1].source, random)
        else:
            child = resample(source, random, _RESAMPLE_CHANCES) if name == "resample" else source
        return Proposal.of(child, shape, name, parents) if child != source else None
