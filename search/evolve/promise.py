"""The structures that a leader's profile calls for. They are tried before its knobs are polished."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from harness.values.verdict import Launch, Shape
from search.evolve.population import HOPELESS
from search.evolve.sampler import Proposal
from search.ir.kernel import multiplying
from search.moves import Action, Move, NotApplicable
from search.moves.move import CONVOLUTION, ON_CONVOLUTIONS, Promise
from search.record.trial import Trial

_LEAST_SHARE = 0.05
_FEW_PER_SM = 2
_SHORT_US = 20
# One that did not pay may yet pay beside another.
_MOST_TRIES = 2


class Promises:
    def __init__(self, moves: Iterable[Move]) -> None:
        self._moves = [(move, move.promise) for move in moves if move.promise]
        self._waiting: dict[Shape, Iterator[Proposal]] = defaultdict(lambda: iter(()))
        self._rivals: dict[Shape, Iterator[Proposal]] = defaultdict(lambda: iter(()))
        self._structures: dict[Shape, object] = {}
        self._tries: Counter[tuple[Shape, Action | None]] = Counter()
        self._trials: Counter[Shape] = Counter()
        self._leaders: dict[Shape, Trial] = {}

    def observe(self, trial: Trial) -> None:
        shape = trial.shape
        self._tries[shape, trial.action] += 1
        self._trials[shape] += 1
        if trial.leader:
            self._leaders[shape] = trial
        if shape in self._leaders and any(promise.after == self._trials[shape] for _, promise in self._moves):
            self._waiting[shape] = self._for(self._leaders[shape])

    def is_due(self, move: Move, shape: Shape) -> bool:
        return not move.promise or move.promise.after <= self._trials[shape]

    def follow(self, trial: Trial, structure: object) -> None:
        """Turn to this one, if its structure is another than the last one's."""
        if self._structures.get(trial.shape) != structure:
            self._structures[trial.shape], self._waiting[trial.shape] = structure, self._for(trial)

    def consider(self, rival: Trial) -> None:
        """One that begins a line of its own may be a single rewrite away from the lead."""
        leader = self._leaders.get(rival.shape)
        if leader and rival.cost < HOPELESS * leader.cost:
            self._rivals[rival.shape] = itertools.chain(self._rivals[rival.shape], self._for(rival))

    def next(self, shape: Shape) -> Proposal | None:
        return next(self._waiting[shape], None) or next(self._rivals[shape], None)

    def _for(self, trial: Trial) -> Iterator[Proposal]:
        due = ((move, promise) for move, promise in self._moves if self.is_due(move, trial.shape))
        possible = ((move, promise) for move, promise in due if _most(trial, promise) >= _LEAST_SHARE)
        actions = [
            (share(trial, ON_CONVOLUTIONS if at.target.startswith(f"{CONVOLUTION} ") else promise, at.kernel), move, at)
            for move, promise in possible
            for at in move.actions(trial.source)
        ]
        for own, move, action in sorted(actions, key=lambda at: -at[0] * at[1].weight):
            if own >= _LEAST_SHARE and self._tries[trial.shape, action] < _MOST_TRIES:
                with suppress(NotApplicable):
                    yield Proposal.of(move.take(trial.source, action), trial.shape, move.name, [trial], action)


def share(trial: Trial, promise: Promise, kernel: str = "") -> float:
    """The part of the call's time that the move acts on, in this kernel or in any."""
    whole = sum(map(_us, (*trial.launches, *trial.torch_ops)))
    if promise.torch_ops:
        own = [at for at in trial.torch_ops if re.match(promise.torch_ops, at.kernel)]
    elif promise.short_kernels:
        has_short = any(_us(at) < _SHORT_US * at.count for at in trial.launches)
        own = list(trial.launches) * (len(trial.launches) > 1 and has_short)
    else:
        own = [at for at in trial.launches if kernel in ("", at.kernel)]
        own = [at for at in own if not promise.products or at.kernel in multiplying(trial.source)]
        own = [at for at in own if not promise.few_programs or (at.programs_per_sm or _FEW_PER_SM) < _FEW_PER_SM]
    return sum(map(_us, own)) / whole if whole else 0.0


def _most(trial: Trial, promise: Promise) -> float:
    return max(share(trial, promise), promise.convolutions * share(trial, ON_CONVOLUTIONS))


def _us(launch: Launch) -> float:
    return launch.latency_us or launch.estimate or 0.0
