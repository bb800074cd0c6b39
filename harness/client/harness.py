"""The driver's view of the harness: compile, check and time candidates for one task, in workers."""

import asyncio
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Self, TypeVar, cast

from harness.errors import UsageError
from harness.source.text import inspect_source, may_autotune
from harness.task import Survey, Task
from harness.values.build import FIRST_CONFIG, Build
from harness.values.card import Card, typical_card
from harness.values.draft import Draft, Holdings, Style
from harness.values.leniency import Leniency
from harness.values.precision import Precision
from harness.values.probe import INTEGERS, RUNNING_SEED, Agreement, Comparison, Probe, Signature, Trace
from harness.values.verdict import Configs, Figures, Shape, Status, Verdict
from harness.workers import requests as ask
from harness.workers.environment import cores, memory_bytes
from harness.workers.executor import Executor
from harness.workers.local import LocalExecutor
from harness.workers.pool import Pool
from harness.workers.requests import DEFAULT_TIMEOUT_S, Request
from harness.workers.worker import Worker

T = TypeVar("T")

DEVICES = ("auto", "cuda", "cpu")
DEFAULT_TARGET = "sm_90"
# What a lack of memory looks like. It passes if another process, or the worker that it ends, held that memory.
_CROWDED, _CROWDED_TRIES = (Status.OUT_OF_RESOURCES, Status.TASK_ERROR), 3
_TRIAL_LIMIT_S = 15
_DRAFT_LIMIT_S = 45
_MOST_HELPERS = 6
_LEAST_SHARE = 3
_JITTED = re.compile(r"(?m)^@triton\.jit\ndef (\w+)")


def require_settings(device: str, target: str, timeout: float) -> None:
    if device not in DEVICES:
        raise UsageError(f"unknown device {device!r}; choose one of {', '.join(DEVICES)}")
    if not 0 < timeout < math.inf:
        raise UsageError(f"the timeout must be a positive number of seconds, not {timeout}")
    typical_card(target)


