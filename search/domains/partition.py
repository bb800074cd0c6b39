"""Shares a range of sizes among a few winners: each is timed all over it, and gets the parts where it is fastest."""

import asyncio
import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

from harness.values.ranges import Range
from harness.values.verdict import Shape
from search.domains.examiner import Examiner, Sketch, resized
from search.domains.nearby import routed, sketch_for, thresholds
from search.export.domain import Route
from search.record.trial import Trial

MOST_WINNERS = 5
# One more kernel, or one more threshold, has to gain this much somewhere.
_WORTH = 0.02
_ROUNDS, _TRIES = 5, 4

Cell = tuple[Shape, ...]
"""The corners of a box between neighbouring sizes of the grid."""
Costs = Mapping[Sketch | None, float]
"""The time of each winner that is right and no slower than the seed, which is None, over the seed's."""


async def routes_over(examiner: Examiner, span: Range, trials: Sequence[Trial]) -> list[Route]:
    grid = _grid(span, is_fine=examiner.is_timed)
    samples = list(
        dict.fromkeys([examiner.like, *itertools.product(*grid), *_odd_shapes(span.axes, span.low, span.high)])
    )
    unique = {trial.source: trial for trial in trials}.values()
    sketches = list(filter(None, await asyncio.gather(*(sketch_for(examiner, trial, samples) for trial in unique))))
    if not sketches:
        return []
    costs: dict[Shape, dict[Sketch, float | None]] = {}
    for tries_left in reversed(range(_TRIES)):
        new = [point for point in itertools.product(*grid) if point not in costs]
        found = await asyncio.gather(*(examiner.costs(sketches, point, _ROUNDS) for point in new))
        costs |= {point: dict(zip(sketches, own, strict=True)) for point, own in zip(new, found, strict=True)}
        stretches = list(_stretches(grid, span.axes[0], costs))
        odd = await asyncio.gather(*(_odd_passes(examiner, span.axes, *stretch) for stretch in stretches))
        failures = [shape for passes in odd for shape in passes if not passes[shape]]
        if not (failures and tries_left and examiner.is_timed and len(span.axes) == 1):
            break
        # Another winner may do better there.
        grid[span.axes[0]] = sorted({*grid[span.axes[0]], *(shape[span.axes[0]] for shape in failures)})
    routes = []
    for (sketch, corners), passes in zip(stretches, odd, strict=True):
        is_round = all(math.gcd(*(corner[axis] for corner in corners)) > 1 for axis in span.axes)
        if all(passes.values()):
            routes.append(routed(examiner, sketch, [*corners, *passes]))
        elif is_round and not sketch.recompiles:
            # It then serves only multiples of what these sizes have in common.
            routes.append(routed(examiner, sketch, corners))
    return list(filter(None, await asyncio.gather(*routes)))


def _stretches(
    grid: list[list[int]], axis: int, costs: Mapping[Shape, Mapping[Sketch, float | None]]
) -> Iterator[tuple[Sketch, list[Shape]]]:
    """Each run of cells that goes to one winner, by their corners."""
    lines = [[(cell, _over(cell, costs)) for cell in line] for line in _lines(grid, axis)]
    chosen = _worth_keeping([cell_costs for line in lines for _, cell_costs in line])
    for line in lines:
        winners = _assigned([{at: cost for at, cost in cell_costs.items() if at in chosen} for _, cell_costs in line])
        for sketch, run in itertools.groupby(zip(winners, line, strict=True), lambda pair: pair[0]):
            if sketch:
                yield sketch, list(dict.fromkeys(corner for _, (cell, _) in run for corner in cell))


