"""Widens a winner's domain from its timed shape to the sizes around it, as far as it stays right and no slower."""

import ast
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from harness.task import Survey
from harness.values.draft import is_draft
from harness.values.probe import NOT_COMPILING
from harness.values.verdict import Shape
from search.domains.examiner import Examiner, Sketch, resized
from search.domains.relax import is_traceable, relaxed, without_assertions, without_fallbacks
from search.export.domain import Route
from search.record.trial import Trial
from search.source.program import Program
from search.source.scopes import parse

Reach = Mapping[int, tuple[int, int]]
"""For each axis that varies, the smallest and the largest size to try."""

_BELOW, _ABOVE, _AT_LEAST = 8, 2, 16
# Interleaved medians of one kernel agree to about 0.1%.
_AS_FAST, _ROUNDS = 1.003, 12
_MOST_THRESHOLDS = 6


def reach_of(shape: Shape, survey: Survey) -> Reach:
    """The batch varies, and so does a sequence: the longest of the first tensor's inner axes.

    So does an axis on which alone two timed shapes differ. The two then share the sizes between them.
    """
    first = next(iter(survey.sizes[shape]), ())
    inner = [axis for axis in range(1, min(len(first) - 1, len(shape))) if first[axis] == shape[axis]]
    axes = [0, *sorted(inner, key=lambda axis: -shape[axis])[:1]]
    reach = {axis: (max(shape[axis] // _BELOW, 1), max(shape[axis] * _ABOVE, _AT_LEAST)) for axis in axes}
    for axis in range(min(len(shape), len(first))):
        alike = [
            at[axis]
            for at in survey.timed_shapes
            if len(at) == len(shape) and resized(at, {axis: shape[axis]}) == shape
        ]
        below = max((size for size in alike if size < shape[axis]), default=0)
        above = min((size for size in alike if size > shape[axis]), default=0)
        if below or above:
            low, high = reach.get(axis, (shape[axis], shape[axis]))
            reach[axis] = math.isqrt(below * shape[axis]) or low, math.isqrt(above * shape[axis]) or high
    return reach


async def routes_around(examiner: Examiner, trial: Trial, reach: Reach) -> list[Route]:
    """The narrowest first. A winner that is faster with a size compiled in keeps that form for that size."""
    routes: list[Route] = []
    last: Reach = {}
    for axes in _subsets(reach):
        if (routes and len(axes) == len(last)) or (axes and examiner.is_late()):
            continue
        if not (sketch := await sketch_for(examiner, trial, _samples(examiner.like, axes))):
            continue
        sizes = await _widened(examiner, sketch, axes)
        is_covered = any(at.source == sketch.route.source and at.domain.tested.keys() >= set(sizes) for at in routes)
        if sizes and not is_covered and (route := await routed(examiner, sketch, sizes)):
            routes, last = [route, *routes], axes
            is_whole = len(axes) < 2 or all(_ends(sizes, axis) == axes[axis] for axis in axes)
            if not axes or (is_whole and await _is_as_fast(examiner, sketch, trial)):
                break
    return routes


def _subsets(reach: Reach) -> Iterator[Reach]:
    """From all the axes to none. If the batch cannot vary, another axis still may."""
    for count in range(len(reach), -1, -1):
        yield from map(dict, itertools.combinations(reach.items(), count))


def _ends(shapes: Sequence[Shape], axis: int) -> tuple[int, int]:
    return min(shape[axis] for shape in shapes), max(shape[axis] for shape in shapes)


async def sketch_for(examiner: Examiner, trial: Trial, shapes: Sequence[Shape]) -> Sketch | None:
    """The winner in the form that suits these sizes. None if it is not right as a part of the seed's file."""
    source, ours = trial.source, await examiner.traces(trial.source, shapes)
    can_test = examiner.is_timed or examiner.stand_ins.exist
    if can_test and not examiner.known[examiner.like].drawn and len(ours) == len(await examiner.signatures(shapes)):
        source = without_assertions(without_fallbacks(source, ours))
    forms = [source]
    if len(shapes) > 1 and can_test:
        forms.insert(0, relaxed(source, ours, await examiner.traces(examiner.baseline, shapes), examiner.seed))
    for form in dict.fromkeys(forms):
        if await examiner.is_right(sketch := await examiner.sketch(form, trial)):
            return sketch
    return None


async def routed(examiner: Examiner, sketch: Sketch, shapes: Iterable[Shape]) -> Route | None:
    if not (domain := await examiner.in_modes(sketch, shapes)):
        return None
    # A host value that Triton compiles in would cost `torch.compile` a graph for every size.
    can_trace = not sketch.recompiles and is_traceable(sketch.route.source, examiner.seed)
    can_trace &= not (is_draft(sketch.route.source) and NOT_COMPILING in domain.signature.baked)
    is_aligned = not any(operand.misalignment for operand in domain.signature.operands)
    return replace(sketch.route, domain=replace(domain, compiled=can_trace and is_aligned))


def thresholds(seed: str, low: int, high: int) -> list[int]:
    """The sizes on either side of each number that the seed's host code compares something with."""
    program = Program(parse(seed))
    tests = [
        node
        for node in program.nodes
        if isinstance(node, ast.Compare) and not any(map(program.is_kernel, program.ancestors(node)))
    ]
    numbers = {program.constant(side) or 0 for test in tests for side in (test.left, *test.comparators)}
    near = [size for number in sorted(numbers) if low < number < high for size in (number - 1, number, number + 1)]
    return near[-3 * _MOST_THRESHOLDS :]


def _samples(like: Shape, reach: Reach) -> list[Shape]:
    """Each axis at its ends and at sizes of each kind that Triton tells apart, and all of them together."""
    sizes = [(low, like[axis] + 1 | 1, like[axis] + 16, high) for axis, (low, high) in reach.items()]
    alone = [resized(like, {axis: size}) for axis, own in zip(reach, sizes, strict=True) for size in own]
    together = [resized(like, dict(zip(reach, at, strict=True))) for at in zip(*sizes, strict=True)]
    return list(dict.fromkeys([like, *alone, *together]))


async def _is_as_fast(examiner: Examiner, sketch: Sketch, trial: Trial) -> bool:
    if not examiner.is_timed or sketch.route.source == trial.source:
        return True
    race = await examiner.harness.race((sketch.source, trial.source), examiner.like, _ROUNDS)
    return race.ok and (race.shapes[0].latency_us or 0) <= _AS_FAST * (race.shapes[1].latency_us or 0)


async def _widened(examiner: Examiner, sketch: Sketch, reach: Reach) -> list[Shape]:
    """The shapes on which it passed: each axis alone, and the corners of the box. None if an axis cannot vary."""
    like = examiner.like
    sizes = {axis: sorted(await _along(examiner, sketch, axis, *ends)) for axis, ends in reach.items()}
    while all(len(own) > 1 for own in sizes.values()):
        ends = itertools.product(*((own[0], own[-1]) for own in sizes.values()))
        corners = [resized(like, dict(zip(sizes, at, strict=True))) for at in ends]
        for corner in corners:
            if corner != like and not await examiner.passes(sketch, corner):
                # The side that lies furthest out gives way.
                axis = max(sizes, key=lambda at: abs(math.log(corner[at] / like[at])))
                sizes[axis].remove(corner[axis])
                break
        else:
            alone = [resized(like, {axis: size}) for axis, own in sizes.items() for size in own]
            return list(dict.fromkeys([like, *corners, *alone]))
    return []


async def _along(examiner: Examiner, sketch: Sketch, axis: int, low: int, high: int) -> list[int]:
    size = examiner.like[axis]

    async def passes(other: int) -> bool:
        return low <= other <= high and await examiner.passes(sketch, resized(examiner.like, {axis: other}))

    # A seed with no mask on this axis takes only multiples of its tile, and a winner only those of its own.
    step = 1
    while not (nearest := [at for at in _odd_neighbours(size, step) if await passes(at)][:1]):
        step *= 2
        if size % step or (step == 2 and not (await passes(min(2 * size, high)) or await passes(max(size // 2, low)))):
            return [size]
    # The sizes below are odd multiples too, and the domain would hold the even ones untested.
    if size % (2 * step) and not (await passes(size + step) or await passes(size - step)):
        return [size]
    marks = [at for at in thresholds(examiner.seed, low, high) if at % step == 0]
    tested = [size, *nearest]
    for end in (low, high):
        ladder = {*_ladder(size, end, step), *(at for at in marks if (at - size) * (end - size) > 0)}
        for other in sorted(ladder, key=lambda at: abs(at - size)):
            if not await passes(other):
                break
            tested.append(other)
    return tested


def _odd_neighbours(size: int, step: int) -> tuple[int, int]:
    """The nearest odd multiples of the step."""
    gap = step if size % (2 * step) == 0 else 2 * step
    return size + gap, size - gap


def _ladder(size: int, end: int, step: int) -> Iterator[int]:
    """Odd multiples of the step on the way to the end, and the last multiple before it."""
    factors = (2**0.5, 2.5, 5) if end > size else (2**-0.5, 0.5, 0.25)
    last = end // step * step if end > size else -(-end // step) * step
    for at in (((int(size * factor) // step - 1) | 1) * step for factor in factors):
        if min(size, last) < at < max(size, last):
            yield at
    yield from [last] * (last != size)
