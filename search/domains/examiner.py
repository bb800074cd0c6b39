"""Tests winners against the seed on calls that are like one timed shape's, at other sizes and in other modes."""

import asyncio
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from harness import Harness, Verdict
from harness.values.build import Build
from harness.values.draft import is_draft
from harness.values.probe import (
    AS_BUILT,
    EVAL,
    GRAPH,
    INTEGERS,
    TRAIN,
    TURNS,
    Agreement,
    Comparison,
    Probe,
    Signature,
    Trace,
)
from harness.values.verdict import Shape
from search.domains.stand_ins import StandIns
from search.export.best import compose
from search.export.domain import Domain, Route, is_like
from search.record.trial import Trial

_ROUNDS, _CAREFUL_ROUNDS = 4, 12
_NOISE = 1.01
_COPIES = {"clone", "_to_copy", "copy_"}
# A comparison holds the inputs and outputs several times over, beside the timed shapes' own.
_MEMORY_SHARE = 1 / 6


class Unconfirmed(Exception):
    """A check ran out of time, which says nothing about the winner."""


@dataclass(frozen=True, eq=False)
class Sketch:
    """An export that gives every call to one winner."""

    route: Route
    source: str
    variants: dict[object, tuple[str, ...]] = field(default_factory=dict)
    """What the winner compiles, for each thing that the seed does."""
    recompiles: list[Shape] = field(default_factory=list)
    """The sizes at which it would compile again, and the seed not."""


