"""`--sampler random`: every knob of the seed drawn afresh each time. It is the baseline for the other samplers."""

from collections import defaultdict
from collections.abc import Sequence
from random import Random

from harness.values.verdict import Shape, Status
from search.evolve.focus import is_judged
from search.evolve.recombine import pinned_at_random, resample
from search.evolve.sampler import Proposal
from search.moves import Move
from search.moves.knob import set_knobs, setting
from search.moves.pin_config import PIN_CONFIG
from search.record.trial import Trial
from search.spaces.space import WHOLE, Space

_DRAWS = 50


class Uniform:
    def __init__(self, random: Random, moves: Sequence[Move]) -> None:
        self._random = random
        self._seeds: dict[Shape, Trial] = {}
        self._space = WHOLE

    def steer(self, space: Space) -> None:
        self._space = space

    def observe(self, trial: Trial) -> None:
        if trial.status is not Status.OK:
            return
        seed = self._seeds.setdefault(trial.shape, trial)
        if trial.move == PIN_CONFIG.name and not (seed.parents or PIN_CONFIG.actions(seed.source)):
            self._seeds[trial.shape] = trial

    def propose(self, shape: Shape) -> Proposal | None:
        seed = self._seeds[shape]
        for _ in range(_DRAWS):
            source = pinned_at_random(seed.source, self._random)
            share = is_judged(seed) if source == seed.source else bool
            action = setting(
                "resample", source, resample(source, self._random, defaultdict(lambda: 1.0), share, self._space)
            )
            if (child := set_knobs(source, action)) != seed.source:
                return Proposal.of(child, shape, action.move, [seed], action if source == seed.source else None)
        return None
