"""`tune` for a callable whose kernels lie in other files: it is captured in this process, tuned and then served."""

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness import Task, UsageError
from harness.client.evaluation import run_to_end
from harness.values.captured import DEFAULT_DISK_BYTES
from search.driver.driver import Driver, Options
from search.program.folder import begin, conclude, is_capture
from search.program.tuning import tune_program
from search.record.summary import Summary
from search.tuning.examples import Example

_INTERPRET = "without a GPU, set TRITON_INTERPRET=1 before Triton is imported"


def launches_elsewhere(function: Callable[..., Any], source: str, examples: Sequence[Example]) -> bool:
    """Whether a call launches a kernel that its file, `source`, does not hold."""
    from harness.hooks.launching import intercept
    from harness.launches.calls import Kernel

    def stop_if_foreign(launched: Any, grid: object, args: object, kwargs: object, proceed: Callable[[], Any]) -> Any:
        if not re.search(rf"(?m)^\s*def {Kernel(launched).name}\(", source):
            raise _Foreign
        return proceed()

    undo = intercept(stop_if_foreign)
    try:
        _call(function, examples[0], backward=False)
    except Exception as error:  # The gate has better words for any other.
        return isinstance(error, _Foreign)
    finally:
        undo()
    return False


class _Foreign(Exception):
    pass


def tuned_launches(
    function: Callable[..., Any],
    examples: Sequence[Example],
    reference: Callable[..., Any] | None,
    backward: bool,
    options: Options,
) -> Summary:
    """The runs of all its kernels, as one summary. `options.out` becomes a captured program's folder."""
    if not is_capture(options.out):
        if reference and (difference := _difference(function, reference, examples, options.tolerance)):
            failed = Summary("", "GB/s", str(options.out), "failed", status="wrong")
            return replace(failed, reason=f"the function is not the reference: {difference}")
        _capture(function, examples, backward, options.out)

    async def search(task: Task, own: Options) -> Summary:
        return await Driver(task, task.seed or "", own).run()

    runs = [at.summary for at in run_to_end(tune_program(options.out, options, search)) if at.summary]
    passed = [run for run in runs if run.stopped != "failed"]
    whole = next((run for run in runs if run.stopped == "interrupted"), (passed or runs)[0])
    kinds = dict.fromkeys(kind for run in runs for kind in run.statuses)
    return replace(
        whole,
        task=getattr(function, "__qualname__", type(function).__name__),
        folder=str(options.out),
        trials=sum(run.trials for run in runs),
        statuses={kind: sum(run.statuses.get(kind, 0) for run in runs) for kind in kinds},
        elapsed_s=sum(run.elapsed_s for run in runs),
        shapes=tuple(standing for run in passed for standing in run.shapes),
        verified=all(run.verified for run in passed),
        improved=any(run.improved for run in passed),
        domains=tuple(f"{run.task}: {line}" for run in runs for line in run.domains),
        notes=tuple(f"{run.task}: {line}" for run in runs for line in filter(None, (run.reason, *run.notes))),
    )


def _capture(function: Callable[..., Any], examples: Sequence[Example], backward: bool, folder: Path) -> None:
    import torch

    from harness.launches.recorder import Recorder

    is_interpreted = _prepare_triton()
    begin(folder)
    recorder = Recorder(folder, DEFAULT_DISK_BYTES)
    try:
        with torch.compiler.set_stance("force_eager"):
            for example in examples:
                _call(function, example, backward)
    finally:
        recorder.close()
        entries = conclude(folder, is_interpreted)
    if not entries:
        raise UsageError("it launches no Triton kernel")
    if all(entry.obstacle for entry in entries):
        raise UsageError("; ".join(f"{entry.name} cannot be taken: {entry.obstacle}" for entry in entries))


def _prepare_triton() -> bool:
    """Returns whether it interprets."""
    import torch
    import triton

    from harness.hooks.repairs import repair_if_interpreting

    if not (triton.knobs.runtime.interpret or torch.cuda.is_available()):
        raise UsageError(f"tune has to call this in your own process, so {_INTERPRET}")
    repair_if_interpreting()
    return bool(triton.knobs.runtime.interpret)


def _difference(
    function: Callable[..., Any], reference: Callable[..., Any], examples: Sequence[Example], tolerance: float | None
) -> str:
    from harness.candidate.watch import tensors_in
    from harness.check.compare import Target, default_tolerance

    _prepare_triton()
    for example in examples:
        got, expected = (list(tensors_in(_call(at, example, backward=False))) for at in (function, reference))
        if [at.shape for at in got] != [at.shape for at in expected]:
            return "it returns tensors of other shapes"
        dtypes = [at.dtype for at in (*got, *tensors_in((example.args, example.kwargs)))]
        for ours, right in zip(got, expected, strict=True):
            target = Target(right.detach().contiguous(), ours.dtype, tolerance or default_tolerance(*dtypes))
            if problem := target.mismatch(ours.detach()):
                return problem
    return ""


def _call(function: Callable[..., Any], example: Example, backward: bool) -> Any:
    """The example, the gradients and a module's buffers stay as they were."""
    import torch
    from torch.utils._pytree import tree_map_only

    from harness.candidate.watch import tensors_in

    given = list(tensors_in((example.args, example.kwargs)))
    call = copy.deepcopy(tree_map_only(torch.Tensor, torch.Tensor.detach, (example.args, example.kwargs)))
    wants_all = backward and not any(tensor.requires_grad for tensor in given)
    for own, tensor in zip(tensors_in(call), given, strict=True):
        own.requires_grad_(tensor.requires_grad or (wants_all and tensor.is_floating_point()))
    with _keeping_buffers(function), torch.set_grad_enabled(backward):
        returned = function(*call[0], **call[1])
        if backward:
            if not (outputs := [at for at in tensors_in(returned) if at.requires_grad]):
                raise UsageError("backward=True, but nothing that it returns has a gradient")
            gradients = list(map(torch.randn_like, outputs))
            torch.autograd.grad(outputs, _leaves(outputs), gradients, allow_unused=True)
    return returned


@contextmanager
def _keeping_buffers(function: object) -> Iterator[None]:
    import torch

    module = getattr(function, "__self__", function)
    buffers = [(at, at.clone()) for at in module.buffers()] if isinstance(module, torch.nn.Module) else []
    try:
        yield
    finally:
        for buffer, before in buffers:
            buffer.detach().copy_(before)


def _leaves(outputs: Sequence[Any]) -> list[Any]:
    """All the tensors that a backward pass from these would give gradients to."""
    from search.ir.value import closure

    first = filter(None, (at.grad_fn for at in outputs))
    nodes = closure(first, lambda node: (below for below, _ in node.next_functions if below))
    return [node.variable for node in nodes if hasattr(node, "variable")]