class Examiner:
    def __init__(self, harness: Harness, seed: str, baseline: str, entry: str, first: Trial) -> None:
        """`baseline` is what a winner must be no slower than. `first` is the seed's trial on the timed shape."""
        self.harness, self.seed, self.baseline, self.entry, self.like = harness, seed, baseline, entry, first.shape
        self.is_timed, self._moved_bytes = harness.survey.timed, first.moved_bytes
        self._seeds_ops = {at.kernel for at in first.torch_ops}
        self.stand_ins = StandIns(harness.survey, self.like)
        self.deadline, self.was_late = math.inf, False
        self.known: dict[Shape, Signature] = {}
        self._asked: set[Shape] = set()
        self._traces: dict[tuple[str, Shape], Trace | None] = {}
        self._comparisons: dict[tuple[str, Probe], Comparison] = {}
        self._sketches: dict[str, Sketch] = {}
        self._passes: dict[tuple[Sketch, Shape], bool] = {}

    async def start(self, axes: Sequence[int] = ()) -> str:
        """Returns why no winner can be guarded, if none can. `axes` are those that may vary."""
        found = await self.harness.signatures(self.seed, self.like, [self.like])
        if isinstance(found, Verdict):
            raise Unconfirmed(found.reason)
        self.known |= found
        if not (self.is_timed or found[self.like].obstacle):
            await self.stand_ins.choose(axes, self.signatures)
        return found[self.like].obstacle

    async def signatures(self, shapes: Iterable[Shape]) -> dict[Shape, Signature]:
        """For those of the shapes at which the task has calls like the timed one."""
        shapes = list(dict.fromkeys(shapes))
        if new := [shape for shape in shapes if shape not in self.known and shape not in self._asked]:
            found = await self.harness.signatures(self.seed, self.like, new)
            self._asked.update(new)
            for shape, call in {} if isinstance(found, Verdict) else found.items():
                self.known |= {shape: call} if is_like(call, self.known[self.like]) else {}
        return {shape: self.known[shape] for shape in shapes if shape in self.known}

    async def traces(self, source: str, shapes: Iterable[Shape]) -> dict[Shape, Trace]:
        """For those of the shapes on which its host code can be followed."""
        calls = await self.signatures(shapes)
        if new := [Probe(self.like, shape) for shape in calls if (source, shape) not in self._traces]:
            found = await self.harness.traces(source, new, calls)
            self._traces |= {(source, probe.shape): found.get(probe) for probe in new}
        return {shape: trace for shape in calls if (trace := self._traces[source, shape]) and trace.digest}

    async def sketch(self, source: str, trial: Trial) -> Sketch:
        call, attributes = self.known[self.like], {}
        if call.attributes and not isinstance(
            own := await self.harness.signatures(source, self.like, [self.like]), Verdict
        ):
            for name, values in own[self.like].attributes.items():
                attributes[name] = dict(values.items() - call.attributes.get(name, {}).items())
        adds_no_torch = not is_draft(source) and {at.kernel for at in trial.torch_ops} <= self._seeds_ops | _COPIES
        route = Route(source, Domain({self.like: call}, adds_no_torch=adds_no_torch), trial.trial, attributes)
        return self._sketches.setdefault(source, Sketch(route, compose(self.seed, [route], self.entry, None)))

    def is_late(self) -> bool:
        """Ask only before leaving out work for that reason."""
        self.was_late |= time.monotonic() > self.deadline
        return self.was_late

    def has_room_for(self, shape: Shape) -> bool:
        own = self.known[self.like].input_bytes
        needed = (self._moved_bytes or 2 * own) * self.known[shape].input_bytes / max(own, 1)
        return not self.is_timed or needed <= _MEMORY_SHARE * self.harness.survey.card.memory_bytes

    async def costs(self, sketches: Sequence[Sketch], shape: Shape, rounds: int = _ROUNDS) -> list[float | None]:
        """Each one's time over the seed's, or None where it is not right. Without a GPU the times are estimates."""
        if not (await self.signatures([shape]) and self.has_room_for(shape)):
            return [None] * len(sketches)
        sources = [self.baseline, *(sketch.source for sketch in sketches)]
        built = await asyncio.gather(
            *(self.harness.build_for(at, shape, self.known[shape]) for at in dict.fromkeys([*sources, self.seed]))
        )
        compiled = ((at, build) for at, build in zip(sources, built, strict=False) if not isinstance(build, Verdict))
        usable = [at for at, build in compiled if not _adds_a_fault(build, built[0])]
        if self.is_timed:
            found = await self._compare(usable, Probe(self.like, shape), rounds) if usable else ()
            times = {at: comparison.latency_us for at, comparison in zip(usable, found, strict=True)}
        else:
            estimates = dict(zip(sources, (getattr(build, "estimate", None) or 1.0 for build in built), strict=False))
            times = {
                at: estimates[at] for at in usable if at == self.baseline or await self._is_right_untimed(at, shape)
            }
        seed_us = times.get(self.baseline)
        return [us / seed_us if seed_us and (us := times.get(sketch.source)) else None for sketch in sketches]

    async def passes(self, sketch: Sketch, shape: Shape, by_octave: bool = False) -> bool:
        """Whether it is right there, no slower than the seed, and compiles again no more often.

        `by_octave` lets it compile once for each power of two.
        """
        if (sketch, shape) not in self._passes:
            if self.is_late():
                return False
            passes = await self._shares_kernels(sketch, shape, by_octave)
            (cost,) = await self.costs([sketch], shape) if passes else (None,)
            if cost and cost > _NOISE and self.is_timed:
                (cost,) = await self.costs([sketch], shape, _CAREFUL_ROUNDS)
            self._passes[sketch, shape] = bool(cost and (cost <= _NOISE or not self.is_timed))
        return self._passes[sketch, shape]

    async def is_right(self, sketch: Sketch) -> bool:
        """At the timed shape. The gate has judged the winner there, but not yet as a part of the seed's file."""
        if not (self.has_room_for(self.like) and (probe := self.probe(self.like, or_check_shape=True))):
            return True
        if self.is_timed:
            # Its kernels have new names, so none is in the cache.
            await self.harness.compile_kernels(sketch.source, self.like)
            sources = dict.fromkeys([sketch.source, self.seed, self.baseline])
            built = await asyncio.gather(
                *(self.harness.build_for(at, self.like, self.known[self.like]) for at in sources)
            )
            if _adds_a_fault(built[0], built[-1]):
                return False
        found = await self.comparison(sketch.source, probe)
        if found.agreement is Agreement.UNTESTED and (other := self.stand_ins.check_probe()) and not self.is_timed:
            found = await self.comparison(sketch.source, other)
        if found.timed_out:
            raise Unconfirmed(found.reason)
        return found.agreement is not Agreement.DIFFERENT

    async def in_modes(self, sketch: Sketch, shapes: Iterable[Shape]) -> Domain | None:
        """The domain between these sizes, in each mode that agrees with the seed. None if no guard would do."""
        tested = await self.signatures(shapes)
        sizes = sorted(filter(self.has_room_for, tested), key=lambda shape: tested[shape].work)
        # The smallest is the cheapest, and an odd one has a tail.
        sites = [*sizes[:1], *[self.like] * (self.like in sizes and self.is_timed)]
        probes = [probe for shape in dict.fromkeys(sites) if (probe := self.probe(shape, or_check_shape=True))]

        async def agreements(**changes: object) -> set[Agreement]:
            return {(await self.comparison(sketch.source, replace(at, **changes))).agreement for at in probes}  # type: ignore[arg-type]

        for variation in (*INTEGERS * self.harness.survey.has_integers, *[TURNS] * self.known[self.like].keeps_state):
            if Agreement.DIFFERENT in await agreements(variation=variation):
                return None
        flags, modes = self.known[self.like].training.values(), [AS_BUILT]
        for mode in (TRAIN, EVAL) if flags else ():
            if (mode == TRAIN and all(flags)) or await agreements(mode=mode) == {Agreement.SAME}:
                modes.append(mode)
        distinct = [mode for mode in modes if mode != TRAIN or not all(flags)]
        gradients = all([await agreements(mode=mode, gradients=True) == {Agreement.SAME} for mode in distinct])
        in_graphs = not self.is_timed or Agreement.DIFFERENT not in await agreements(variation=GRAPH)
        return replace(sketch.route.domain, tested=tested, gradients=gradients, modes=tuple(modes), in_graphs=in_graphs)

    @property
    def last_difference(self) -> str:
        reasons = [at.reason for at in self._comparisons.values() if at.agreement is Agreement.DIFFERENT]
        return reasons[-1] if reasons else "it could not be compared with the seed"

    def probe(self, shape: Shape, or_check_shape: bool = False) -> Probe | None:
        """The call that can be run for this shape."""
        if self.is_timed:
            return Probe(self.like, shape)
        return self.stand_ins.probe(shape) or (self.stand_ins.check_probe() if or_check_shape else None)

    async def comparison(self, source: str, probe: Probe) -> Comparison:
        if (source, probe) not in self._comparisons:
            await self._compare([source], probe, 0)
        return self._comparisons[source, probe]

    async def _compare(self, sources: Sequence[str], probe: Probe, rounds: int) -> tuple[Comparison, ...]:
        found = await self.harness.compare(self.seed, sources, probe, rounds)
        self._comparisons |= {(source, probe): comparison for source, comparison in zip(sources, found, strict=True)}
        return found

    async def _is_right_untimed(self, source: str, shape: Shape) -> bool:
        """A stand-in speaks for a size only if the host code launches the same kernels for both."""
        if not (probe := self.stand_ins.probe(shape)):
            return False
        traces = await self.traces(source, [shape, probe.shape])
        if len({tuple(launch.kernel for launch in trace.launches) for trace in traces.values()}) > 1:
            return False
        return (await self.comparison(source, probe)).agreement is Agreement.SAME

    async def _shares_kernels(self, sketch: Sketch, shape: Shape, by_octave: bool) -> bool:
        shapes = dict.fromkeys([self.like, shape])
        ours, theirs = await asyncio.gather(self.traces(sketch.source, shapes), self.traces(self.baseline, shapes))
        for at in (at for at in shapes if at in ours and at in theirs):
            if sketch.variants.setdefault(variants(theirs[at]), variants(ours[at])) != variants(ours[at]):
                sketch.recompiles.append(at)
                octave = variants(theirs[at]), *((size - 1).bit_length() for size in at)
                if not by_octave or sketch.variants.setdefault(octave, variants(ours[at])) != variants(ours[at]):
                    return False
        return True


def _adds_a_fault(build: Build | Verdict, seeds: Build | Verdict) -> bool:
    """A winner's machine code was read in its trial, but other sizes and fewer constants give other code."""
    return isinstance(build, Build) and bool(build.miscompiled) and not (isinstance(seeds, Build) and seeds.miscompiled)


def variants(trace: Trace) -> tuple[str, ...]:
    return tuple(dict.fromkeys(launch.variant for launch in trace.launches))


def resized(shape: Shape, sizes: Mapping[int, int]) -> Shape:
    return tuple(sizes.get(axis, size) for axis, size in enumerate(shape))
