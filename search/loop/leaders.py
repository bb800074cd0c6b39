"""Each shape's fastest candidate. To lead, a candidate must win an interleaved duel and pass the full gate."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

from harness import Figures, Harness, Status, Verdict
from harness.values.draft import is_partial_draft
from harness.values.verdict import LONG_US, Launch, Shape
from search.moves import stabilize
from search.moves.pin_config import PIN_CONFIG
from search.record.trial import Trial

# Interleaved medians of one kernel agree to about 0.1%, so a smaller lead is luck.
_MARGIN = 0.998
_UNTIMED_MARGIN = 0.99
# A network's gate takes seconds, during which its draft would wait, and the host adds this much noise to its times.
_NETWORK_MARGIN = 0.97
_FAR_AHEAD = 0.8
_DUEL_ROUNDS = 12
_LONG_DUEL_ROUNDS = 4
# Trials are not timed in turns, so the fastest config may read as the second or third.
_PINNED = 3


def with_verdict(trial: Trial, verdict: Verdict) -> Trial:
    """The trial with the verdict's status, and with its first shape's timing or none."""
    figures = verdict.shapes[0] if verdict.ok and verdict.shapes else Figures(trial.shape)
    return replace(
        trial,
        status=verdict.status,
        reason=verdict.reason,
        error=verdict.error,
        latency_us=figures.latency_us,
        throughput=figures.throughput,
        spread=figures.spread,
        samples=figures.samples,
    )


class Leaders:
    def __init__(self, harness: Harness, on_challenge: Callable[[Trial], None] | None = None) -> None:
        self._harness, self._on_challenge = harness, on_challenge
        self._margin = _margin(harness)
        self._queues: dict[Shape, list[Trial]] = defaultdict(list)
        self._contested: set[Shape] = set()
        self._one_left = asyncio.Event()
        self._passed: set[str] = set()
        self._is_repaired = False
        self.gated: dict[tuple[str, Shape], Verdict] = {}
        """The gates that were passed in this command."""
        self.seeds: dict[Shape, Trial] = {}
        self.best: dict[Shape, Trial] = {}
        self.history: dict[Shape, list[Trial]] = defaultdict(list)
        """Each shape's leaders, from the seed to the best."""
        self.pinned: dict[Shape, list[Trial]] = {}
        """The fastest few of the seed's own configs, in order, where it has an autotuner."""

    @property
    def contests(self) -> int:
        """How many duels or gates are under way."""
        return len(self._contested)

    @property
    def challengers(self) -> int:
        """How many trials are in a contest, or wait for one."""
        return sum(map(len, self._queues.values()))

    @property
    def patience_s(self) -> float:
        """How long a contest may take that is worth finishing when the time is up. 0 if none waits."""
        pairs = ((trial, self.best[shape]) for shape in self.best for trial in self._queues[shape])
        return 2 * max((leader.gate_s for trial, leader in pairs if trial.cost < _FAR_AHEAD * leader.cost), default=0)

    @property
    def cures(self) -> list[str]:
        """The moves without which the seed fails."""
        moves = [first.move for first in self.seeds.values() if first.parents]
        # A cure of the repaired seed holds the repair too.
        return list(dict.fromkeys([stabilize.NAME, *moves] if moves and self._is_repaired else moves))

    def observe(self, trial: Trial) -> None:
        if trial.move == PIN_CONFIG.name and trial.generation == 1 and trial.status is Status.OK:
            ranked = sorted([*self.pinned.get(trial.shape, ()), trial], key=lambda at: at.cost)
            self.pinned[trial.shape] = ranked[:_PINNED]
        self._is_repaired |= trial.move == stabilize.NAME
        if trial.leader:
            self.history[trial.shape].append(trial)
            self.seeds.setdefault(trial.shape, trial)
            self.best[trial.shape] = trial
            self._passed.add(trial.khash)

    def to_beat_us(self, shape: Shape) -> float | None:
        return self.best[shape].latency_us if shape in self.best else None

    async def challenge(self, trial: Trial, record: Callable[[Trial], Trial]) -> Trial:
        """Record a trial, as the leader if it earns that. A shape's challengers go one at a time, fastest first.

        One that a new leader beats leaves at once. It holds a place in flight, and the next gate may take seconds.
        """
        if not self._looks_faster(trial):
            return record(trial)
        if self._on_challenge:
            self._on_challenge(trial)
        (queue := self._queues[trial.shape]).append(trial)
        try:
            while self._looks_faster(trial):
                if trial.shape not in self._contested and trial is min(queue, key=lambda at: at.cost):
                    return record(await self._timed_contest(trial))
                await self._one_left.wait()
            return record(trial)
        finally:
            queue.remove(trial)
            self._one_left.set()
            self._one_left.clear()

    async def _timed_contest(self, trial: Trial) -> Trial:
        began = time.monotonic()
        self._contested.add(trial.shape)
        try:
            return replace(await self._contest(trial), gate_s=time.monotonic() - began)
        finally:
            self._contested.remove(trial.shape)

    def _looks_faster(self, trial: Trial) -> bool:
        leader = self.best.get(trial.shape)
        return trial.status is Status.OK and (leader is None or trial.cost < self._margin * leader.cost)

    async def _contest(self, trial: Trial) -> Trial:
        harness, leader = self._harness, self.best.get(trial.shape)
        if leader and harness.survey.timed:
            rounds = _LONG_DUEL_ROUNDS if leader.cost > LONG_US else _DUEL_ROUNDS
            duel = await harness.race((trial.source, leader.source), trial.shape, rounds)
            trial = with_verdict(trial, duel)
            if not duel.ok or trial.cost >= self._margin * (duel.shapes[1].latency_us or 0):
                return trial
        # The check shapes are the same for every timed shape, so a candidate faces them once.
        own_size = is_partial_draft(trial.source)
        small = trial.khash not in self._passed or own_size
        seed = self.seeds[trial.shape].source if leader else None
        gate = await harness.gate(
            trial.source, (trial.shape,), small=small, full_timing=False, seed=seed, own_size=own_size
        )
        if not gate.ok:
            return with_verdict(trial, gate)
        self.gated[trial.source, trial.shape] = gate
        kernel_us = dict(times for figures in gate.shapes for times in figures.kernel_us)
        torch_us = dict(times for figures in gate.shapes for times in figures.torch_us)
        timed = _with_times(trial.launches, kernel_us), _with_times(trial.torch_ops, torch_us)
        return replace(trial, leader=True, launches=timed[0], torch_ops=timed[1])


def _margin(harness: Harness) -> float:
    if not harness.survey.timed:
        return _UNTIMED_MARGIN
    return _NETWORK_MARGIN if harness.task.is_model and harness.survey.is_network else _MARGIN


def _with_times(launches: tuple[Launch, ...], kernel_us: dict[str, float]) -> tuple[Launch, ...]:
    """A kernel's time goes to its launches in equal parts."""
    launches = launches or tuple(map(Launch, kernel_us))
    counts = Counter(launch.kernel for launch in launches)
    return tuple(
        replace(at, latency_us=round(kernel_us[at.kernel] / counts[at.kernel], 2)) if at.kernel in kernel_us else at
        for at in launches
    )
