"""From a task's reference to a draft that can take the place of a kernel file's entry point."""

import keyword
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import torch

from harness.candidate.layouts import meta_inputs
from harness.candidate.model import built, tensors_of
from harness.candidate.module import Candidate, execute
from harness.candidate.nesting import spelt
from harness.candidate.no_gpu import pretending
from harness.draft import inductor
from harness.draft.entry import Entry
from harness.draft.errors import NoDraft
from harness.draft.plain import EXACT_CONVOLUTIONS, EXACT_PRODUCTS, RESERVED, TF32_PRODUCTS, Example, OutputCode, Plain
from harness.draft.sizes import Sizes
from harness.draft.tracing import Traced, trace
from harness.draft.trees import Namer
from harness.draft.vendors import decompositions
from harness.source.outline import DEFAULT_ENTRY
from harness.task import Survey, Task
from harness.values.draft import MARK, PARTIAL_MARK, Draft, Holdings, Style, can_be_interpreted
from harness.values.stage import PROGRESS
from harness.values.verdict import Shape, shape_name


def as_it_is_called(output_code: str) -> Draft:
    """With no reference to go by, it takes the graph's arguments in their own order."""
    code = OutputCode(output_code)
    examples = {f"arg{at}": kind for at, kind in enumerate(code.examples())}
    tensors = {name: kind for name, kind in examples.items() if isinstance(kind, Example)}
    tests = [f"{name}.dtype is {at.dtype} and {at.test(name)}" for name, at in tensors.items()]
    plain = code.plain(list(examples), Namer(RESERVED), tests=tests)
    passed = (name if name in tensors else str(examples[name]) for name in plain.parameters)
    entry = f"def {DEFAULT_ENTRY}({', '.join(tensors)}):\n    return {plain.name}({', '.join(passed)})"
    return Draft(plain.imports, tuple(f"{at}\n\n\n{entry}" for at in plain.definitions), "")


