"""`tune`: from a file or a function and example inputs to a faster function."""

import hashlib
import inspect
import os
import site
import statistics
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from harness import Harness, Task, UsageError, Verdict
from harness.client.evaluation import run_to_end
from harness.client.harness import DEFAULT_TARGET
from harness.launches.applying import Applied
from harness.source.outline import DEFAULT_ENTRY, Outline
from harness.source.text import inspect_source, read_source
from harness.values.leniency import Leniency
from harness.values.ranges import Range, parse_range
from harness.workers.requests import DEFAULT_TIMEOUT_S
from search.draft import frames
from search.driver.driver import Driver, Options
from search.program.patch import patch_for
from search.program.served import served_in
from search.record.summary import Summary
from search.source.scopes import parse
from search.tuning.callables import launches_elsewhere, tuned_launches
from search.tuning.examples import Example, examples_in, store
from search.tuning.extract import extract, reaches_outside

__all__ = ["Example", "SeedFailed", "Tuned", "tune"]


@dataclass(frozen=True)
class Tuned:
    """Calling it calls `function`."""

    function: Callable[..., Any]
    source: str
    summary: Summary
    applied: Applied | None = None
    """Where the function's own kernels are served in place, as by `khone.apply`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def gain(self) -> float:
        """The seed's time over the winner's, as a geometric mean over the timed shapes; by estimate without a GPU."""
        return statistics.geometric_mean(standing.gain for standing in self.summary.shapes)

    @property
    def latency_us(self) -> float | None:
        """On the first timed shape. `summary.shapes` has the others."""
        return self.summary.shapes[0].best.latency_us


class SeedFailed(UsageError):
    """The kernel did not pass the gate. `summary` has its status, and the options that would admit it."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(f"{summary.status}: {summary.reason}")
        self.summary = summary


def tune(
    file_or_function: str | os.PathLike[str] | Callable[..., Any],
    example_inputs: Sequence[Any] | Mapping[str, Any] | Example,
    reference: Callable[..., Any] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    backward: bool = False,
    shapes: str | Iterable[str] = (),
    entry: str = DEFAULT_ENTRY,
    trials: int | None = None,
    time: float | None = None,
    device: str = "auto",
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    waive: Iterable[str] = (),
    knobs_only: bool = False,
    no_draft: bool = False,
    allow_lossy: bool = False,
    target: str = DEFAULT_TARGET,
    timeout: float = DEFAULT_TIMEOUT_S,
) -> Tuned:
    """Search for a faster version of a kernel, on inputs like the examples. The options are those of `khone run`.

    `example_inputs` is a tuple of arguments, an `Example`, or a list of either. `kwargs` go with each of them. `shapes`
    gives other sizes or ranges for the first tensor, as in "1..8192x4096".

    A function in plain torch needs no kernel: Inductor drafts one, and the function is the reference. Otherwise,
    without a `reference`, the seed's own output is the right answer. Without `out`, no run folder is kept.

    Any other callable, such as a module or an `autograd.Function`, has its kernels tuned wherever they lie, and from
    then on served to all their callers in this process. So has any callable with `backward`, in both passes.
    """
    examples = examples_in(example_inputs, kwargs or {})
    options = Options(
        Path(out or ""),
        trials=trials,
        time=time,
        device=device,
        target=target,
        timeout=timeout,
        seed=seed,
        knobs_only=bool(knobs_only),
        no_draft=bool(no_draft),
        allow_lossy=bool(allow_lossy),
    )
    leniency, ranges = Leniency.of(tolerance, waive), [shapes] if isinstance(shapes, str) else list(shapes)
    path = None if callable(file_or_function) else Path(file_or_function)
    if backward or callable(file_or_function):
        function = file_or_function if callable(file_or_function) else _entry_of(read_source(file_or_function), entry)
        if isinstance(file := "" if backward else _as_file(function, examples), str):
            options = replace(options, shapes=ranges, tolerance=leniency.tolerance, waive=leniency.waived)
            return _tuned_in_place(function, examples, reference, backward, options, bool(out), why=file)
        source, entry = file
    else:
        source = read_source(file_or_function)
    if refused := inspect_source(source):
        raise UsageError(f"{path}: {refused.reason}")
    frame = source
    if frames.is_output_code(source) and reference:
        frame, entry = extract(reference)
    elif frames.is_output_code(source):
        frame = source = run_to_end(_made_plain(source, target, timeout))
    elif callable(file_or_function) and frames.is_plain_torch(source):
        reference = reference or file_or_function
    entry = Outline(parse(frame)).entry(entry)
    spans = list(map(parse_range, ranges))
    with tempfile.TemporaryDirectory(prefix="khone-") as scratch:
        task = _task(path.stem if path else entry, frame, examples, reference, spans, Path(scratch, "examples.pt"))
        task = replace(task, entry=entry, leniency=leniency)
        folder = Path(out or Path(scratch, "run"))
        summary = _ended(run_to_end(Driver(task, source, replace(options, out=folder, origin=path)).run()), bool(out))
        best = (folder / "best.py").read_text(encoding="utf-8")
    return Tuned(_load(best, entry), best, summary)


