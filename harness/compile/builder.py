"""The compile worker. It runs a candidate's host code on meta tensors and compiles each launch into the cache."""

import math
import os
import re
from collections import defaultdict
from dataclasses import replace
from functools import partial

import torch

from harness.candidate.layouts import meta_inputs
from harness.candidate.model import Recipe
from harness.candidate.module import Candidate
from harness.candidate.no_gpu import PretendCard
from harness.candidate.ranks import pretend_ranks
from harness.candidate.settings import use_exact_settings
from harness.candidate.siblings import SIBLINGS
from harness.candidate.watch import tensors_in
from harness.compile.capture import Capture
from harness.compile.cubin import Cubin, read_cubin
from harness.compile.estimate import estimate_us, operator_us, resident_programs
from harness.compile.guesses import Guesses
from harness.compile.hazards import fault_in
from harness.compile.tracer import trace
from harness.draft.child import in_a_child
from harness.draft.drafter import Drafter, as_it_is_called
from harness.hooks import autotuners, internals
from harness.hooks.internals import TAP, Compiled
from harness.hooks.linking import keep_linked_functions
from harness.probe.variations import variations
from harness.task import Survey, Task
from harness.values.build import FIRST_CONFIG, Build
from harness.values.card import Card
from harness.values.draft import Draft, Holdings, Style
from harness.values.probe import OTHER_CARD, Probe, Trace
from harness.values.verdict import Configs, Launch, Refusal, Shape, Status, shape_name
from taxonomy import ATTRIBUTE_FLAGS, flags_of_launch, spatial_state
from taxonomy.ttir import Ttir


