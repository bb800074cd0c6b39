"""Keeps a run folder's `best.py` up to date: with each new leader, and confirmed at the end."""

import math
from dataclasses import replace

from harness import Harness, Verdict
from harness.source.text import read_source
from harness.values.probe import Signature
from harness.values.verdict import Configs, Shape
from search.domains.examiner import Unconfirmed
from search.domains.finish import CUT_SHORT, Finisher
from search.evolve.openings import Openings
from search.export.fallback import trusted_seed, without_wrong_configs
from search.export.header import is_confirmed
from search.loop.leaders import Leaders
from search.record.folder import RunFolder
from search.record.summary import Summary
from search.record.trial import Trial

PARTITION_S = 7.0
"""Sharing a range among the winners takes about this much longer than confirming them."""
_GATES, _CALLS, _COMPILE_S, _RECOMPILES = 3, 100, 3.0, 3
# For the comparisons with the seed, which a gate on the judge does not include.
_BESIDE_A_GATE_S = 0.5
# A model is loaded, traced and compared at each size, however quick its gate. On an H100 the median took this long.
_LEAST_FOR_A_MODEL_S = 9.0


class Keeper:
    def __init__(self, harness: Harness, folder: RunFolder, leaders: Leaders, openings: Openings, seed: str) -> None:
        self._harness, self._folder, self._leaders, self._openings, self._seed = (
            harness,
            folder,
            leaders,
            openings,
            seed,
        )
        self._configs: Configs = {}
        self._calls: dict[Shape, Signature] = {}
        self._written: list[int] = []
        earlier = folder.last_summary()
        is_whole = earlier and earlier.verified and folder.has_own_best() and is_confirmed(read_source(folder.best))
        self._earlier = earlier if earlier and is_whole and CUT_SHORT not in earlier.notes else None

    @property
    def earlier(self) -> Summary | None:
        """That of an earlier command, for as long as its confirmed `best.py` holds every leader."""
        is_current = self._earlier and all(at.trial < self._earlier.trials for at in self._leaders.best.values())
        return self._earlier if is_current else None

    async def begin(self, configs: Configs) -> None:
        """Once the seed has passed. `configs` are those of its autotuners."""
        found = [await self._harness.signatures(self._cured_seed(), at, [at]) for at in self._leaders.seeds]
        self._calls = {
            shape: call for calls in found if not isinstance(calls, Verdict) for shape, call in calls.items()
        }
        self._configs = configs

    def update(self) -> None:
        numbers = [trial.trial for trial in self._leaders.best.values()]
        if self._calls and numbers != self._written and not self.earlier:
            seed = without_wrong_configs(self._cured_seed(), self._configs, self._openings.wrong_sources)
            self._folder.write_best(Finisher(self._harness, self._leaders, seed).unconfirmed(self._calls))
            self._written = numbers

    def expected_s(self) -> float:
        """About how long `finish` takes, from what the gates and calls of the seed and the leaders took."""
        leaders = self._leaders.best
        has_range = any(span.axes for span in self._harness.task.ranges)
        # A winner with several kernels is compiled again for the sizes around its own.
        compiles_s = _COMPILE_S * math.sqrt(max([0, *(len(at.launches) - 1 for at in leaders.values())]))
        # So is one that takes seconds to compile, as a specialised one does.
        compiles_s += _RECOMPILES * self._compile_s()
        least_s = _LEAST_FOR_A_MODEL_S * (self._harness.task.is_model and self._harness.survey.timed)
        return max(self._checks_s() + compiles_s, least_s) + PARTITION_S * has_range

    def last_checks_s(self) -> float:
        """The part of that which cannot be cut short: the compile for a last size, and the checks that follow."""
        # A network takes seconds to load and to follow, each time that a form of its winner is tried.
        return self._compile_s() + self._checks_s() * (1.5 if self._harness.survey.is_network else 0.5)

    async def finish(self, summary: Summary, deadline: float) -> Summary | Verdict:
        """The summary with the confirmed winners, or the verdict on a `best.py` that failed and is the seed again.

        After the `deadline` it tries them at no more sizes.
        """
        if self.earlier:
            return summary
        seed = await trusted_seed(self._harness, self._cured_seed(), self._configs, self._openings.wrong_sources)
        try:
            outcome = await Finisher(self._harness, self._leaders, seed, deadline).finish()
        except Unconfirmed as cause:
            note = f"The winners could not be confirmed: {cause}. The same command with a longer --timeout does that."
            return replace(summary, notes=(note,))
        self._calls = {}
        self._folder.write_best(seed if isinstance(outcome, Verdict) else outcome.source)
        if isinstance(outcome, Verdict):
            return outcome
        return replace(summary, verified=True, shapes=outcome.standings, domains=outcome.domains, notes=outcome.notes)

    def _checks_s(self) -> float:
        firsts, leaders = self._leaders.seeds.values(), self._leaders.best
        gates_s = [max(self._gate_s(at), self._gate_s(leaders[at.shape])) for at in firsts]
        return _GATES * sum(gates_s) + _CALLS * sum(1e-6 * (at.latency_us or 0) for at in firsts)

    def _gate_s(self, leader: Trial) -> float:
        """Less its wait for the workers, which are free by then. A model's is mostly loading, which is done again."""
        gate = self._leaders.gated.get((leader.source, leader.shape))
        is_whole = self._harness.task.is_model or not self._harness.survey.timed
        return min(leader.gate_s, _BESIDE_A_GATE_S + gate.seconds) if gate and not is_whole else leader.gate_s

    def _compile_s(self) -> float:
        return max((at.compile_s for own in self._leaders.history.values() for at in own[1:][-4:]), default=0)

    def _cured_seed(self) -> str:
        """A repaired seed stands in for the one that failed."""
        return next((trial.source for trial in self._leaders.seeds.values() if trial.parents), self._seed)
