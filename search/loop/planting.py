"""Makes the seed each shape's first leader, and cures it where it fails in a way that khone knows."""

import asyncio
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Protocol

from harness import Status, Verdict
from harness.client.admission import advise, fit_to_seed
from harness.client.causes import with_cause
from harness.values.verdict import NO_LAUNCH, Configs
from search.evolve.openings import MOST, pinned_seeds, stand_ins
from search.evolve.sampler import DROP_CONFIG, Proposal
from search.export.fallback import without_slow_configs
from search.loop.loop import Loop
from search.moves import stabilize
from search.moves.int64 import INT64
from search.moves.pin_config import PIN_CONFIG
from search.record.trial import Trial

_MOST_CAPTURED = 256


class Healer(Protocol):
    """An agent, which may cure any seed."""

    note: str

    async def cure(self, seed: Trial) -> bool: ...


class Planter:
    def __init__(self, loop: Loop, seed: str, exactly: bool) -> None:
        """Make it before the run resumes. `exactly` is as for `fit_to_seed`."""
        self._loop, self._harness, self._exactly = loop, loop.harness, exactly
        self._given = loop.harness.task.leniency
        self.seed = seed
        """With stable exponentials, or without configs that compile too slowly, once it has needed that."""
        self._repairs: tuple[int, ...] = ()
        self._repair = stabilize.NAME
        self.configs: Configs = {}
        self.pinned: list[str] = []
        """The seed without its autotuners, once for each config. They are the first population."""
        self.is_fitted = asyncio.Event()
        """Set once the harness knows the seed's precisions."""
        loop.recorder.observers.append(self._observe)

    async def plant(self) -> Trial | None:
        """Returns the trial in which the seed failed, if nothing cures it."""
        failed = await self._planted()
        if failed and self._is_repairable(failed):
            written, as_written = self.seed, failed
            self.seed, self._repairs = stabilize.stabilized(written), (failed.trial,)
            self._repair = stabilize.NAME
            self._harness.allow(self._given)
            if (failed := await self._planted(must=True)) and failed.status is Status.COMPILE_ERROR:
                # That is the repair's fault, and would tell the author nothing.
                self.seed, self._repairs, self.pinned, failed = written, (), [], as_written
        for shape, first in () if failed else self._loop.leaders.seeds.items():
            pins = [Proposal.of(source, shape, PIN_CONFIG.name, [first]) for source in self.pinned]
            self._loop.openings.add(pins, first=True)
        return failed

    async def cure_by(self, healer: Healer, failed: Trial, deadline: float) -> Verdict | None:
        """The seed's verdict, if no proposal passes in its place."""
        # What the harness allowed for this seed, such as a check at one size alone, is not for its replacement.
        self._harness.allow(self._given)
        try:
            if await asyncio.wait_for(
                healer.cure(failed), None if deadline == math.inf else deadline - time.monotonic()
            ):
                return None
            why = healer.note
        except TimeoutError:
            why = "--time ran out; the same command goes on."
        return Verdict(failed.status, f"{failed.reason}. No proposal of the agent's passed either. {why}".rstrip())

    async def refusal(self, failed: Trial) -> Verdict:
        """With its cause, and with what would admit the seed."""
        if failed.reason.endswith(NO_LAUNCH) and self._harness.task.is_model and not self._harness.task.seed:
            return Verdict(failed.status, f"{failed.reason}. With no --kernel, a run drafts one from the problem")
        gate = partial(self._harness.gate, full_timing=False)
        plain = await with_cause(self._harness, self.seed, Verdict(failed.status, failed.reason), gate)
        # The autotuner may pick another config each time, and advice drawn from that would hold only by luck.
        for source in stand_ins(self.pinned) or [self.seed]:
            verdict = await advise(self._harness, source, plain)
            if verdict.tolerance or verdict.waive:
                break
        return (
            replace(verdict, reason=f"with its `exp` in a stable form, {verdict.reason}")
            if self._repairs and self._repair == stabilize.NAME
            else verdict
        )

    def _observe(self, trial: Trial) -> None:
        if trial.move in (stabilize.NAME, DROP_CONFIG) and trial.status is not Status.COMPILE_ERROR:
            self.seed, self._repairs, self._repair = trial.source, trial.parents, trial.move

    async def _planted(self, must: bool = False) -> Trial | None:
        loop, harness, seed = self._loop, self._harness, self.seed
        self.configs = await harness.configs(seed)
        late = await harness.compile_configs(seed, self.configs)
        if late and not self._repairs and (rest := without_slow_configs(seed, self.configs, late)) != seed:
            reason = f"its autotuner's configs {late} take over {harness.timeout:g} s to compile"
            written = Proposal(seed, harness.survey.timed_shapes[0], "seed")
            if failed := await loop.offer(written, failed=Verdict(Status.TIMEOUT, reason)):
                self.seed, self._repairs, self._repair = rest, (failed.trial,), DROP_CONFIG
                return await self._planted(must=True)
        # A captured kernel's best config is served in the autotuner's place, so none may be passed over.
        most = _MOST_CAPTURED if harness.task.launches else MOST
        self.pinned = pinned_seeds(seed, self.configs, most) if self.configs else []
        # An autotuner's benchmark takes seconds, so a pinned seed is the quicker to ask.
        await fit_to_seed(harness, seed, self._exactly, *stand_ins(self.pinned))
        for cure in {first.source for first in loop.leaders.seeds.values()} - {seed}:
            await self._learns_precisions(cure)
        self.is_fitted.set()
        for shape in harness.survey.timed_shapes:
            if shape not in loop.leaders.best and (must or loop.has_room()):
                first = Proposal(seed, shape, self._repair if self._repairs else "seed", self._repairs)
                trial = await loop.attempt(first)
                if trial.status is Status.WRONG and await self._learns_precisions(seed):
                    trial = await loop.attempt(first)
                if not (trial.leader or await self._cured(trial)):
                    return trial
        return None

    async def _learns_precisions(self, source: str) -> bool:
        """A seed that could not be run when it was first asked has shown none."""
        harness = self._harness
        known = harness.task.leniency
        if known.precisions or known.tolerance is not None or not (found := await harness.precisions(source)):
            return False
        harness.allow(replace(known, precisions=found))
        return True

    async def _cured(self, failed: Trial) -> bool:
        """A cure may take the run past its limit of trials, which would otherwise end with nothing."""
        for cure in () if self._is_repairable(failed) else self._cures(failed):
            await self._learns_precisions(cure.source)
            if (await self._loop.attempt(cure)).leader:
                return True
        return False

    def _is_repairable(self, failed: Trial) -> bool:
        return failed.status is Status.WRONG and stabilize.stabilized(self.seed) != self.seed

    def _cures(self, failed: Trial) -> Iterator[Proposal]:
        sizes, source = map(math.prod, self._harness.survey.sizes[failed.shape]), failed.source
        is_too_large = max(sizes, default=0) >= 2**31
        while is_too_large and (variants := INT64.variants(source)):
            source = variants[0]
        if source != failed.source:
            yield Proposal.of(source, failed.shape, INT64.name, [failed])
        # An autotuner may pick a wrong config, which can read as too fast. Its reruns also spoil work done in place.
        for source in stand_ins(self.pinned) if failed.status in (Status.WRONG, Status.REJECTED) else ():
            yield Proposal.of(source, failed.shape, PIN_CONFIG.name, [failed])