async def _odd_passes(
    examiner: Examiner, axes: Sequence[int], sketch: Sketch, corners: list[Shape]
) -> dict[Shape, bool]:
    """The grid's sizes are round, so these show a winner that is wrong or slow with a tail."""
    low, high = (tuple(map(pick, zip(*corners, strict=True))) for pick in (min, max))
    odd = _odd_shapes(axes, low, high)
    odd += [resized(low, {axis: size}) for axis in axes for size in thresholds(examiner.seed, low[axis], high[axis])]
    return {shape: await examiner.passes(sketch, shape, by_octave=True) for shape in odd}


def _odd_shapes(axes: Sequence[int], low: Shape, high: Shape) -> list[Shape]:
    """Just inside both ends, and two in the middle, which show a winner that compiles for each size."""
    middle = {axis: math.isqrt(low[axis] * high[axis]) | 1 for axis in axes}
    tries = [
        {axis: low[axis] | 1 for axis in axes},
        middle,
        {axis: size + 2 for axis, size in middle.items()},
        {axis: (high[axis] - 1) | 1 for axis in axes},
    ]
    return [shape for sizes in tries if Range(low, high).holds(shape := resized(low, sizes))]


def _grid(span: Range, is_fine: bool) -> list[list[int]]:
    """The sizes to time on each axis: the timed ones, and on a lone axis two for each doubling."""
    grid = [sorted(set(sizes)) for sizes in zip(*span.timed_shapes(), strict=True)]
    if is_fine and len(span.axes) == 1:
        low, high = span.low[axis := span.axes[0]], span.high[axis]
        steps = (factor << power for power in range(high.bit_length()) for factor in (2, 3))
        grid[axis] = sorted({*grid[axis], *(size for size in steps if low < size < high)})
    return grid


def _lines(grid: list[list[int]], axis: int) -> list[list[Cell]]:
    """Each holds the cells that follow one another along this axis."""
    sides: list[Sequence[tuple[int, ...]]] = [list(itertools.pairwise(sizes)) or [(sizes[0],)] for sizes in grid]
    across = itertools.product(*sides[:axis], [()], *sides[axis + 1 :])
    return [
        [tuple(itertools.product(*rest[:axis], side, *rest[axis + 1 :])) for side in sides[axis]] for rest in across
    ]


def _over(cell: Cell, costs: Mapping[Shape, Mapping[Sketch, float | None]]) -> Costs:
    found: dict[Sketch | None, float] = {None: 1.0}
    for sketch in costs[cell[0]]:
        corners = [costs[corner][sketch] or math.inf for corner in cell]
        if max(corners) <= 1 + _WORTH / 2:
            found[sketch] = statistics.geometric_mean(corners)
    return found


def _worth_keeping(cells: Sequence[Costs]) -> set[Sketch | None]:
    chosen: set[Sketch | None] = {None}
    others = dict.fromkeys(sketch for costs in cells for sketch in costs if sketch)

    def gains(sketch: Sketch) -> list[float]:
        now = [min(cost for at, cost in costs.items() if at in chosen) for costs in cells]
        return [max(math.log(best / costs.get(sketch, best)), 0) for best, costs in zip(now, cells, strict=True)]

    while len(chosen) <= MOST_WINNERS and (worthy := [sketch for sketch in others if max(gains(sketch)) > _WORTH]):
        chosen.add(max(worthy, key=lambda sketch: sum(gains(sketch))))
    return chosen


def _assigned(line: Sequence[Costs]) -> list[Sketch | None]:
    """The winner of each cell, such that the times and the thresholds together cost the least."""
    paths: dict[Sketch | None, tuple[float, list[Sketch | None]]] = {None: (0.0, [])}
    for costs in line:
        arrivals = {
            sketch: min(
                ((total + _WORTH * (last is not sketch and bool(path)), path) for last, (total, path) in paths.items()),
                key=_first,
            )
            for sketch in costs
        }
        paths = {
            sketch: (total + math.log(costs[sketch]), [*path, sketch]) for sketch, (total, path) in arrivals.items()
        }
    return min(paths.values(), key=_first)[1]


def _first(pair: tuple[float, object]) -> float:
    return pair[0]
