"""Trials run side by side, so gains turn up in siblings. Each is taken again on the fastest of its line."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from harness.values.verdict import Shape, Status
from search.evolve.population import HOPELESS
from search.evolve.sampler import Proposal
from search.moves import Action, Move, NotApplicable
from search.moves.knob import fits, set_knobs
from search.record.trial import Trial
from search.sites.sites import Value

# Trials are not timed in turns, so a smaller step may be noise.
_GAIN = 0.97


@dataclass(frozen=True)
class _Step:
    """What is kept of every right trial. Its source is not, since a run has thousands."""

    cost: float
    knobs: Mapping[str, Value]
    line: int
    """The seed or the draft that it descends from."""
    taken: frozenset[Action | None]
    """On the way from there."""


class Gains:
    def __init__(self, moves: Mapping[str, Move]) -> None:
        self._moves = moves
        self._steps: dict[int, _Step] = {}
        self._heads: dict[Shape, dict[int, Trial]] = defaultdict(dict)
        self._owed: dict[tuple[Shape, int], dict[Action, tuple[float, _Step]]] = defaultdict(dict)
        """What each action left of its parent's time, and that parent."""

    def observe(self, trial: Trial) -> None:
        if trial.status is not Status.OK:
            return
        parent = self._steps.get(trial.parents[0]) if trial.parents else None
        line, taken = (parent.line, parent.taken | {trial.action}) if parent else (trial.trial, frozenset())
        self._steps[trial.trial] = _Step(trial.cost, trial.knobs, line, taken)
        head = self._heads[trial.shape].get(line)
        # A seed may hold an autotuner, which its children have pinned.
        if not head or not head.generation or trial.leader or trial.cost < _GAIN * head.cost:
            self._heads[trial.shape][line] = trial
        if parent and trial.action and trial.cost < _GAIN * parent.cost:
            self._owed[trial.shape, line][trial.action] = trial.cost / parent.cost, parent

    def next(self, shape: Shape) -> Proposal | None:
        """The largest gain that a line's fastest lacks. It is owed again only if it gains there too."""
        heads = sorted(self._heads[shape].values(), key=lambda at: at.cost)
        for head in (at for at in heads if at.cost < HOPELESS * heads[0].cost):
            step = self._steps[head.trial]
            owed = self._owed[shape, step.line]
            for action in sorted((at for at in owed if at not in step.taken), key=lambda at: owed[at][0]):
                with suppress(NotApplicable):
                    source = self._again(action, owed.pop(action)[1], head)
                    return Proposal.of(source, shape, action.move, [head], action)
        return None

    def _again(self, action: Action, parent: _Step, head: Trial) -> str:
        if not action.knobs:
            if action.move not in self._moves:
                raise NotApplicable("a resumed run no longer has that move")
            return self._moves[action.move].take(head.source, action)
        is_alike = all(key in head.knobs and head.knobs[key] == parent.knobs.get(key) for key in action.knobs)
        if not (is_alike and fits(head.source, action.knobs)):
            raise NotApplicable("those knobs have been tuned since")
        return set_knobs(head.source, action)
