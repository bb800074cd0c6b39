"""The end of a run: `best.py` through the full gate as one file, then timed beside the seed and the baselines."""

from collections.abc import Sequence
from dataclasses import replace

from harness import Figures, Harness, Verdict
from harness.outline import Outline
from harness.verdict import shape_name
from search.evolve.sampler import AGENT
from search.export.best import Winner, compose
from search.export.header import gain_lines, setting_lines
from search.leaders import Leaders
from search.record.summary import Standing, Summary, standing_from
from search.record.trial import Trial
from search.source.scopes import parse

__all__ = ["Standing", "Summary", "best_source", "confirm", "settle", "standing_from", "standings"]

_ROUNDS = 30
_LEAST_GAIN = 0.005


def best_source(harness: Harness, leaders: Leaders, seed: str, confirmed: Sequence[Standing] = ()) -> str:
    task, survey, best = harness.task, harness.survey, leaders.best
    gains = [(at.shape, at.seed, at.best, at.trial) for at in confirmed or standings(leaders)]
    header = setting_lines(task, survey) + gain_lines(gains, verified=bool(confirmed))
    # A repaired seed stands in for the one that failed.
    general = next((trial.source for trial in leaders.seeds.values() if trial.move in ("pin_config", AGENT)), seed)
    entry = Outline(parse(general)).entry(task.entry, task.is_model)
    sources = {trial.source for trial in best.values()}
    # The gate has tried a lone winner on other shapes too, so it needs no fallback. Examples give no other shapes.
    if len(sources) == 1 and len(best) == len(survey.timed_shapes) and not task.examples:
        return compose(sources.pop(), [], entry, header)
    winners = [Winner(at.source, survey.signatures[s], f"{shape_name(s)}: trial {at.trial}") for s, at in best.items()]
    return compose(general, winners, entry, header)


def standings(leaders: Leaders) -> list[Standing]:
    return [
        Standing(shape, trial.trial, trial.knobs, _figures(leaders.seeds[shape]), _figures(trial))
        for shape, trial in leaders.best.items()
    ]


async def confirm(harness: Harness, leaders: Leaders, best: str) -> list[Standing] | Verdict:
    """The standings with fresh, interleaved times, or the verdict that `best` failed with."""
    verdict = await harness.gate(best, full_timing=False)
    if not verdict.ok:
        return verdict
    if not harness.survey.timed:
        return standings(leaders)
    confirmed = []
    for standing in standings(leaders):
        race = await harness.race((leaders.seeds[standing.shape].source, best), standing.shape, _ROUNDS, baselines=True)
        if not race.ok:
            return race
        confirmed.append(Standing(standing.shape, standing.trial, standing.knobs, *race.shapes))
    return confirmed


async def settle(harness: Harness, leaders: Leaders, seed: str) -> list[Standing] | Verdict:
    """`confirm`, and then give the seed back each shape where the winner's lead is only noise."""
    confirmed = await confirm(harness, leaders, best_source(harness, leaders, seed))
    if isinstance(confirmed, Verdict) or not harness.survey.timed:
        return confirmed
    before, settled = dict(leaders.best), []
    for standing in confirmed:
        first = leaders.seeds[standing.shape]
        # Half the interquartile range is about two standard errors of a difference between medians of 30.
        noise = max(_LEAST_GAIN, (standing.seed.spread or 0) / 2, (standing.best.spread or 0) / 2)
        if standing.gain <= 1 + noise or standing.trial == first.trial:
            leaders.best[standing.shape] = first
            standing = replace(standing, trial=first.trial, knobs=first.knobs, best=standing.seed)
        settled.append(standing)
    if leaders.best != before and leaders.best != leaders.seeds:
        verdict = await harness.gate(best_source(harness, leaders, seed), full_timing=False)
        return settled if verdict.ok else verdict
    return settled


def _figures(trial: Trial) -> Figures:
    return Figures(**{name: value for name, value in vars(trial).items() if name in Figures.__dataclass_fields__})