def _as_file(function: Callable[..., Any], examples: list[Example]) -> tuple[str, str] | str:
    """Its source and its name, if one file can hold it with all its kernels, and otherwise why none can."""
    try:
        source, name = extract(function)
    except UsageError as error:
        return str(error)
    return "" if reaches_outside(source) and launches_elsewhere(function, source, examples) else (source, name)


def _tuned_in_place(
    function: Callable[..., Any],
    examples: list[Example],
    reference: Callable[..., Any] | None,
    backward: bool,
    options: Options,
    keeps_folder: bool,
    why: str,
) -> Tuned:
    import torch

    if options.shapes:
        raise UsageError("the kernels of such a callable are tuned at its examples' sizes; give one of each size")
    if isinstance(function, type) and issubclass(function, torch.autograd.Function):
        function = function.apply
    with tempfile.TemporaryDirectory(prefix="khone-") as scratch:
        options = options if keeps_folder else replace(options, out=Path(scratch, "run"))
        try:
            summary = tuned_launches(function, examples, reference, backward, options)
        except UsageError as error:
            raise UsageError(f"{error}" + f". Nor can one file hold it: {why}" * bool(why)) from error
        summary = _ended(summary, keeps_folder)
        source = patch_for(served_in(options.out))[0].decode(errors="replace")
        return Tuned(function, source, summary, Applied(options.out))


def _ended(summary: Summary, keeps_folder: bool) -> Summary:
    if summary.stopped == "interrupted":
        raise KeyboardInterrupt
    summary = summary if keeps_folder else replace(summary, folder="")
    if summary.stopped == "failed":
        raise SeedFailed(summary)
    return summary


def _entry_of(source: str, entry: str) -> Callable[..., Any]:
    if refused := inspect_source(source):
        raise UsageError(refused.reason)
    return _load(source, Outline(parse(source)).entry(entry))


async def _made_plain(output_code: str, target: str, timeout: float) -> str:
    with Harness(Task("output_code", "GB/s", "float32", ""), "cpu", target, timeout) as harness:
        if isinstance(draft := await harness.plain(output_code), Verdict):
            raise UsageError(f"this output of Inductor's cannot be a seed: {draft.reason}")
    return frames.standing_alone(draft)


def _task(
    name: str, seed: str, examples: list[Example], reference: Callable[..., Any] | None, ranges: list[Range], path: Path
) -> Task:
    stored = store(examples, _pickled(reference), path)
    # What a resumed run must match: the layouts and the reference, but not the data.
    layouts = stored.layouts[0] if len(stored.layouts) == 1 else stored.layouts
    about = ascii((layouts, getattr(reference, "__qualname__", type(reference).__name__)))
    task = Task(name, "GB/s", stored.dtype, about, seed, path="the reference", examples=str(path))
    return task.at(stored.timed(ranges)) if ranges else task


def _pickled(reference: Callable[..., Any] | None) -> bytes:
    """Code of the user's own goes by value: a worker could not import it, or would run the whole script to do so."""
    if reference is None:
        return b""
    if not callable(reference):
        raise UsageError(f"the reference must be a function of the example inputs, not {reference!r}")
    import cloudpickle

    module = inspect.getmodule(reference) or inspect.getmodule(type(reference))
    libraries = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    is_own = (
        module
        and module.__name__ in sys.modules
        and not getattr(module, "__file__", libraries[0]).startswith(libraries)
    )
    if is_own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(reference))
    except Exception as error:
        raise UsageError(f"the reference cannot be sent to a worker ({error}); write it in plain torch") from error
    finally:
        if is_own:
            cloudpickle.unregister_pickle_by_value(module)


def _load(source: str, entry: str) -> Callable[..., Any]:
    from harness.candidate.module import execute

    module = ModuleType(f"khone_tuned_{hashlib.sha256(source.encode()).hexdigest()[:16]}")
    execute(source, module, f"{module.__name__}.py", Outline(parse(source)).without_self_tests(entry))
    function: Callable[..., Any] = getattr(module, entry)
    return function
