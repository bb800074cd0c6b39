"""From a run's leaders to `best.py`: each gets its domain, and the file is gated, timed and compared with the seed."""

import ast
import asyncio
import math
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from harness import Figures, Harness, Status, Verdict
from harness.source.outline import Outline, free_names, methods
from harness.values.draft import is_draft
from harness.values.probe import Signature
from harness.values.ranges import Range
from harness.values.verdict import LONG_US, Shape, shape_name
from search.domains.examiner import Examiner, Unconfirmed
from search.domains.last_gate import objection
from search.domains.nearby import reach_of, routes_around
from search.domains.partition import routes_over
from search.domains.recorded import routes_among
from search.export.best import compose
from search.export.dispatch import Platform
from search.export.domain import Domain, Route
from search.export.file import File, file_of
from search.export.header import DRAFTED_SEED, domain_lines, gain_lines, seed_lines, setting_lines
from search.loop.leaders import Leaders
from search.moves.pin_config import chooses_by_call
from search.record.summary import Standing
from search.record.trial import Trial
from search.source.scopes import parse

CUT_SHORT = "--time ran out while the winners were tried at other sizes. The same command with a longer one tries more."

_ROUNDS, _LONG_ROUNDS = 30, 10
_LEAST_GAIN, _LEAST_LOSS = 0.005, 0.01
# On an H100, two loads of one short kernel can read this far apart, however steady each is.
_LEAST_LOSS_US = 0.1
_LEADERS_TRIED = 4
# `torch.compile` gives up after eight graphs. The seed needs up to three, and each domain that is reached one.
_MOST_COMPILED = 5


@dataclass(frozen=True)
class Outcome:
    source: str
    standings: tuple[Standing, ...]
    domains: tuple[str, ...]
    notes: tuple[str, ...]