class Builder:
    def __init__(self) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        # The GPU worker and the driver come first when cores are short.
        os.nice(10)
        use_exact_settings()
        self._pretend = PretendCard()
        self._for_gpu = False
        internals.tap_compiler(build_launchers=lambda: self._for_gpu)
        keep_linked_functions()

    @staticmethod
    def preload() -> None:
        """Some of torch's meta operators are written in Python, and import much on first use."""
        torch.empty_like(torch.empty(2, 2, device="meta"))

    def rehearse(self) -> None:
        """A model's arithmetic on meta tensors imports torch's compiler, which takes over a second."""
        torch.ones(2, device="meta") * 2

    def is_healthy(self) -> bool:
        return True

    def configs(self, task: Task, survey: Survey, source: str) -> Configs:
        return autotuners.autotuner_configs(vars(self._load(task, survey, source).module))

    def _load(self, task: Task, survey: Survey, source: str, part: tuple[int, int] = (0, 1)) -> Candidate:
        self._pretend.card, self._for_gpu = survey.card, survey.timed
        internals.stand_in_for(survey.card, part)
        pretend_ranks(task.gpus)
        packed = survey.model_arguments
        recipe = Recipe(meta_inputs(packed), training=survey.training) if packed else None
        SIBLINGS.provide(task.modules)
        return Candidate(source, task.entry, "meta", recipe)

    def draft(
        self,
        task: Task,
        survey: Survey,
        source: str,
        holdings: Holdings | None,
        shape: Shape,
        style: Style,
        taken: frozenset[str],
    ) -> Draft:
        def write(keeps_ones: bool) -> Draft:
            drafter = Drafter(task, survey, self._load(task, survey, source), holdings, taken)
            return drafter.from_reference(shape, style, keeps_ones)

        try:
            return in_a_child(partial(write, False))
        except Refusal:
            # A size of 1 that varies is traced as 2, and an operator such as a convolution may then fix it at that.
            if not any(1 in sizes for sizes in survey.sizes[shape]):
                raise
        return in_a_child(partial(write, True))

    def adopt(self, task: Task, survey: Survey, source: str, output_code: str) -> Draft:
        load, taken = partial(self._load, task, survey, source), frozenset(re.findall(r"\w+", source))
        return in_a_child(lambda: Drafter(task, survey, load(), None, taken).from_output_code(output_code))

    def plain(self, card: Card, output_code: str) -> Draft:
        self._pretend.card = card
        return in_a_child(partial(as_it_is_called, output_code))

    def variations(self, task: Task, survey: Survey, source: str, shape: Shape) -> tuple[str, ...]:
        """The names of the ways in which a call of this shape can be varied."""
        if not survey.layouts[shape]:
            return ()
        return (*variations(self._load(task, survey, source), meta_inputs(survey.layouts[shape])), OTHER_CARD)

    def traces(self, task: Task, survey: Survey, source: str, probes: tuple[Probe, ...]) -> dict[Probe, Trace]:
        found, usual = {}, self._load(task, survey, source)
        for probe in (probe for probe in probes if survey.layouts[probe.shape] and probe.variation != OTHER_CARD):
            found[probe] = trace(usual, meta_inputs(survey.layouts[probe.shape]), probe)
        for probe in (probe for probe in probes if survey.layouts[probe.shape] and probe.variation == OTHER_CARD):
            card = replace(survey.card, capability=80 if survey.card.capability != 80 else 90)
            elsewhere = self._load(task, replace(survey, card=card), source)
            found[probe] = trace(elsewhere, meta_inputs(survey.layouts[probe.shape]), replace(probe, variation=""))
        return found

    def compile_kernels(self, task: Task, survey: Survey, source: str, shape: Shape, names: frozenset[str]) -> None:
        TAP.only = names
        try:
            self.build(task, survey, source, shape)
        finally:
            TAP.only = None

    def build(self, task: Task, survey: Survey, source: str, shape: Shape, part: tuple[int, int] = (0, 1)) -> Build:
        if not survey.layouts[shape] or (task.is_model and not survey.model_arguments):
            return Build()
        inputs = meta_inputs(survey.layouts[shape])
        # Each config of a captured kernel is a trial of its own, and without a GPU its autotuner takes the first.
        part = FIRST_CONFIG if task.launches and not survey.timed else part
        guesses = Guesses()
        capture = Capture(inputs, guesses)
        try:
            candidate = self._load(task, survey, source, part)
            TAP.on_compiled = capture.add
            with candidate.running(f"compiling for shape {shape_name(shape)}"), capture, guesses:
                outputs = candidate.function(*inputs)
        except Refusal as refusal:
            # Host code may fail only because these tensors hold no data. The judge will know.
            if (guesses.count or refusal.verdict.status in (Status.CRASH, Status.UNSUPPORTED)) and not refusal.retire:
                return Build()
            raise
        finally:
            TAP.on_compiled = None
        if guesses.count:
            # The cache most likely has what the judge will launch, but only the data can say what that is.
            return Build()
        broken_rule = None
        try:
            capture.require_triton(inputs, outputs, f"shape {shape_name(shape)}", task.may_mix)
        except Refusal as refusal:
            broken_rule = refusal.verdict
        launches = [launch for launch in capture.compiled if not launch.is_tuning]
        cubins = [read_cubin(launch.cubin) for launch in launches]
        # Each launch is taken to do a share of the work as large as its share of the data.
        sizes = [1 + sum(tensor.nbytes for tensor in tensors_in(launch.arguments)) for launch in launches]
        times = [
            estimate_us(launch, cubin, survey.card, survey.work[shape] * size / sum(sizes), task.metric)
            for launch, cubin, size in zip(launches, cubins, sizes, strict=True)
        ]
        heaviest = max(range(len(times)), key=times.__getitem__, default=0)
        torch_us: dict[str, float] = defaultdict(float)
        for func, args, kwargs, result in capture.operators:
            torch_us[func.overloadpacket.__name__] += operator_us(func, args, kwargs, result, survey.card)
        return Build(
            # Only the first rank was followed, and the others may take other branches.
            binary_hash=capture.digest(outputs) if launches and task.gpus == 1 else None,
            estimate=sum(times) + sum(torch_us.values()) if times else None,
            registers=max((cubin.registers for cubin in cubins), default=None),
            spills=max((cubin.spills for cubin in cubins), default=None),
            shared_bytes=max((launch.shared_bytes for launch in launches), default=None),
            flags=_flags(launches, survey.card),
            spatial_state=_spatial_state(launches[heaviest], cubins[heaviest], survey.card) if launches else None,
            moved_bytes=sum(tensor.nbytes for tensor in tensors_in((inputs, outputs))),
            broken_rule=broken_rule,
            miscompiled=next(filter(None, (fault_in(at.name, at.ptx, at.cubin) for at in launches)), ""),
            launches=_by_line(launches, times, candidate.filename, survey.card),
            torch_ops=tuple(Launch(name, estimate=round(us, 2)) for name, us in torch_us.items()),
        )


def _flags(launches: list[Compiled], card: Card) -> tuple[str, ...]:
    distinct = {(launch.ptx, launch.ttir, math.prod(launch.grid)) for launch in launches}
    found = {flag for ptx, ttir, programs in distinct for flag in flags_of_launch(ptx, Ttir(ttir), programs, card.sms)}
    return tuple(flag for flag in ATTRIBUTE_FLAGS if flag in found)


def _spatial_state(launch: Compiled, cubin: Cubin, card: Card) -> str | None:
    if Ttir(launch.ttir).has_uneven_work:
        return None
    return spatial_state(math.prod(launch.grid), card.sms, resident_programs(launch, cubin, card))


def _by_line(launches: list[Compiled], times: list[float], filename: str, card: Card) -> tuple[Launch, ...]:
    """A launch in a host loop counts once, with its times added."""
    found: dict[tuple[str, int], Launch] = {}
    for launch, us in zip(launches, times, strict=True):
        key = launch.name, next((line for file, line in launch.callers if file == filename), 0)
        earlier = found.get(key, Launch(*key, count=0))
        found[key] = replace(
            earlier,
            constants=launch.constants,
            estimate=round((earlier.estimate or 0) + us, 2),
            programs_per_sm=round(math.prod(launch.grid) / card.sms, 3),
            count=earlier.count + 1,
            sizes=launch.sizes if "tt.dot" in launch.ttir else {},
        )
    return tuple(found.values())
