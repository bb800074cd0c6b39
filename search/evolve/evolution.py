"""The default sampler: select a parent, then mutate it, cross it with another, or borrow from another shape."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from random import Random

from harness.values.verdict import Launch, Shape, Status
from search.evolve.dead_ends import DeadEnds
from search.evolve.focus import Focus
from search.evolve.gains import Gains
from search.evolve.guesses import Guesses
from search.evolve.population import Member, Population, Structure
from search.evolve.promise import Promises, share
from search.evolve.recombine import crossover, resample
from search.evolve.sampler import AGENT, DRAFT, WARM_START, Proposal
from search.moves import Action, Move, NotApplicable
from search.moves.knob import knob_moves, set_knobs, setting
from search.moves.pin_config import PIN_CONFIG
from search.record.trial import Trial
from search.spaces.space import WHOLE, Space

_RECOMBINE_WEIGHTS = {"crossover": 2.0, "resample": 1.0, "migrate": 2.0}
_RESAMPLE_CHANCES = {"tile": 0.7, "num_warps": 0.7, "num_stages": 0.2, "hint": 0.2, "count": 0.4}
_NEWCOMERS_SHARE, _RIVALS_SHARE = 0.3, 0.5
# Of the trials that set one parent's knobs. The rest are blind, and find what the forecast has ruled out too soon.
_FORECAST_SHARE = 0.9
_DRAWS = 8


class Evolution:
    def __init__(self, random: Random, moves: Sequence[Move]) -> None:
        from search.evolve.surrogate import Surrogate  # NumPy's import would hold up the start of the workers.

        self._random, self._surrogate = random, Surrogate()
        self._moves = {move.name: move for move in moves}
        self._priors = {move.name: move.weight for move in moves} | _RECOMBINE_WEIGHTS
        self._populations: dict[Shape, Population] = defaultdict(Population)
        self._lineage: dict[int, tuple[Structure, float]] = {}
        self._proposed: set[int] = set()
        self._rewrites: Counter[tuple[Shape, Structure, str]] = Counter()
        self._taken: Counter[tuple[Shape, Action]] = Counter()
        self._tries: Counter[str] = Counter()
        self._payoff: defaultdict[str, float] = defaultdict(float)
        self._timed: dict[Shape, tuple[Launch, ...]] = {}
        self._pinned: set[Shape] = set()
        self._dead_ends: dict[Shape, DeadEnds] = defaultdict(DeadEnds)
        self._space, self._promises, self._guesses = WHOLE, Promises(moves), Guesses()
        self._gains = Gains(self._moves)

    def steer(self, space: Space) -> None:
        self._space = space
        self._moves |= {move.name: move for move in knob_moves(space.narrow) if move.name in self._moves}

    def glimpse(self, trial: Trial) -> None:
        self._surrogate.glimpse(trial, self._structure(trial))

    def observe(self, trial: Trial) -> None:
        self._proposed.add(hash((trial.shape, trial.source)))
        self._tries[trial.move] += 1
        self._promises.observe(trial)
        self._dead_ends[trial.shape].observe(trial)
        self._gains.observe(trial)
        move, structure = self._moves.get(trial.move), self._structure(trial)
        cost = trial.cost if trial.status is Status.OK else math.inf
        if trial.duplicate_of in self._lineage:
            cost = self._lineage[trial.duplicate_of][1]
        self._surrogate.observe(trial, structure, cost)
        if trial.status is not Status.OK:
            return
        self._lineage[trial.trial] = structure, cost
        if trial.leader:
            self._timed[trial.shape] = trial.launches
        if trial.move == PIN_CONFIG.name and trial.shape not in self._pinned:
            # Every child of a file with an autotuner would pay for its benchmark again.
            self._pinned.add(trial.shape)
            earlier, self._populations[trial.shape] = self._populations[trial.shape].members, Population()
            for member in (member for member in earlier if member.trial.generation):
                self._populations[trial.shape].add(member, needs_tuning=False)
            self._promises.follow(trial, PIN_CONFIG.name)
        elif trial.leader:
            self._promises.follow(trial, structure)
        elif trial.move in (AGENT, DRAFT):
            self._promises.consider(trial)
        if "tile" in self._moves and (trial.leader or trial.move == PIN_CONFIG.name):
            retuned = tuple(name for name in structure if name not in self._moves or self._moves[name].retune)
            self._guesses.follow(trial, retuned, self._space)
        is_new = trial.move in ("migrate", AGENT, DRAFT) or bool(move and move.retune)
        self._populations[trial.shape].add(Member(trial, structure), needs_tuning=is_new)
        # A move that only ever makes duplicates or failures, such as stages on a loop with no `tl.dot`, fades.
        gained = trial.move != "migrate" and trial.cost < 0.99 * self._parent(trial)[1]
        self._payoff[trial.move] += 4 if trial.leader else 2 if gained else 0.7

    def promising(self, shape: Shape) -> Proposal | None:
        dead = self._dead_ends[shape].keys
        while proposal := self._gains.next(shape) or self._promises.next(shape) or self._guesses.next(shape, dead):
            if (key := hash((shape, proposal.source))) not in self._proposed:
                self._proposed.add(key)
                break
        return proposal

    def propose(self, shape: Shape) -> Proposal | None:
        random, population = self._random, self._populations[shape]
        luck = random.random()
        owed = population.newcomer(random) if luck < _NEWCOMERS_SHARE else None
        owed = population.rival() if luck > 1 - _RIVALS_SHARE else owed
        proposal = None
        for attempt in range(_DRAWS):
            tuning = owed if attempt < _DRAWS // 2 else None
            population.count_turn(parent := tuning or population.select(random))
            proposal = self._child(parent, shape, sizes_only=bool(tuning)) or proposal
            if proposal and (key := hash((shape, proposal.source))) not in self._proposed:
                self._proposed.add(key)
                break
        return proposal

    def _parent(self, trial: Trial) -> tuple[Structure, float]:
        return self._lineage.get(trial.parents[0], ((), 0.0)) if trial.parents else ((), 0.0)

    def _structure(self, trial: Trial) -> Structure:
        if trial.move in (AGENT, DRAFT, WARM_START):
            # Nothing says how it differs from its parent.
            return (f"{trial.move} {trial.khash}",)
        move, (inherited, _) = self._moves.get(trial.move), self._parent(trial)
        return tuple(sorted((*inherited, move.name))) if move and move.structural else inherited

    def _child(self, parent: Member, shape: Shape, sizes_only: bool) -> Proposal | None:
        weights = {}
        for name, prior in self._priors.items():
            move = self._moves.get(name)
            if move and move.promise and move.promise.is_last and not self._promises.is_due(move, shape):
                continue
            if not sizes_only or (move and not move.structural and name != "hint"):
                # A rewrite does much the same to every tuning of a structure, so each try makes the next less likely.
                repeats = self._rewrites[shape, parent.structure, name]
                weights[name] = prior * (2 + self._payoff[name]) / (2 + self._tries[name]) / (1 + repeats)
        while weights:
            name = self._random.choices(list(weights), list(weights.values()))[0]
            is_rewrite = name in self._moves and self._moves[name].structural
            is_foreseen = (
                not (is_rewrite or name in ("migrate", "crossover")) and self._random.random() < _FORECAST_SHARE
            )
            # A rewrite that this structure has not seen counts most on its fastest tuning.
            is_first = is_rewrite and not self._rewrites[shape, parent.structure, name]
            chosen = self._populations[shape].fastest_like(parent) if is_first else parent
            if proposal := (is_foreseen and self._draw("forecast", parent, shape)) or self._draw(name, chosen, shape):
                if is_rewrite:
                    self._rewrites[shape, parent.structure, name] += 1
                return proposal
            del weights[name]
        return None

    def _freshest(
        self, source: str, actions: Sequence[Action], shape: Shape, focus: Focus, least: float
    ) -> Action | None:
        """Favour one that this shape has seldom seen, on a kernel that takes much time.

        `least` is the share of torch's operators that it would remove, which may be far more than its kernel's.
        """
        shares = [own and max(own, least) for own in map(focus.of_action, actions)]
        if not any(shares) or (max(shares) < 1 and self._random.random() > max(shares) ** 0.5):
            return None
        counts = [self._taken[shape, action] for action in actions]
        fewest = min(count for count, own in zip(counts, shares, strict=True) if own == max(shares))
        freshness = [0.1 ** min(max(count - fewest, 0), 50) for count in counts]
        pulls = [self._space.pull(source, action) for action in actions]
        (chosen,) = self._random.choices(actions, list(map(math.prod, zip(freshness, shares, pulls, strict=True))))
        self._taken[shape, chosen] += 1
        return chosen

    def _draw(self, name: str, parent: Member, shape: Shape) -> Proposal | None:
        random, source, parents = self._random, parent.trial.source, [parent.trial]
        focus = Focus(source, parent.trial.launches, self._timed.get(shape, ()), self._dead_ends[shape].keys)
        elsewhere = [other for key, other in self._populations.items() if key != shape and other.members]
        if name in self._moves:
            promise = self._moves[name].promise
            least = share(parent.trial, promise) if promise and promise.torch_ops else 0
            action = self._freshest(source, self._moves[name].actions(source), shape, focus, least)
        elif name == "migrate":
            other = random.choice(elsewhere).select(random).trial if elsewhere else parent.trial
            return Proposal.of(other.source, shape, name, [other]) if other.source != source else None
        elif name == "crossover":
            mates = random.choice(elsewhere) if elsewhere and random.random() < 1 / 3 else self._populations[shape]
            parents.append(mates.select(random).trial)
            action = setting(name, source, crossover(source, parents[1].source, random, focus.of_site, self._space))
        elif name == "forecast":
            action = setting(name, source, self._surrogate.child(parent, random, focus.of_site, self._space))
        else:
            action = setting(name, source, resample(source, random, _RESAMPLE_CHANCES, focus.of_site, self._space))
        try:
            child = (self._moves[name].take if name in self._moves else set_knobs)(source, action) if action else source
        except NotApplicable:
            return None
        return Proposal.of(child, shape, name, parents, action) if child != source else None
