"""A search on a recorded space."""

import math
import statistics
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from harness import Status
from harness.values.card import TYPICAL
from harness.values.verdict import Launch
from search.driver.steering import first_candidates
from search.evolve import Proposal, SamplerFactory
from search.evolve.sampler import Forward, Sampler, Steerable
from search.evolve.warm import Lesson
from search.ir.kernel import launched
from search.moves import allowed
from search.record.trial import Trial
from search.replay.recorded import Recorded
from search.sites.sites import knob_values
from search.source.canonical import khash
from search.source.interface import interface
from search.spaces.priors import element_bytes, priors_for
from search.spaces.space import Space

WITHIN = 0.02
_DRAWS_PER_SETTING = 10


def trials_to_optimum(
    recorded: Recorded,
    factory: SamplerFactory,
    seed: int,
    priors: bool = False,
    lessons: Sequence[Lesson] = (),
    in_flight: int = 1,
) -> float:
    """How many candidates are compiled until one is within 2% of the best; infinite if the sampler never gets there.

    A repeated source is free, as it is in a run. With `in_flight` above 1, a result comes that many proposals late.
    """
    known = priors_for(recorded.algorithm, recorded.capability, recorded.dtype) if priors and recorded.algorithm else ()
    card = next((at for at in TYPICAL if at.capability == recorded.capability), None)
    room = card.shared_bytes / element_bytes(recorded.dtype) if card else math.inf
    space, moves = Space(recorded.choices, priors=known, room=room), allowed(structural=False)
    sampler, book = factory(Random(seed), moves), _Book(recorded)
    if isinstance(sampler, Steerable):
        sampler.steer(space)
    sampler.observe(first := book.trial(Proposal(recorded.source, recorded.shape, "seed")))
    openings, flying = deque(first_candidates(first, space, lessons, moves)), deque[Proposal]()
    goal = (1 + WITHIN) * recorded.readings[recorded.best].cost
    while book.best > goal and book.rows < _DRAWS_PER_SETTING * len(recorded.readings):
        while len(flying) < in_flight and (proposal := _next(sampler, openings, first)):
            flying.append(replace(proposal, source=space.confine(proposal.source)))
        if not flying:
            break
        sampler.observe(book.trial(flying.popleft()))
    return book.compiled if book.best <= goal else math.inf


def _next(sampler: Sampler, openings: deque[Proposal], first: Trial) -> Proposal | None:
    """In the loop's order."""
    urgent = sampler.promising(first.shape) if isinstance(sampler, Forward) else None
    return urgent or (openings.popleft() if openings else sampler.propose(first.shape))


def lesson_of(recorded: Recorded) -> Lesson:
    seed, best = recorded.source, recorded.source_at(recorded.best)
    return Lesson(khash(seed), recorded.l1, recorded.l2, recorded.shape, best, interface=interface(seed))


def quartiles(counts: Sequence[float]) -> tuple[float, float, float]:
    """Each is one of the counts, so a search that never got there need not be averaged."""
    ordered = sorted(counts)
    return ordered[len(ordered) // 4], statistics.median_high(ordered), ordered[3 * len(ordered) // 4]


def rank_correlation(recorded: Recorded) -> float | None:
    """Spearman's, between the estimate and the measured time, over the distinct right binaries."""
    timed = {
        at.binary_hash: (at.estimate, at.latency_us)
        for at in recorded.readings.values()
        if at.latency_us and at.estimate
    }
    try:
        return (
            statistics.correlation(*(_ranks(column) for column in zip(*timed.values(), strict=True))) if timed else None
        )
    except statistics.StatisticsError:
        return None


def _ranks(values: Sequence[float]) -> list[float]:
    """Ties share their mean rank."""
    ordered = sorted(values)
    return [(bisect_left(ordered, value) + bisect_right(ordered, value)) / 2 for value in values]


class _Book:
    """Turns proposals into the trials that a run would have recorded."""

    def __init__(self, recorded: Recorded) -> None:
        self.rows, self.compiled, self.best = 0, 0, math.inf
        self._recorded = recorded
        self._launches = tuple(Launch(at.name, estimate=1.0) for at in launched(recorded.source))
        self._originals: dict[object, int] = {}

    def trial(self, proposal: Proposal) -> Trial:
        recorded, knobs = self._recorded, knob_values(proposal.source)
        reading, setting = recorded.reading_of(proposal.source), tuple(knobs.values())
        digest = str(hash(proposal.source)) if proposal.parents else khash(proposal.source)
        trial = Trial(self.rows, **vars(proposal), khash=digest, status=reading.status, knobs=knobs)
        trial = replace(trial, l1=recorded.l1, l2=recorded.l2, launches=self._launches)
        self.rows += 1
        self.compiled += setting not in self._originals
        original = self._originals.setdefault(reading.binary_hash or setting, trial.trial)
        self._originals.setdefault(setting, original)
        if original != trial.trial:
            return replace(trial, status=Status.DUPLICATE, duplicate_of=original)
        leader, self.best = reading.cost < self.best, min(self.best, reading.cost)
        return replace(trial, latency_us=reading.latency_us, estimate=reading.estimate, leader=leader)
