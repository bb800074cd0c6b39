"""Whether a task is fit to teach with (`audit`), and whether it works at all (`validate`)."""

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from harness.client.evaluation import evaluate
from harness.source.outline import Outline
from harness.source.text import inspect_source
from harness.suite.inspection import Inspection, TaskFailed
from harness.suite.roofline import LEAST_US, Peak
from harness.suite.static import NotStatic, Static
from harness.suite.stub import is_stub, stub
from harness.suite.suite import Entry, Suite
from harness.task import TIERS
from harness.values.verdict import Status
from harness.workers.requests import CountWork, ProbeTask

AUDITS = ("schema", "sizes", "quality", "gates", "span")
_DEFINED = ("GRADER_SHAPES", "CHECK_SHAPES", "make_inputs", "reference", "canonical_work")
_DTYPES = ("bfloat16", "float", "double", "complex", "int", "uint", "long", "short", "bool")


@dataclass(frozen=True)
class Finding:
    task: str
    check: str
    problems: tuple[str, ...] = ()
    skipped: str = ""

    @property
    def ok(self) -> bool:
        return not self.problems


def audit(suite: Suite, audits: Sequence[str], peak: Peak, inspection: Inspection) -> Iterator[Finding]:
    yield from _unreadable(suite)
    for entry in suite.entries:
        for name in audits:
            if name == "schema":
                yield _finding(entry, name, _schema, entry, suite)
            elif name == "sizes":
                yield _finding(entry, name, _sizes, entry, peak, inspection)
            else:
                yield _finding(entry, name, inspection.ask, ProbeTask(name, entry.task))


def validate(suite: Suite, device: str, inspection: Inspection) -> Iterator[Finding]:
    yield from _unreadable(suite)
    for entry in suite.entries:
        task = entry.task
        yield (reference := _finding(entry, "reference", inspection.ask, ProbeTask("precision", task)))
        if not reference.ok:
            continue
        if task.seed is None or is_stub(task.seed):
            yield Finding(task.name, "seed", skipped="it has none yet")
        else:
            verdict = evaluate(task, task.seed, device=device)
            said = f"{verdict.status}: {verdict.reason}"
            if verdict.status is Status.UNSUPPORTED:
                yield Finding(task.name, "seed", skipped=said)
            else:
                yield Finding(task.name, "seed", () if verdict.ok else (said,))
        verdict = evaluate(task, stub(entry), device=device)
        problems = {Status.OK: "the empty stub passes", Status.TASK_ERROR: verdict.reason}
        yield Finding(task.name, "stub", (problems[verdict.status],) if verdict.status in problems else ())


def _unreadable(suite: Suite) -> Iterator[Finding]:
    return (Finding(name, "schema", (why,)) for name, why in suite.broken.items())


def _finding(entry: Entry, check: str, problems: Callable[..., Iterable[str]], *arguments: object) -> Finding:
    try:
        return Finding(entry.task.name, check, tuple(problems(*arguments)))
    except TaskFailed as failure:
        return Finding(entry.task.name, check, (str(failure),))


def _sizes(entry: Entry, peak: Peak, inspection: Inspection) -> Iterator[str]:
    work = entry.work or inspection.ask(CountWork(entry.task))
    if (roofline := peak.roofline_us(entry.task, max(work.values()))) < LEAST_US:
        yield f"its roofline is {roofline:.3g} µs, under {LEAST_US}, so the launch would count; add a larger shape"


def _schema(entry: Entry, suite: Suite) -> Iterator[str]:
    task, outline = entry.task, Outline(entry.tree)
    yield from (f"task.toml has no {key}" for key in ("description", "keywords") if not getattr(task, key))
    if task.tier and task.tier not in TIERS:
        yield f"the tier {task.tier!r} is none of {', '.join(TIERS)}"
    if not task.dtype.startswith(_DTYPES):
        yield f"the dtype {task.dtype!r} is not torch's"
    if twins := [other.folder.name for other in suite.entries if other.task.name == task.name and other is not entry]:
        yield f"the folder {twins[0]} has a task of the same name"
    yield from (f"task.py does not define {name}" for name in _DEFINED if name not in outline.writers)
    yield from _shapes(Static(entry.tree), outline)
    if task.seed is None:
        yield "it has no kernel.py"
    elif refused := inspect_source(task.seed):
        yield f"kernel.py: {refused.reason}"
    elif (kernel := Outline(ast.parse(task.seed))).entry() not in kernel.writers:
        yield "kernel.py does not define run"


def _shapes(static: Static, outline: Outline) -> Iterator[str]:
    counter = outline.writers.get("canonical_work", [None])[-1]
    given = counter.args if isinstance(counter, ast.FunctionDef) and not counter.args.vararg else None
    for name in _DEFINED[:2]:
        try:
            shapes = static.value(name)
        except NotStatic:
            continue
        is_list = isinstance(shapes, list | tuple) and shapes and all(isinstance(at, list | tuple) for at in shapes)
        if not (is_list and all(type(size) is int and size >= 0 for shape in shapes for size in shape)):
            yield f"{name} must be a list of one or more tuples of sizes"
        elif given and any(
            not 0 <= len(given.posonlyargs + given.args) - len(at) <= len(given.defaults) for at in shapes
        ):
            yield f"canonical_work does not take the sizes of each shape in {name}"
