"""Shares a list of shapes among the winners: a captured kernel's launches, or a benchmark's workloads."""

import asyncio
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness import Task
from harness.values.verdict import Shape
from search.domains.examiner import Examiner, Sketch
from search.domains.nearby import routed, sketch_for
from search.export.domain import Route
from search.record.trial import Trial

_MOST_WINNERS, _MOST_TIMED, _ROUNDS = 8, 4, 6
_WORTH, _NOISE = 0.01, 1.01


def over_workloads(task: Task) -> Task:
    """A benchmark's problem is searched at a few of its workloads, far apart, and its winners are tested at all."""
    if task.shapes or not task.published:
        return task
    shapes, timed = tuple(map(tuple, task.published["shapes"])), list[Shape]()
    least, most = (math.log(max(math.prod(shape), 1)) for shape in (shapes[0], shapes[-1]))
    apart = math.exp(max((most - least) / _MOST_TIMED, 1))
    for shape in reversed(shapes):
        timed += [shape] * (not timed or math.prod(timed[-1]) > apart * math.prod(shape))
    return replace(task, shapes=tuple(timed), recorded=shapes)


async def routes_among(
    examiner: Examiner, shapes: Sequence[Shape], trials: Sequence[Trial], has_tuner: bool
) -> list[Route]:
    """`shapes` are in order of size. With `has_tuner` a winner need not gain, since it spares the benchmark."""
    unique = {trial.source: trial for trial in trials}.values()
    sketches = list(filter(None, await asyncio.gather(*(sketch_for(examiner, trial, shapes) for trial in unique))))
    if not sketches:
        return []
    found = await asyncio.gather(*(examiner.costs(sketches, shape, _ROUNDS) for shape in shapes))
    costs = {
        shape: {
            sketch: cost
            for sketch, cost in zip(sketches, own, strict=True)
            if cost and (cost <= _NOISE or (has_tuner and sketch.route.source == examiner.baseline))
        }
        for shape, own in zip(shapes, found, strict=True)
    }
    chosen = _worth_keeping(sketches, costs, otherwise=math.e if has_tuner else 1.0)
    winners = [min((at for at in chosen if at in own), key=own.__getitem__, default=None) for own in costs.values()]
    stretches = [
        (sketch, [shape for _, shape in run])
        for sketch, run in itertools.groupby(zip(winners, shapes, strict=True), lambda pair: pair[0])
    ]
    # The sizes between two stretches, and those of another kind within one, go to a winner that passed all around them.
    for sketch in chosen:
        runs = itertools.groupby(shapes, lambda shape: sketch in costs[shape])  # noqa: B023
        stretches += [(sketch, own) for passes, run in runs if passes and (sketch, own := list(run)) not in stretches]
        if all(sketch in own for own in costs.values()):
            break
    return list(filter(None, [await routed(examiner, sketch, own) for sketch, own in stretches if sketch]))


def _worth_keeping(
    sketches: Sequence[Sketch], costs: Mapping[Shape, Mapping[Sketch, float]], otherwise: float
) -> list[Sketch]:
    """The most useful first. `otherwise` is the cost of a launch that none of them gets."""
    chosen: list[Sketch] = []

    def gains(sketch: Sketch) -> list[float]:
        now = [min([otherwise, *(own[at] for at in chosen if at in own)]) for own in costs.values()]
        return [max(math.log(best / own.get(sketch, best)), 0) for best, own in zip(now, costs.values(), strict=True)]

    while len(chosen) < _MOST_WINNERS and (worthy := [at for at in sketches if max(gains(at)) > _WORTH]):
        chosen.append(max(worthy, key=lambda sketch: sum(gains(sketch))))
    return chosen