class Finisher:
    def __init__(self, harness: Harness, leaders: Leaders, seed: str, deadline: float = math.inf) -> None:
        """`seed` is what the export falls back on. After the `deadline`, no domain grows around a timed shape."""
        self._harness, self._leaders, self._seed, self._deadline = harness, leaders, seed, deadline
        self._entry = Outline(parse(seed)).entry(harness.task.entry, harness.task.is_model)
        survey = harness.survey
        self._platform = Platform(survey.card.capability, survey.card.sms, not survey.timed, survey.triton_version)
        self._examiners: dict[Route, Examiner] = {}
        self._notes: list[str] = []

    def unconfirmed(self, calls: dict[Shape, Signature]) -> str:
        """For a run that has not ended: each leader gets only calls just like those that it passed the gate on."""
        routes = [
            Route(trial.source, Domain({shape: calls[shape]}, in_graphs=False), trial.trial)
            for shape, trial in self._leaders.best.items()
            if shape in calls and not calls[shape].obstacle and trial is not self._leaders.seeds[shape]
            if _is_built_alike(self._seed, trial.source, self._entry)
        ]
        served = [at for at in standings(self._leaders) if any(at.shape in route.domain.tested for route in routes)]
        return self._source(routes, served, verified=False)

    async def finish(self) -> Outcome | Verdict:
        """The verdict if the whole file fails the gate. It raises `Unconfirmed` if a check runs out of time."""
        spans = [span for span in self._harness.task.ranges if span.axes]
        alone = [shape for shape in self._leaders.best if not any(span.holds(shape) for span in spans)]
        if self._harness.task.recorded:
            alone, found = [], [await self._among(self._harness.task.recorded)]
        else:
            found = await _gathered([*map(self._around, alone), *map(self._over, spans)])
        routes = self._within_compile_limit(self._unshadowed([route for routes in found for route in routes]))
        in_ranges = {route.trial for routes in found[len(alone) :] for route in routes}
        while True:
            source = compose(self._seed, routes, self._entry, self._platform)
            verdict, *objections = await _gathered(
                [
                    self._gate(source),
                    *(objection(self._examiners[at], source, at.domain) for at in routes),
                ]
            )
            if faulty := {route: why for route, why in zip(routes, objections, strict=True) if why}:
                self._notes += [f"Trial {at.trial} is left out of best.py: {why}." for at, why in faulty.items()]
                routes = [route for route in routes if route not in faulty]
                continue
            confirmed = await self._raced(source, routes) if verdict.ok else verdict
            if isinstance(confirmed, Verdict):
                if confirmed.status is Status.TIMEOUT:
                    raise Unconfirmed(confirmed.reason)
                return confirmed
            idle = {at.trial for at in confirmed if not self._gains(at)} - {
                at.trial for at in confirmed if self._gains(at)
            }
            # A config that stands in for an autotuner need not gain, but it must not lose.
            losing = {at.trial for at in confirmed if self._harness.task.recorded and is_slower(at)}
            losing &= {at.trial for at in routes}
            self._notes += [f"Trial {at} is left out of best.py: it is slower than the seed." for at in sorted(losing)]
            kept = [at for at in routes if at.trial not in (idle - in_ranges) | losing]
            if len(kept) == len(routes) or not kept:
                settled = tuple(at if kept and self._gains(at) else self._seeds(at) for at in confirmed)
                notes = (*self._notes, *[f"A limit of best.py: {verdict.note}."] * bool(verdict.note))
                return Outcome(self._source(kept, settled, verified=True), settled, _domains(kept), notes)
            routes = kept

    async def _gate(self, source: str) -> Verdict:
        """A seed that nothing beat has just passed it."""
        passed = [self._leaders.gated.get((source, shape)) for shape in self._harness.survey.timed_shapes]
        return (all(passed) and passed[0]) or await self._harness.gate(source, full_timing=False)

    async def _around(self, shape: Shape) -> list[Route]:
        """From the fastest leader that can be exported."""
        reach, challengers = reach_of(shape, self._harness.survey), self._leaders.history[shape][:0:-1]
        if not self._harness.survey.timed and chooses_by_call(self._seed):
            # The author rules configs out by size, and a stand-in has another.
            reach = {}
        if not (challengers and (examiner := await self._examiner(shape, list(reach)))):
            return []
        examiner.deadline = self._deadline
        for trial in challengers[:_LEADERS_TRIED]:
            if routes := await routes_around(examiner, trial, reach):
                self._examiners |= dict.fromkeys(routes, examiner)
                self._notes += [CUT_SHORT] * examiner.was_late
                return routes
            self._notes.append(f"Trial {trial.trial} is left out of best.py: {examiner.last_difference}.")
        return []

    async def _over(self, span: Range) -> list[Route]:
        shapes = [shape for shape in self._leaders.best if span.holds(shape)]
        trials = [trial for shape in shapes for trial in _unlike(self._leaders.history[shape][:0:-1])]
        if not (trials and (examiner := await self._examiner(shapes[len(shapes) // 2], span.axes))):
            return []
        routes = await routes_over(examiner, span, trials)
        if not routes:
            return [route for found in await _gathered(list(map(self._around, shapes))) for route in found]
        self._examiners |= dict.fromkeys(routes, examiner)
        return routes

    async def _among(self, shapes: Sequence[Shape]) -> list[Route]:
        leaders, is_captured = self._leaders, bool(self._harness.task.launches)
        trials = [trial for history in leaders.history.values() for trial in _unlike(history[:0:-1])]
        trials += [trial for configs in leaders.pinned.values() for trial in configs if is_captured]
        # An autotuner whose pick was wrong, by the first config's results, may be faster than any that is right.
        if is_captured and leaders.cures:
            return []
        like = self._harness.survey.timed_shapes[0]
        if not (trials and (examiner := await self._examiner(like, range(0 if is_captured else len(like))))):
            return []
        routes = await routes_among(examiner, shapes, trials, has_tuner=is_captured and bool(leaders.pinned))
        self._examiners |= dict.fromkeys(routes, examiner)
        return routes

    async def _examiner(self, shape: Shape, axes: Sequence[int]) -> Examiner | None:
        leaders = self._leaders
        # An autotuner would benchmark at every size, so its best config stands for it.
        baseline = leaders.pinned[shape][0].source if shape in leaders.pinned else self._seed
        examiner = Examiner(self._harness, self._seed, baseline, self._entry, leaders.seeds[shape])
        if obstacle := await examiner.start(axes):
            self._notes.append(f"The seed keeps {shape_name(shape)}, since {obstacle}.")
            return None
        return examiner

    def _unshadowed(self, routes: list[Route]) -> list[Route]:
        """A timed shape keeps its own winner, also where an earlier one's domain has grown over it."""
        first = []
        for number, route in enumerate(routes):
            like = self._examiners[route].like
            earlier = [at for at in routes[:number] if self._examiners[at] is not self._examiners[route]]
            if like in route.domain.tested and any(at.domain.holds(route.domain.tested[like]) for at in earlier):
                first.append(replace(route, domain=replace(route.domain, tested={like: route.domain.tested[like]})))
                self._examiners[first[-1]] = self._examiners[route]
        return first + routes

    def _within_compile_limit(self, routes: list[Route]) -> list[Route]:
        """Those that serve the most work keep their place in a trace."""
        traced = sorted((at for at in routes if at.domain.compiled), key=lambda at: -_total_work(at.domain))
        plain = {at: replace(at, domain=replace(at.domain, compiled=False)) for at in traced[_MOST_COMPILED:]}
        self._examiners |= {new: self._examiners[old] for old, new in plain.items()}
        return [plain.get(route, route) for route in routes]

    async def _raced(self, source: str, routes: Sequence[Route]) -> list[Standing] | Verdict:
        """The standings of the export, with fresh and interleaved times."""
        harness, confirmed = self._harness, []
        leaders = [*self._leaders.history.values(), *self._leaders.pinned.values()]
        trials = {trial.trial: trial for history in leaders for trial in history}
        for shape, first in self._leaders.seeds.items():
            calls = await harness.signatures(self._seed, shape, [shape]) if routes else {}
            serving = (at for at in routes if not isinstance(calls, Verdict) and at.domain.holds(calls[shape]))
            trial = next((trials[route.trial] for route in serving), first)
            figures = [_figures(first), _figures(trial)]
            if harness.survey.timed:
                rounds = _LONG_ROUNDS if trial.cost > LONG_US else _ROUNDS
                if not (race := await harness.race((first.source, source), shape, rounds, baselines=True)).ok:
                    return race
                figures = list(race.shapes)
            elif trial.shape != shape and not isinstance(build := await harness.build(source, shape), Verdict):
                figures[1] = Figures(shape, estimate=build.estimate)
            standing = Standing(shape, trial.trial, trial.knobs, *figures)
            # A captured kernel's reference is its own first config, and no torch code.
            confirmed.append(replace(standing, eager=None) if harness.task.launches else standing)
        return confirmed

    def _gains(self, standing: Standing) -> bool:
        is_seeds = standing.trial == self._leaders.seeds[standing.shape].trial
        return not is_seeds and (standing.gain > 1 + _noise(standing) or not self._harness.survey.timed)

    def _seeds(self, standing: Standing) -> Standing:
        first = self._leaders.seeds[standing.shape]
        return replace(standing, trial=first.trial, knobs=first.knobs, best=standing.seed)

    def _source(self, routes: Sequence[Route], served: Sequence[Standing], verified: bool) -> str:
        gains = gain_lines([(at.shape, at.seed, at.best, at.trial) for at in served], verified, bool(routes))
        task = self._harness.task
        header = setting_lines(task, self._harness.survey) + seed_lines(task, self._leaders.cures)
        header += [DRAFTED_SEED] * is_draft(self._seed)
        header += gains + domain_lines(_domains(routes))
        return compose(self._seed, routes, self._entry, self._platform, header)


def standings(leaders: Leaders) -> list[Standing]:
    return [
        Standing(shape, trial.trial, trial.knobs, _figures(leaders.seeds[shape]), _figures(trial))
        for shape, trial in leaders.best.items()
    ]


def is_slower(standing: Standing) -> bool:
    """Whether the winner was timed, and lost to the seed beyond noise."""
    lost_us = (standing.best.latency_us or 0) - (standing.seed.latency_us or 0)
    return lost_us > _LEAST_LOSS_US and standing.gain < 1 - max(_noise(standing), _LEAST_LOSS)


async def _gathered(work: Sequence[Awaitable[Any]]) -> list[Any]:
    """If one raises, the others end too."""
    tasks = [asyncio.ensure_future(at) for at in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _unlike(leaders: Sequence[Trial]) -> list[Trial]:
    """The first, and the next that has other warps or another structure. That one may do better at another size."""

    def form(trial: Trial) -> object:
        return {key: value if "num_warps" in key else None for key, value in trial.knobs.items()}

    return [*leaders[:1], *[trial for trial in leaders if form(trial) != form(leaders[0])][:1]]


def _noise(standing: Standing) -> float:
    # Half the interquartile range is about two standard errors of a difference between medians of 30.
    return max(_LEAST_GAIN, (standing.seed.spread or 0) / 2, (standing.best.spread or 0) / 2)


def _total_work(domain: Domain) -> float:
    return sum(call.work for call in domain.tested.values())


def _domains(routes: Sequence[Route]) -> tuple[str, ...]:
    """A winner may have several forms. One whose calls another would take too goes unsaid."""
    origins = ", from Inductor's draft of the reference,"
    routes = [
        route
        for number, route in enumerate(routes)
        if not any(at.trial == route.trial and at.domain.covers(route.domain) for at in routes[number + 1 :])
    ]
    return tuple(f"Trial {at.trial}{origins * is_draft(at.source)} serves {at.domain}." for at in routes)


@lru_cache(maxsize=64)
def _is_built_alike(seed: str, source: str, entry: str) -> bool:
    """Whether the winner's module is built as the seed's is, so that it can run on that one untested."""
    theirs, ours = file_of(seed, entry), file_of(source, entry)

    def building(file: File) -> list[str]:
        parts = [
            at
            for layer in file.layers.values()
            for at in layer.body
            if at is methods(layer).get("__init__") or not isinstance(at, ast.FunctionDef)
        ]
        read = (
            file.outline.reach({name for part in parts for name in free_names(part)}, stop=file.layers)
            - file.layers.keys()
        )
        return [ast.dump(at) for at in (*parts, *(at for name in sorted(read) for at in file.outline.writers[name]))]

    return building(theirs) == building(ours)


def _figures(trial: Trial) -> Figures:
    return Figures(**{name: value for name, value in vars(trial).items() if name in Figures.__dataclass_fields__})
