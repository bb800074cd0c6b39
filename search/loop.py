"""The loop: propose, khash, compile, binary hash, check and time, record."""

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import replace

from harness import Harness, Status, Verdict
from harness.compile.build import Build
from search.evolve import Proposal, Sampler
from search.evolve.openings import Openings
from search.leaders import Leaders, with_verdict
from search.moves.int64 import INT64
from search.moves.pin_config import PIN_CONFIG
from search.record.recorder import Recorder
from search.record.trial import Trial
from search.schedule import Schedule
from search.seen import Seen
from search.source.fingerprint import fingerprint

_BUILD_LIMIT_S = 20
_STRAGGLER_S = 3


class Loop:
    def __init__(self, harness: Harness, sampler: Sampler, recorder: Recorder, trials: int | None, go_on: bool) -> None:
        self.harness, self.sampler, self.recorder = harness, sampler, recorder
        self.leaders, self.seen = Leaders(harness), Seen()
        self.schedule = Schedule(harness.survey, harness.task.metric)
        self.stopping = False
        self._limit, self._go_on = math.inf if trials is None else trials, go_on
        self.openings = Openings()
        parts = (self.seen, self.leaders, self.schedule, self.openings, sampler)
        recorder.observers += [part.observe for part in parts]

    async def attempt(self, proposal: Proposal, propose_s: float = 0.0) -> Trial:
        """Take one candidate through every stage that it survives."""
        source, shape, record = proposal.source, proposal.shape, self.recorder.record
        digest, knobs, hash_s = await self.harness.aside(fingerprint, source)
        trial = Trial(
            -1, **vars(proposal), khash=digest, status=Status.OK, knobs=knobs, propose_s=propose_s, hash_s=hash_s
        )

        key = (shape, "khash", trial.khash)
        if proposal.parents and (original := await self.seen.original(key)) is not None:
            return record(replace(_duplicate(trial, original, "khash"), **self.seen.labels(original)))
        with self.seen.claim(key):
            build = await self.harness.build(source, shape, self._build_limit_s() if proposal.parents else math.inf)
            trial = replace(trial, compile_s=build.seconds)
            if isinstance(build, Verdict):
                return record(with_verdict(trial, build))
            trial = _with_build(trial, build)

            key = (shape, "binary", build.binary_hash or trial.khash)
            if proposal.parents and (original := await self.seen.original(key)) is not None:
                return record(_duplicate(trial, original, "binary"))
            with self.seen.claim(key):
                verdict = await self.harness.trial(source, shape, build, self.leaders.to_beat_us(shape))
                trial = replace(with_verdict(trial, verdict), judge_s=verdict.seconds)
                return await self.leaders.challenge(trial, record)

    async def plant(self, seed: str, pinned: Sequence[str] = ()) -> Trial | None:
        """Make the seed the first leader of every shape. Returns the trial in which it failed, if it did.

        `pinned` is the seed without its autotuners, once for each config. They are the first population.
        """
        for shape in self.harness.survey.timed_shapes:
            if shape not in self.leaders.best and self.has_room():
                trial = await self.attempt(Proposal(seed, shape, "seed"))
                if not (trial.leader or await self._widened(trial) or await self._unhooked(trial, pinned)):
                    return trial
        for shape, first in self.leaders.seeds.items():
            self.openings.add([Proposal.of(source, shape, PIN_CONFIG.name, [first]) for source in pinned], first=True)
        return None

    async def _widened(self, seed: Trial) -> bool:
        """Whether 64-bit offsets cure a seed that failed on a tensor too large for 32."""
        sizes = [math.prod(size) for size in self.harness.survey.signatures[seed.shape] if isinstance(size, tuple)]
        source = seed.source
        while max(sizes, default=0) >= 2**31 and (variants := INT64.variants(source)):
            source = variants[0]
        if source == seed.source or not self.has_room():
            return False
        return (await self.attempt(Proposal.of(source, seed.shape, INT64.name, [seed]))).leader

    async def _unhooked(self, seed: Trial, pinned: Sequence[str]) -> bool:
        """Whether pinning cures it. An autotuner runs its kernel many times, which spoils work done in place."""
        if seed.status is not Status.WRONG or not pinned or not self.has_room():
            return False
        return (await self.attempt(Proposal.of(pinned[0], seed.shape, PIN_CONFIG.name, [seed]))).leader

    async def search(self) -> None:
        """Keep enough candidates in flight that neither the compile workers nor the GPU wait."""
        flying: set[asyncio.Task[Trial]] = set()
        try:
            while True:
                while len(flying) < self.harness.parallelism * 3 // 2 and (started := self._start(len(flying))):
                    flying.add(started)
                    # Proposing takes a while, and a worker's reply should not wait for a run of proposals.
                    await asyncio.sleep(0)
                # Once the gains have ended, a straggler is not worth waiting for.
                patience = None if self._go_on or self.schedule.gaining() else _STRAGGLER_S
                done = await _first_done(flying, patience) if flying else set()
                if not (done or self.leaders.contests):
                    return
                flying -= done
                for task in done:
                    task.result()
        finally:
            for task in flying:
                task.cancel()
            await asyncio.gather(*flying, return_exceptions=True)

    def has_room(self) -> bool:
        return self.recorder.count < self._limit

    def _start(self, flying: int) -> asyncio.Task[Trial] | None:
        while not self.stopping and self.recorder.count + flying < self._limit:
            if opening := self.openings.next():
                return asyncio.create_task(self.attempt(opening))
            if self.openings.awaited or (shape := self.schedule.next_shape(self._go_on)) is None:
                break
            began = time.monotonic()
            if proposal := self.sampler.propose(shape):
                return asyncio.create_task(self.attempt(proposal, time.monotonic() - began))
            self.schedule.close(shape)
        return None

    def _build_limit_s(self) -> float:
        """A mutant that compiles this much slower than the seed is spilling, and would hold a worker for nothing."""
        return _BUILD_LIMIT_S + 10 * max((seed.compile_s for seed in self.leaders.seeds.values()), default=math.inf)


async def _first_done(tasks: set[asyncio.Task[Trial]], timeout: float | None) -> set[asyncio.Task[Trial]]:
    return (await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED))[0]


def _duplicate(trial: Trial, original: int, by: str) -> Trial:
    what = "program" if by == "khash" else "binaries, launches and host work"
    reason = f"the same {what} as trial {original}"
    return replace(trial, status=Status.DUPLICATE, reason=reason, duplicate_of=original, duplicate_by=by)


def _with_build(trial: Trial, build: Build) -> Trial:
    facts: tuple[str, ...] = ("binary_hash", "estimate", "registers", "spills", "shared_bytes", "flags")
    facts += ("launches", "moved_bytes", "spatial_state")
    return replace(trial, **{name: getattr(build, name) for name in facts})