class Drafter:
    def __init__(
        self, task: Task, survey: Survey, frame: Candidate, holdings: Holdings | None, taken: frozenset[str]
    ) -> None:
        """Without `holdings`, the `frame` is the reference itself, and the draft is to be the seed.

        The draft defines none of the names that are `taken`.
        """
        self._task, self._survey, self._frame, self._holdings = task, survey, frame, holdings
        self._needs_training, self._turned = False, holdings.turned if holdings else ()
        PROGRESS.now("drafting")
        if not all(survey.layouts.values()):
            raise NoDraft("its inputs cannot be described without their data")
        self._fresh = Namer({*taken, *RESERVED})

    def from_reference(self, shape: Shape, style: Style, keeps_ones: bool) -> Draft:
        """Inductor makes its choices for this shape. With `keeps_ones`, the draft takes its sizes of 1 as fixed."""
        checked = self._survey.check_shapes * (not self._task.leniency.own_size)
        every = {at: self._entry(at) for at in dict.fromkeys([shape, *self._survey.timed_shapes, *checked])}
        # A seed gets further drafts for the others.
        shapes = [at for at, entry in every.items() if self._holdings or entry.kinds == every[shape].kinds]
        entries = [every[at] for at in shapes]
        places = entries[0].places(entries[1:])
        # With symbols for its sizes Inductor takes three times as long, and a network's draft would miss most of a run.
        is_fixed = bool(self._holdings and self._survey.timed) and self._survey.is_network
        traced, calls = self._traced(entries, places, style, is_fixed, keeps_ones)
        if not (code := inductor.output_code(traced.graph, traced.inputs, style)):
            raise NoDraft("it computes nothing")
        (names, paths), used = self._named(entries[0], places), sorted({*traced.used, *range(len(places))})
        fakes, *known = ({names[at]: call[at] for at in used} for call in (traced.inputs, *calls))
        tests = (sizes := Sizes(fakes, known)).tests()
        unmet = {at: test for at, test in zip(shapes, sizes.unmet(tests), strict=True) if test}
        self._require_checkable(shape, unmet)
        # An export's guard tests the weights.
        asserted = [test for test in tests if self._holdings and not _is_about(test, names[len(places) :])]
        taken = [at for at in shapes if at not in unmet]
        mark = MARK if set(checked) <= set(taken) else PARTIAL_MARK
        held = self._holdings or Holdings()
        exact = [EXACT_CONVOLUTIONS] * (not held.calls_cudnn) + [EXACT_PRODUCTS] * (not held.calls_cublas)
        switches = [TF32_PRODUCTS] if style.tf32 else exact
        plain = OutputCode(code).plain(names, self._fresh, traced.returned, asserted, switches, True, mark)
        operands = {names[at]: (paths[at], calls[0][at], at in traced.written) for at in used}
        draft = self._draft(plain, entries[0], operands, tests)
        served = tuple(at for at in self._survey.timed_shapes if at in taken)
        # Inductor's other choices of knobs would each take seconds to judge.
        return replace(draft, shapes=served, definitions=draft.definitions[: 1 if is_fixed else None])

    def _require_checkable(self, shape: Shape, unmet: dict[Shape, str]) -> None:
        """A GPU can check a draft at its timed shape. The interpreter does so only for a seed."""
        for at in (at for at in unmet if at == shape or (self._holdings and not self._survey.timed)):
            where = f"shape {shape_name(at)} lacks" + ", and another needs a GPU" * (at != shape)
            raise NoDraft(f"Inductor's code needs {unmet[at]}, which {where}")

    def from_output_code(self, source: str) -> Draft:
        """Its arguments are told by their shapes, and equal ones by the order in which the reference uses them."""
        code = OutputCode(source)
        if len(self._survey.timed_shapes) > 1:
            raise NoDraft("it is for one shape, and the task times several; give its own with --shape")
        wanted, entry = code.examples(), self._entry(*self._survey.timed_shapes)
        places = entry.places([])
        (names, paths), given = (
            self._named(entry, places),
            [*(entry.inputs[at] for at in places), *self._weights.values()],
        )
        kinds = list(map(Example.of, given))
        for odd in (at for at in wanted if isinstance(at, Example) and wanted.count(at) > kinds.count(at)):
            raise NoDraft(f"it takes {odd}, which the task does not give it; give its own sizes with --shape")
        traced, _ = self._traced([entry], places, Style(), is_fixed=True)
        free, operands = list(dict.fromkeys([*traced.used, *range(len(given))])), dict[str, tuple[str, Any, bool]]()
        for kind in wanted:
            if isinstance(kind, int):
                operands[self._fresh("size")] = str(kind), kind, False
            else:
                free.remove(at := next(at for at in free if kinds[at] == kind))
                operands[names[at]] = paths[at], given[at], at in traced.written
        fixed = {name: value for name, (_, value, _) in operands.items() if torch.is_tensor(value)}
        returned = re.sub(r"\{given\[(\d+)\]\}", lambda found: names[int(found[1])], traced.returned)
        plain = code.plain(list(operands), self._fresh, returned)
        return self._draft(plain, entry, operands, Sizes(fixed, [fixed]).tests())

    def _draft(self, plain: Plain, entry: Entry, operands: dict[str, tuple[str, Any, bool]], tests: list[str]) -> Draft:
        if lost := next((name for name in plain.parameters if not operands[name][0]), None):
            raise NoDraft(f"the kernel file's module has no tensor that is surely the model's {lost}")
        call = f"{plain.name}({', '.join(operands[name][0] for name in plain.parameters)})"
        if self._holdings:
            return Draft(plain.imports, plain.definitions, call)
        is_interpreted = not self._survey.timed and can_be_interpreted(plain.definitions[0])
        guard, test = entry.guard(self._fresh, operands, tests, is_interpreted, self._needs_training)
        imports = ("import math",) * ("math." in guard) + plain.imports
        return Draft(
            tuple(dict.fromkeys(imports)), tuple(f"{at}\n\n\n{guard}" for at in plain.definitions), call, test=test
        )

    def _entry(self, shape: Shape) -> Entry:
        return Entry(self._frame, meta_inputs(self._survey.layouts[shape]))

    def _traced(
        self, entries: list[Entry], places: list[int], style: Style, is_fixed: bool = False, keeps_ones: bool = False
    ) -> tuple[Traced, list[list[Any]]]:
        first, weights, holdings = entries[0].inputs, self._weights, self._holdings
        calls = [[*(entry.inputs[at] for at in places), *weights.values()] for entry in entries]
        buffers = dict(self._reference.named_buffers()) if isinstance(self._reference, torch.nn.Module) else {}
        # A draft changes no buffer that the kernel file leaves alone.
        kept = {name for name in buffers if holdings and holdings.weights.get(name) not in holdings.updated}

        def function(given: list[Any]) -> Any:
            inputs = dict(enumerate(first)) | dict(zip(places, given, strict=False))
            args, kwargs = spelt(entries[0].nested(inputs.values()))
            if not isinstance(self._reference, torch.nn.Module):
                return self._reference(*args, **kwargs)
            own = dict(zip(weights, given[len(places) :], strict=True))
            own |= {name: own[name].clone() for name in kept}
            return torch.func.functional_call(self._reference, own, args, kwargs, tie_weights=False)

        rows = next(at.shape[:1] for at in calls[0] if torch.is_tensor(at))
        batched = [not is_fixed and torch.is_tensor(at) and at.shape[:1] == rows for at in calls[0][: len(places)]]
        inductor.pretend_inductor_has_a_card()
        table, contiguous = decompositions(style, self._task.may_mix), holdings.contiguous if holdings else ()
        served = calls[:1] if is_fixed else calls
        run = partial(trace, function, served, batched + [False] * len(weights), table, contiguous, keeps_ones)
        traced = run()
        # A seed has to take every timed shape, and one draft for all of them also takes the sizes in between.
        if not holdings and self._survey.timed_shapes[1:] and any(map(traced.has_fixed_a_size_of, served)):
            with suppress(RuntimeError):
                traced, run = run(in_python=True), partial(run, in_python=True)
        if not holdings and isinstance(self._reference, torch.nn.Module):
            self._reference.eval()
            self._needs_training = run().graph.code != traced.graph.code
        return traced, calls

    def _named(self, entry: Entry, places: list[int]) -> tuple[list[str], list[str]]:
        """For each operand: a name in the draft, and its source at the entry point. A weight may have none."""
        paths = [entry.path(at) for at in places]
        stems = [*paths, *self._weights]
        for name, tensor in self._weights.items():
            own = self._holdings.weights.get(name, "") if self._holdings else name
            paths.append(entry.weight(own, tensor, name in self._turned))
        fresh = Namer(RESERVED | set(keyword.kwlist))
        names = ["_".join(re.findall(r"[A-Za-z0-9]+", stem)) or "x" for stem in stems]
        return [fresh("arg_" * bool(re.match(r"\d|(buf|n|s)\d|\w*BLOCK", at)) + at) for at in names], paths

    @cached_property
    def _weights(self) -> dict[str, torch.Tensor]:
        """Each in the layout that the kernel file holds it in."""
        weights = tensors_of(self._reference) if isinstance(self._reference, torch.nn.Module) else {}
        return weights | {name: weights[name].t().contiguous().t() for name in self._turned}

    @cached_property
    def _reference(self) -> Callable[..., Any]:
        task, module = self._task, ModuleType("khone_reference")
        if task.examples:
            stored = torch.load(task.examples, map_location="meta", weights_only=False)
            function: Callable[..., Any] = (
                pickle.loads(stored["reference"]) if stored["reference"] else self._frame.target
            )
            return function
        with pretending("meta"):
            execute(task.code, module, task.filename)
            if task.is_model:
                return built(module.Model, meta_inputs(self._survey.model_arguments), "meta", self._survey.training)
        return vars(module)["reference"]  # type: ignore[no-any-return]


def _is_about(test: str, weights: list[str]) -> bool:
    return any(name in weights for name in re.findall(r"(?<![\w.])\w+", test)[:1])
