"""A run's summary, from how it ended and from what its loop holds."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from harness.values.draft import is_draft
from search.domains.finish import standings
from search.export.header import DRAFTED_SEED, NOTHING_TO_TUNE, seed_lines
from search.loop.loop import Loop
from search.record.summary import Summary


def completed(summary: Summary, loop: Loop, notes: Iterable[str]) -> Summary:
    survey, recorder, leaders = loop.harness.survey, loop.recorder, loop.leaders
    return replace(
        summary,
        device=survey.device,
        timed=survey.timed,
        trials=recorder.count,
        statuses=dict(recorder.statuses),
        elapsed_s=recorder.elapsed_s,
        versions={"torch": survey.torch_version, "triton": survey.triton_version},
        shapes=summary.shapes or tuple(standings(leaders)),
        improved=bool(summary.domains) if summary.verified else leaders.best != leaders.seeds,
        notes=tuple(dict.fromkeys(filter(None, (*summary.notes, *_seed_notes(summary, loop), *notes)))),
    )


def _seed_notes(summary: Summary, loop: Loop) -> Iterator[str]:
    if summary.stopped == "failed":
        return
    if loop.harness.task.leniency.own_size:
        yield "The seed is right at the problem's own size alone, so nothing was checked at another."
    yield from [DRAFTED_SEED] * any(is_draft(seed.source) for seed in loop.leaders.seeds.values())
    yield from seed_lines(loop.harness.task, loop.leaders.cures)
    if (number := loop.openings.wrong_config) is not None and summary.verified:
        yield f"The seed's autotuner holds a config that gives wrong results: see trial {number}."
    if summary.stopped == "converged" and _has_only_seeds(loop):
        yield NOTHING_TO_TUNE


def _has_only_seeds(loop: Loop) -> bool:
    """Seeds that failed and were cured count too: their trials come before the last shape's first leader."""
    return any(seed.trial == loop.recorder.count - 1 for seed in loop.leaders.seeds.values())
