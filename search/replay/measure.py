"""Records a space: every setting that a profile allows is compiled, checked and timed in earnest."""

import asyncio
import itertools
import math
from collections.abc import Callable

from harness import Harness, Status, UsageError, Verdict
from harness.values.build import Build
from harness.values.verdict import Shape
from search.moves import NotApplicable
from search.moves.knob import effective, fits, tunable
from search.profiles.profile import Profile
from search.replay.recorded import Reading, Recorded, Setting, source_at
from search.sites.sites import Value, sites
from search.spaces.priors import algorithm_for, steering_label
from search.spaces.space import Space

MOST_SETTINGS = 20_000
_BUILD_LIMIT_S = 30


async def record(harness: Harness, source: str, profile: Profile, show: Callable[[int, int], None]) -> Recorded:
    """On the task's first timed shape. `show` is told how many settings are done, and of how many."""
    if broken := await harness.start():
        raise UsageError(f"the task failed: {broken.reason}")
    task, survey, shape = harness.task, harness.survey, harness.survey.timed_shapes[0]
    label = steering_label(task, survey)
    algorithm = algorithm_for(source, *label, task.keywords)
    choices = _choices(source, Space(profile.tuning, algorithm, threads=profile.hardware.get("threads")))
    grid = [dict(zip(choices, setting, strict=True)) for setting in itertools.product(*choices.values())]
    grid = [values for values in grid if fits(source, values)]
    _, verdict = await asyncio.gather(harness.warm_up(source), harness.gate(source, (shape,), full_timing=False))
    if not verdict.ok:
        raise UsageError(f"the seed failed: {verdict.reason}")
    readings: dict[Setting, Reading] = {}
    judged: dict[str, asyncio.Task[Reading]] = {}
    waiting = iter(grid)

    async def lane() -> None:
        for values in waiting:
            candidate = source_at(source, values)
            build = await harness.build(candidate, shape, _BUILD_LIMIT_S)
            if isinstance(build, Build) and (key := build.binary_hash or candidate) not in judged:
                judged[key] = asyncio.create_task(_read(harness, candidate, shape, build))
            readings[tuple(values.values())] = (
                Reading(build.status) if isinstance(build, Verdict) else await judged[key]
            )
            show(len(readings), len(grid))

    await asyncio.gather(*(lane() for _ in range(2 * harness.parallelism)))
    versions = {"torch": survey.torch_version, "triton": survey.triton_version}
    about = survey.device, versions, survey.card.capability, task.dtype, *label, algorithm
    return Recorded(task.name, shape, source, choices, readings, *about)


async def _read(harness: Harness, source: str, shape: Shape, build: Build) -> Reading:
    """With no time to beat, a loser gets as many samples as a winner."""
    verdict = await harness.trial(source, shape, build)
    latency_us = verdict.shapes[0].latency_us if verdict.status is Status.OK else None
    return Reading(verdict.status, latency_us, build.estimate, build.binary_hash)


def _choices(source: str, space: Space) -> dict[str, list[Value]]:
    """The seed's own setting is always in the space, since every search starts there."""
    try:
        tunable(source)
    except NotApplicable as reason:
        raise UsageError(f"there is no space to record: {reason}") from reason
    choices = {}
    for site in sites(source):
        values = list(dict.fromkeys((*space.narrow(site).choices, effective(site))))
        choices[site.key] = values if site.kind == "hint" else sorted(values, key=lambda value: int(value or 0))
    if (count := math.prod(map(len, choices.values()))) > MOST_SETTINGS:
        raise UsageError(
            f"the space has {count:,} settings, and at most {MOST_SETTINGS:,} are recorded;"
            " narrow it with a profile, such as one with `tuning: {hint: none}`"
        )
    return choices