class Harness:
    """Use it in `with`, and await `start` first. Its methods may be awaited concurrently."""

    survey: Survey

    def __init__(
        self,
        task: Task,
        device: str = "auto",
        target: str = DEFAULT_TARGET,
        timeout: float = DEFAULT_TIMEOUT_S,
        executor: Executor | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        """The default `executor` is this machine with its first card, and `env` added to its workers' environment."""
        require_settings(device, target, timeout)
        self._task, self.timeout = task, timeout
        self.executor: Executor = executor or LocalExecutor(device, env=env)
        self._machine = self.executor if isinstance(self.executor, LocalExecutor) else None
        self._target = typical_card(target)
        # Hashing a candidate costs more than all else that the driver does for it. A cluster leaves these cores free.
        helpers = (max(2, cores() // 8) if cores() > 4 else 0) if self._machine else cores() - 1
        self._helpers = Pool(partial(Worker, "helper", False, memory_bytes(), env), min(helpers, _MOST_HELPERS))

    def __enter__(self) -> Self:
        if self._machine:
            self._machine.open()
        else:
            # Their fork server takes seconds to import torch, and the first candidate would wait for it.
            self._helpers.fill()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End this machine's workers. A cluster's go back with `executor.stop`."""
        self._helpers.close()
        if self._machine:
            self._machine.close()

    @property
    def parallelism(self) -> int:
        return self.executor.parallelism

    @property
    def task(self) -> Task:
        return self._task

    def allow(self, leniency: Leniency) -> None:
        """Judge by this from now on. Nothing else about the task ever changes."""
        self._task = replace(self._task, leniency=leniency)

    @contextmanager
    def trying(self, leniency: Leniency) -> Iterator[None]:
        """As `allow`, until the block ends."""
        before = self._task.leniency
        self.allow(leniency)
        try:
            yield
        finally:
            self.allow(before)

    async def start(self) -> Verdict | None:
        """Choose the device and load the task. Returns the verdict if the task cannot be used."""
        found = await self.executor.start(ask.LoadTask(self.task, self._target, limit_s=self.timeout))
        if isinstance(found, Verdict):
            return replace(found, metric=self.task.metric)
        self.survey = found
        return None

    async def warm_up(self, seed: str) -> None:
        """Get ready for many candidates: the compile workers, the inputs and answers, and a spare judge."""
        shapes, timed = self.survey.timed_shapes, self.survey.timed
        prepared = [ask.Prepare(self.task, shape, limit_s=self.timeout) for shape in shapes if timed]
        # A worker's first compile is its slowest, and the seed is about to be needed on every shape.
        # Its first trial builds the first one at once, unless it is a model and is tried at another size before that.
        later = shapes if self.task.is_model and timed else shapes[1:]
        ahead = self._build_all(seed, later + self.survey.check_shapes * timed, urgent=False)
        await asyncio.gather(self.executor.warm_up(prepared), ahead)

    async def aside(self, function: Callable[[str], T], argument: str) -> T:
        """A pure function's result, from a spare core if there is one: while the driver computes, the GPU waits."""
        if self._helpers.size:
            async with self._helpers.lease() as worker:
                result = await worker.call(ask.Apply(function.__module__, function.__name__, argument))
            if not isinstance(result, Verdict):
                return cast(T, result)
        return function(argument)

    async def build(
        self, source: str, shape: Shape, limit_s: float = math.inf, urgent: bool = False
    ) -> Build | Verdict:
        """Compile the candidate's launches for one shape into the cache."""
        return inspect_source(source) or (await self._build_all(source, (shape,), limit_s, urgent))[shape]

    async def compile_kernels(self, source: str, shape: Shape) -> None:
        """Share a file's kernels among the compile workers, if it has many. A build takes them one after another."""
        if len(shares := self._shares(_JITTED.findall(source))) > 1:
            ask_for = partial(ask.CompileKernels, self.task, self.survey, source, limit_s=self.timeout, urgent=True)
            await asyncio.gather(*(self.executor.compile(ask_for(shape, frozenset(own))) for own in shares))

    async def trial(
        self, source: str, shape: Shape, build: Build, to_beat_us: float | None = None, urgent: bool = False
    ) -> Verdict:
        """The quick gate: check the output on the shape it is timed on, and time it."""
        limit = self.timeout
        if self.survey.timed and build.binary_hash and to_beat_us:
            # It is compiled already, and an endless kernel keeps the GPU from every other trial.
            limit = min(limit, _TRIAL_LIMIT_S + 1e-3 * to_beat_us)
        builds = (self._compile(source, shape),)
        request = ask.RunTrial(*self._about(source), shape, to_beat_us, urgent=urgent, builds=builds)
        verdict = await self._judge(request, limit)
        return await self._complete(verdict, source, {shape: build})

    async def gate(
        self,
        source: str,
        shapes: tuple[Shape, ...] | None = None,
        *,
        small: bool = True,
        full_timing: bool = True,
        seed: str | None = None,
        own_size: bool = False,
    ) -> Verdict:
        """The full gate, on the check shapes (unless `small` is off) and on these timed shapes (default: all).

        It must also agree with the `seed`, if one is given, on other values of the integer inputs. With `own_size`
        the timed shapes stand in for the check shapes.
        """
        shapes, task = self.survey.timed_shapes if shapes is None else shapes, self.task
        if own_size:
            task = replace(task, leniency=replace(task.leniency, own_size=True))
            task = task if shapes == self.survey.timed_shapes else replace(task, shapes=shapes, ranges=())
        if refused := inspect_source(source):
            return self._stamp(refused)
        extra = self.survey.check_shapes if small and self.survey.timed and not task.leniency.own_size else ()
        built = await self._build_all(source, tuple(dict.fromkeys(shapes + extra)))
        if failed := _first_failure(built):
            return self._stamp(failed)
        spent = max((build.seconds for build in built.values()), default=0)
        limit = max(self.timeout - spent, self.timeout / 10)
        # A leader steers the search only once it is confirmed, so gates and duels go ahead of trials.
        request = ask.RunGate(task, self.survey.card, source, shapes, small, full_timing, urgent=True)
        verdict = await self._judge(request, limit)
        if verdict.ok and seed and self.survey.has_integers:
            verdict = await self._on_other_integers(seed, source, shapes[0]) or verdict
        return await self._complete(verdict, source, {s: b for s in shapes if isinstance(b := built[s], Build)})

    async def at_check_shapes(self, source: str) -> Verdict:
        """Whether it is right there on ordinary inputs, give or take precision."""
        failed = _first_failure(await self._build_all(source, self.survey.check_shapes))
        return failed or await self._insist(ask.TryCheckShapes(self.task, source))

    async def errors(self, source: str) -> dict[str, float] | None:
        """The tolerance that it needs on each kind of input where the task's own will not do. None if it fails."""
        found = await self._insist(ask.MeasureErrors(*self._about(source)))
        return None if isinstance(found, Verdict) else found

    async def official(self, source: str) -> str:
        """What a published benchmark's own check has against it, or nothing."""
        found = await self._judge(ask.AskOfficial(*self._about(source)))
        return found.reason if isinstance(found, Verdict) else found

    async def precisions(self, source: str) -> tuple[Precision, ...]:
        """Those that it computes with, where they are coarser than the task's. Empty too if it cannot be run."""
        if self.task.dtype == "bfloat16" or inspect_source(source):
            return ()
        if self.survey.timed and _first_failure(await self._build_all(source, self.survey.timed_shapes[:1])):
            return ()
        found = await self._insist(ask.FindPrecisions(*self._about(source)))
        return () if isinstance(found, Verdict) else found

    async def configs(self, source: str) -> Configs:
        """What the file's autotuners hold once it is imported, however it computes them."""
        if not may_autotune(source):
            return {}
        found = await self._ask_builder(ask.ListConfigs(self.task, self.survey, source))
        return {} if isinstance(found, Verdict) else found

    async def config(self, source: str, number: int) -> Verdict:
        """Whether it is right when each of its autotuners picks its config of this number."""
        return self._stamp(await self._judge(ask.CheckConfig(*self._about(source), number)))

    async def compile_configs(self, source: str, configs: Configs) -> list[int]:
        """Share an autotuner's configs among the compile workers. It would compile them one after another.

        Returns the numbers of those in the shares that ran out of time.
        """
        count = max(map(len, configs.values()), default=0)
        parts = min(self.parallelism, count) * self.survey.timed
        shapes = dict.fromkeys(self.survey.timed_shapes + self.survey.check_shapes)
        requests = [replace(self._compile(source, shape), part=(at, parts)) for shape in shapes for at in range(parts)]
        answers = await asyncio.gather(*map(self.executor.compile, requests)) if parts > 1 else []
        late = {at.part[0] for at, answer in zip(requests, answers) if getattr(answer, "status", "") is Status.TIMEOUT}  # noqa: B905
        return [number for number in range(count) if parts and number % parts in late]

    async def race(self, sources: tuple[str, ...], shape: Shape, rounds: int, baselines: bool = False) -> Verdict:
        """Interleaved timings: one entry of `shapes` for each source, then torch eager and the ceiling if asked."""
        builds = tuple(self._compile(source, shape) for source in sources)
        request = ask.Race(self.task, sources, shape, rounds, baselines, urgent=True, builds=builds)
        return self._stamp(await self._judge(request))

    async def compiled_times(self) -> tuple[Figures, ...] | Verdict:
        """Those of `torch.compile` on each timed shape, with TF32 products where the seed's are no more accurate."""
        return await self.executor.baseline(
            ask.CompileReference(self.task, self.survey.timed_shapes, limit_s=self.timeout)
        )

    async def holdings(self, source: str) -> Holdings | Verdict:
        survey = self.survey
        shapes = survey.timed_shapes if self.task.leniency.own_size else survey.check_shapes
        middle = sorted(shapes, key=survey.work.__getitem__)[len(shapes) // 2]
        # Or the judge would compile it, and keep every other request waiting.
        await self._build_all(source, (middle,) * survey.timed)
        return await self._judge(ask.FindHoldings(*self._about(source), middle))

    async def draft(
        self, frame: str, holdings: Holdings | None, shape: Shape, style: Style, taken: frozenset[str]
    ) -> Draft | Verdict:
        """Inductor's kernels for the reference, for the entry point of the file `frame`.

        Without `holdings` that file only calls the reference. The draft defines no name that is `taken`.
        """
        request = ask.WriteDraft(self.task, self.survey, frame, holdings, shape, style, taken)
        # A run does not end while it waits for one, unless that is its seed.
        return await self._ask_builder(request, _DRAFT_LIMIT_S if holdings else math.inf)

    async def adopt(self, frame: str, output_code: str) -> Draft | Verdict:
        """As `draft` without holdings, from what Inductor has already written."""
        return await self._ask_builder(ask.AdoptOutput(self.task, self.survey, frame, output_code))

    async def plain(self, output_code: str) -> Draft | Verdict:
        """As `adopt`, with an entry point of its own. It needs no `start`."""
        return await self._ask_builder(ask.MakePlain(self._target, output_code))

    async def signatures(self, source: str, like: Shape, shapes: Sequence[Shape]) -> dict[Shape, Signature] | Verdict:
        """How the file sees calls of these shapes, which are otherwise as those of the timed shape `like`."""
        return await self._judge(ask.DescribeCalls(*self._about(source), like, tuple(shapes)))

    async def build_for(self, source: str, shape: Shape, signature: Signature) -> Build | Verdict:
        """As `build`, for a shape that the task does not list. An autotuner gets only its first config."""
        survey = self._survey_of({shape: signature})
        return await self._ask_builder(ask.Compile(self.task, survey, source, shape, FIRST_CONFIG))

    async def variations(self, source: str, shape: Shape, signature: Signature) -> tuple[str, ...] | Verdict:
        return await self._ask_builder(
            ask.ListVariations(self.task, self._survey_of({shape: signature}), source, shape)
        )

    async def traces(
        self, source: str, probes: Sequence[Probe], signatures: Mapping[Shape, Signature]
    ) -> dict[Probe, Trace]:
        """What its host code does on each of these calls, where that can be told without data."""
        survey = self._survey_of({at.shape: signatures[at.shape] for at in probes})
        requests = (ask.FollowCalls(self.task, survey, source, tuple(own)) for own in self._shares(probes))
        found = await asyncio.gather(*map(self._ask_builder, requests))
        return {probe: trace for own in found if not isinstance(own, Verdict) for probe, trace in own.items()}

    async def compare(self, seed: str, others: Sequence[str], probe: Probe, rounds: int = 0) -> tuple[Comparison, ...]:
        """Whether each of the others agrees with the seed on one call; on a GPU also its time, over so many rounds."""
        # It may be part of a gate, and would otherwise wait behind every trial in flight.
        request = ask.Compare(self.task, self.survey.card, seed, tuple(others), probe, rounds, urgent=True)
        found = await self._judge(request)
        if not isinstance(found, Verdict):
            return found
        is_seeds = RUNNING_SEED in found.reason or found.status is Status.TASK_ERROR
        agreement = Agreement.UNTESTED if is_seeds else Agreement.DIFFERENT
        return (Comparison(agreement, found.reason, timed_out=found.status is Status.TIMEOUT),) * len(others)

    async def _on_other_integers(self, seed: str, source: str, shape: Shape) -> Verdict | None:
        if not (self.survey.timed or shape in self.survey.check_shapes):
            shape = max(self.survey.check_shapes, key=self.survey.work.__getitem__)
        for variation in INTEGERS:
            (found,) = await self.compare(seed, [source], Probe(shape, shape, variation))
            if found.agreement is Agreement.DIFFERENT:
                return Verdict(Status.WRONG, found.reason)
        return None

    def _shares(self, items: Sequence[T]) -> list[Sequence[T]]:
        """For up to half of the compile workers. Each has to import the file, so a few items stay together."""
        count = max(min(len(items) // _LEAST_SHARE, self.parallelism // 2), 1)
        return [items[first::count] for first in range(count)]

    def _about(self, source: str) -> tuple[Task, Card, str]:
        return self.task, self.survey.card, source

    def _survey_of(self, calls: Mapping[Shape, Signature]) -> Survey:
        layouts, work = ({shape: getattr(at, name) for shape, at in calls.items()} for name in ("layouts", "work"))
        return replace(self.survey, layouts=layouts, work=work)

    def _compile(self, source: str, shape: Shape) -> ask.Compile:
        return ask.Compile(self.task, self.survey, source, shape, limit_s=self.timeout, urgent=True)

    async def _ask_builder(self, request: Request[T], limit_s: float = math.inf) -> T | Verdict:
        reply = await self.executor.compile(replace(request, limit_s=min(limit_s, self.timeout), urgent=True))
        assert reply is not None
        return reply

    async def _judge(self, request: Request[T], limit_s: float | None = None) -> T | Verdict:
        return await self.executor.judge(replace(request, limit_s=limit_s or self.timeout))

    async def _insist(self, request: Request[T]) -> T | Verdict:
        """For a question whose answer decides how files are judged afterwards."""
        for _ in range(_CROWDED_TRIES):
            if not isinstance(found := await self._judge(request), Verdict) or found.status not in _CROWDED:
                break
        return found

    async def _build_all(
        self, source: str, shapes: tuple[Shape, ...], limit_s: float = math.inf, urgent: bool = True
    ) -> dict[Shape, Build | Verdict]:
        """Build in parallel, until one shape fails."""
        built: dict[Shape, Build | Verdict] = {}

        async def build(shape: Shape) -> None:
            request = replace(self._compile(source, shape), limit_s=min(limit_s, self.timeout), urgent=urgent)
            if result := await self.executor.compile(request, lambda: not _first_failure(built)):
                built[shape] = result

        await asyncio.gather(*map(build, shapes))
        return {shape: built[shape] for shape in shapes if shape in built}

    async def _complete(self, verdict: Verdict, source: str, builds: dict[Shape, Build]) -> Verdict:
        """Add what only the compiler knows."""
        if verdict.status is Status.UNSUPPORTED and not self.survey.timed:
            # The interpreter cannot tell its own gaps from a fault in the kernel.
            verdict = _first_failure(await self._build_all(source, self.survey.check_shapes)) or verdict
        if verdict.ok and not self.survey.timed:
            verdict = next((build.broken_rule for build in builds.values() if build.broken_rule), verdict)
        figures = tuple(builds[figures.shape].added_to(figures) for figures in verdict.shapes)
        return self._stamp(replace(verdict, shapes=figures))

    def _stamp(self, verdict: Verdict) -> Verdict:
        return replace(verdict, metric=self.task.metric, device=self.survey.device)


def _first_failure(built: dict[Shape, Build | Verdict]) -> Verdict | None:
    return next((result for result in built.values() if isinstance(result, Verdict)), None)
