"""The loop: propose, khash, compile, binary hash, check and time, record."""

import asyncio
import math
import time
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any, Protocol

from harness import Harness, Status, Verdict
from harness.values.build import Build
from search.evolve import Proposal, Sampler
from search.evolve.openings import Openings
from search.evolve.sampler import DRAFT, Forward, Impatient, Steerable
from search.loop.fingerprint import fingerprint
from search.loop.lanes import Lanes
from search.loop.leaders import Leaders, with_verdict
from search.loop.schedule import Schedule
from search.loop.seen import Seen
from search.moves.pin_config import PIN_CONFIG
from search.record.recorder import Recorder
from search.record.trial import Exchange, Trial
from search.spaces.limits import Limits, Pipeline
from search.spaces.priors import element_bytes
from search.spaces.space import WHOLE, Space

_BUILD_LIMIT_S = 20
_STRAGGLER_S, _STRAGGLER_AT_MOST_S = 0.5, 3.0
_GUEST_POLL_S = 0.1


class Guest(Protocol):
    """A source of candidates that works at its own pace, through `Loop.offer`."""

    @property
    def rows_wanted(self) -> int: ...

    async def run(self) -> None: ...


class Loop:
    def __init__(
        self,
        harness: Harness,
        sampler: Sampler,
        recorder: Recorder,
        trials: int | None,
        go_on: bool,
        space: Space = WHOLE,
        limits: Limits | None = None,
    ) -> None:
        self.harness, self.sampler, self.recorder, self.space = harness, sampler, recorder, space
        self.limits = limits or Limits(harness.survey.card, element_bytes(harness.task.dtype))
        if isinstance(sampler, Steerable):
            sampler.steer(space)
        self._flying = 0
        self.leaders = Leaders(harness, sampler.glimpse if isinstance(sampler, Impatient) else None)
        self.seen = Seen()
        self.schedule = Schedule(harness.survey, harness.task.metric)
        self.stopping = False
        self._limit, self._go_on = math.inf if trials is None else trials, go_on
        self.openings = Openings()
        self._pace = Lanes()
        parts = (self.seen, self.leaders, self.schedule, self.openings, self._pace, sampler)
        recorder.observers += [part.observe for part in parts]

    async def attempt(self, proposal: Proposal, propose_s: float = 0.0, said: Exchange | None = None) -> Trial:
        """Take one candidate through every stage that it survives."""
        source, shape, record, limits = proposal.source, proposal.shape, self.recorder.record, self.limits
        trial, loops = await self._read(proposal, said, propose_s)

        key = (shape, "khash", trial.khash)
        if proposal.generation and (original := await self.seen.original(key)) is not None:
            return record(replace(_duplicate(trial, original, "khash"), **self.seen.labels(original)))
        with self.seen.claim(key):
            seed = self.leaders.seeds.get(shape)
            if seed and (too_large := limits.before(limits.buffer_bytes(loops, trial.knobs, seed.launches))):
                return record(with_verdict(trial, too_large))
            # A draft goes ahead of the mutants. None of its kernels is in the cache, and a network's has dozens.
            if is_draft := proposal.move == DRAFT:
                await self.harness.compile_kernels(source, shape)
            limit_s = self._build_limit_s() if proposal.parents else math.inf
            build = await self.harness.build(source, shape, limit_s, urgent=is_draft)
            trial = replace(trial, compile_s=build.seconds)
            if isinstance(build, Verdict):
                return record(with_verdict(trial, build))
            trial = _with_build(trial, build)
            limits.learn(limits.buffer_bytes(loops, trial.knobs, (seed or build).launches), build)
            if seed and (unfit := limits.after(build) or _miscompiled(proposal, build)):
                return record(with_verdict(trial, unfit))

            key = (shape, "binary", build.binary_hash or trial.khash)
            if proposal.generation and (original := await self.seen.original(key)) is not None:
                return record(_duplicate(trial, original, "binary"))
            with self.seen.claim(key):
                verdict = await self.harness.trial(source, shape, build, self.leaders.to_beat_us(shape), is_draft)
                trial = replace(with_verdict(trial, verdict), judge_s=verdict.seconds)
                return await self.leaders.challenge(trial, record)

    async def offer(
        self, proposal: Proposal, said: Exchange | None = None, failed: Verdict | None = None
    ) -> Trial | None:
        """Attempt a candidate from outside the sampler, or record that it `failed`. None if the run has no room."""
        if self.stopping or self.recorder.count + self._flying >= self._limit:
            return None
        if failed:
            return await self._launch(self._refuse(proposal, said, failed))
        return await self._launch(self.attempt(proposal, said=said))

    async def replant(self, proposal: Proposal, said: Exchange | None = None) -> Trial | None:
        """Make a proposal the first leader of the shapes that have none, if it passes on all of them."""
        if not (verdict := await self.harness.gate(proposal.source, full_timing=False)).ok:
            return await self.offer(proposal, said, verdict)
        trial = None
        for shape in (shape for shape in self.harness.survey.timed_shapes if shape not in self.leaders.best):
            trial = await self.offer(replace(proposal, shape=shape), None if trial else said) or trial
            if not (trial and trial.leader):
                break
        return trial

    async def search(self, *guests: Guest) -> None:
        """Keep enough candidates in flight that neither the compile workers nor the GPU wait."""
        flying: set[asyncio.Task[Any]] = set()
        running = {asyncio.create_task(guest.run()): guest for guest in guests}
        beside = set(running)
        try:
            while True:
                # The sampler is the quicker, and would use up the run's trials before a guest had its say.
                kept = min(sum(running[task].rows_wanted for task in beside), self._limit / 2)
                while len(flying) < self._lanes() and (started := self._start(kept)):
                    flying.add(started)
                    # Proposing takes a while, and a worker's reply should not wait for a run of proposals.
                    await asyncio.sleep(0)
                # Once the gains have ended, a straggler is not worth waiting for.
                patience = None if self._go_on or self.schedule.gaining() else self._straggler_s()
                if is_awaited := bool(beside) and (self._flying or not self.stopping):
                    patience = _GUEST_POLL_S
                done = await _first_done(flying | beside, patience) if flying or is_awaited else set()
                if not (done or self.leaders.contests or is_awaited):
                    return
                flying, beside = flying - done, beside - done
                for task in done:
                    task.result()
        finally:
            for task in flying | beside:
                task.cancel()
            await asyncio.gather(*flying, *beside, return_exceptions=True)

    def has_room(self, beyond: int = 0) -> bool:
        return self.recorder.count + beyond < self._limit

    def _lanes(self) -> int:
        """Early on most trials are challengers, and the GPU would idle while their gates compile."""
        usual = self._pace.count(self.harness.parallelism, self.harness.executor.judges)
        return usual + min(usual, self.leaders.challengers) * self.harness.survey.timed

    async def _read(
        self, proposal: Proposal, said: Exchange | None, propose_s: float = 0.0
    ) -> tuple[Trial, tuple[Pipeline, ...]]:
        digest, knobs, loops, hash_s = await self.harness.aside(fingerprint, proposal.source)
        given = vars(proposal) | (vars(said) if said else {})
        trial = Trial(-1, **given, khash=digest, status=Status.OK, knobs=knobs, propose_s=propose_s, hash_s=hash_s)
        return trial, loops

    async def _refuse(self, proposal: Proposal, said: Exchange | None, verdict: Verdict) -> Trial:
        trial, _ = await self._read(proposal, said)
        return self.recorder.record(with_verdict(trial, verdict))

    def _launch(self, attempt: Coroutine[Any, Any, Trial]) -> asyncio.Task[Trial]:
        """It counts against the run's trials from now on."""

        def land(_: object) -> None:
            self._flying -= 1

        self._flying += 1
        task = asyncio.create_task(attempt)
        task.add_done_callback(land)
        return task

    def _start(self, kept: float) -> asyncio.Task[Trial] | None:
        while not self.stopping and self.recorder.count + self._flying + kept < self._limit:
            if opening := self._promising() or self.openings.next():
                return self._launch(self.attempt(opening))
            if self.openings.awaited or (shape := self.schedule.next_shape(self._go_on)) is None:
                break
            began = time.monotonic()
            if proposal := self.sampler.propose(shape):
                proposal = replace(proposal, source=self.space.confine(proposal.source))
                return self._launch(self.attempt(proposal, time.monotonic() - began))
            self.schedule.close(shape)
        return None

    def _promising(self) -> Proposal | None:
        if not isinstance(self.sampler, Forward):
            return None
        found = next(filter(None, map(self.sampler.promising, self.leaders.best)), None)
        return found and replace(found, source=self.space.confine(found.source))

    def _straggler_s(self) -> float:
        """One that takes far longer than the leaders did is seldom a winner."""
        slowest = max((at.compile_s + at.judge_s for at in self.leaders.best.values()), default=math.inf)
        return min(_STRAGGLER_S + 2 * slowest, _STRAGGLER_AT_MOST_S)

    def _build_limit_s(self) -> float:
        """A mutant that compiles this much slower than the seed is spilling, and would hold a worker for nothing."""
        return _BUILD_LIMIT_S + 10 * max((seed.compile_s for seed in self.leaders.seeds.values()), default=math.inf)


async def _first_done(tasks: set[asyncio.Task[Any]], timeout: float | None) -> set[asyncio.Task[Any]]:
    return (await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED))[0]


def _duplicate(trial: Trial, original: int, by: str) -> Trial:
    what = "program" if by == "khash" else "binaries, launches and host work"
    reason = f"the same {what} as trial {original}"
    return replace(trial, status=Status.DUPLICATE, reason=reason, duplicate_of=original, duplicate_by=by)


def _miscompiled(proposal: Proposal, build: Build) -> Verdict | None:
    """No test could be relied on to show it. A pinned config is one that the seed may run anyway."""
    if not build.miscompiled or proposal.move == PIN_CONFIG.name:
        return None
    return Verdict(Status.COMPILE_ERROR, build.miscompiled)


def _with_build(trial: Trial, build: Build) -> Trial:
    facts: tuple[str, ...] = ("binary_hash", "estimate", "registers", "spills", "shared_bytes", "flags")
    facts += ("launches", "torch_ops", "moved_bytes", "spatial_state")
    return replace(trial, **{name: getattr(build, name) for name in facts})
