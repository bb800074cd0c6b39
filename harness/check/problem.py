"""A task's code, loaded in a worker. Whatever goes wrong in it is a `task_error`."""

import math
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from harness.candidate.blame import is_out_of_memory, line_in
from harness.candidate.draws import SHARED_SEED, draws_so_far, seed_draws
from harness.candidate.module import execute
from harness.candidate.nesting import spelt
from harness.candidate.no_gpu import pretending
from harness.candidate.ranks import RANKS
from harness.candidate.settings import CUDNN_OPERATORS
from harness.candidate.siblings import SIBLINGS
from harness.candidate.watch import tensors_in
from harness.check.adapter import INTERPRETED_BYTES, Adapter, bytes_in, cloned
from harness.check.examples import ExampleTask
from harness.check.kernelbench import ModelTask
from harness.check.launches import LaunchTask
from harness.check.memory import Inputs
from harness.check.operators import operators_of
from harness.task import Task
from harness.values.stage import PROGRESS
from harness.values.verdict import Refusal, Shape, Status, shape_name
from taxonomy.aten import Operator

_NATIVE_FROM_BYTES = 1 << 28
_QUICKLY_INTERPRETED = 1 << 19
_HUGE_SHARE = 1 / 16


def secret_seed() -> int:
    return int.from_bytes(os.urandom(7))


class Problem:
    def __init__(self, task: Task, device: str) -> None:
        self.task = task
        self.device = device
        self.leniency = task.leniency
        """It may change between calls. Nothing that is stored depends on it."""
        dtype = getattr(torch, task.dtype, None)
        if not isinstance(dtype, torch.dtype):
            raise Refusal(Status.TASK_ERROR, f"task.toml: dtype {task.dtype!r} is not a torch dtype, such as bfloat16")
        self.dtype = dtype
        module = ModuleType(f"khone_task_{task.digest}")
        with self.running(f"importing {os.path.basename(task.path)}"):
            SIBLINGS.provide(task.modules)
            self.adapter = self._adapted(module)
            SIBLINGS.provide(task.modules)
            if isinstance(self.adapter, ModelTask) and self.adapter.float_types == {torch.float64}:
                self.dtype = torch.float64
            self.recipe = self.adapter.recipe if self.adapter else None
            self.is_stateful = bool(self.recipe and self.recipe.is_stateful)
            self.inplace = self.adapter.inplace if self.adapter else task.inplace
            self._module: Any = self.adapter or module
            self._compare = vars(module).get("compare")
            self.has_comparison, self.has_official = callable(self._compare), bool(task.published)
            self._accepts = None if self.adapter else vars(module).get("accepts")
            for name in ("GRADER_SHAPES", "CHECK_SHAPES", "make_inputs", "reference", "canonical_work"):
                if not (self.adapter or hasattr(module, name)):
                    raise NameError(f"it must define {name}")
            self.timed_shapes = task.shapes or self._shapes("GRADER_SHAPES")
            self.check_shapes = self._shapes("CHECK_SHAPES")
        self.work: dict[Shape, float] = {}
        for shape in self.timed_shapes + self.check_shapes:
            self.admit(shape, shape)
        if task.published and device == "cpu":
            self.check_shapes = self._interpretable()

    def _interpretable(self) -> tuple[Shape, ...]:
        """A benchmark's own test sizes are meant for a GPU."""
        sizes = {shape: bytes_in(self.outlined_inputs(shape)) for shape in self.check_shapes}
        if min(sizes.values()) > INTERPRETED_BYTES:
            raise Refusal(Status.UNSUPPORTED, "the problem is too large for Triton's interpreter; it needs a GPU")
        return tuple(shape for shape, size in sizes.items() if size <= max(_QUICKLY_INTERPRETED, min(sizes.values())))

    def _adapted(self, module: ModuleType) -> Adapter | None:
        if self.task.launches:
            return LaunchTask(self.task, self.device)
        if self.task.examples:
            return ExampleTask(self.task, self.device)
        with pretending(self.device) if self.task.is_model else nullcontext():
            execute(self.task.code, module, self.task.filename)
        return ModelTask(vars(module), self.task.metric, self.device) if self.task.is_model else None

    def widens(self, shape: Shape) -> bool:
        """Whether answers come from wider inputs. A whole model is too slow in float64, but for its check shape."""
        if self.is_random:  # Other types get other draws.
            return False
        if not self.adapter:
            return not self.is_huge(shape)
        weights = bytes_in(self.recipe.weights) if self.recipe else 0
        is_checked_elsewhere = shape not in self.check_shapes and self._bytes(shape) - weights > _NATIVE_FROM_BYTES
        return self.adapter.widens and not (is_checked_elsewhere or self.is_huge(shape))

    def is_huge(self, shape: Shape) -> bool:
        """Whether the card has room for only a few copies of the inputs and outputs."""
        if self.device != "cuda" or RANKS.size > 1:
            return False
        return self._bytes(shape) > _HUGE_SHARE * int(torch.cuda.get_device_properties().total_memory)

    def _bytes(self, shape: Shape) -> float:
        if self.adapter:
            return self.adapter.costs[shape].moved
        return self.work[shape] if self.task.metric == "GB/s" else 0

    @property
    def has_torch_reference(self) -> bool:
        """False where the seed's own output is the answer."""
        return not self.adapter or self.adapter.widens

    @cached_property
    def is_random(self) -> bool:
        """Whether the reference draws random numbers. Unless they repeat, they pass for its rounding errors."""
        if not self.has_torch_reference:
            return False
        shape = min(self.check_shapes, key=self.work.__getitem__)
        inputs = self.inputs(shape)
        with self.running(f"running the reference on shape {shape_name(shape)}"):
            before = draws_so_far(self.device)
            self.reference(inputs)
            return draws_so_far(self.device) != before

    @cached_property
    def operators(self) -> tuple[Operator, ...]:
        """The ATen operators that the reference runs, in order."""
        if not self.has_torch_reference:
            return ()
        shape = max(self.check_shapes, key=self.work.__getitem__)
        inputs = self.inputs(shape)
        with self.running(f"running the reference on shape {shape_name(shape)}"):
            self.solve(inputs)
            self.reset()
            found: tuple[Operator, ...] = ()
            for needs_autograd in (False, True):
                with suppress(RuntimeError):
                    found = operators_of(lambda: self.reference(inputs), needs_autograd)
                self.reset()
                if found:
                    break
        return found

    @property
    def calls_cudnn(self) -> bool:
        """Whether the reference may, and a candidate may do the same."""
        is_possible = self.device == "cuda" and self.task.may_mix
        names = (name for name, _, _ in self.operators)
        return is_possible and (not self.has_torch_reference or any(map(CUDNN_OPERATORS.search, names)))

    @contextmanager
    def running(self, doing: str) -> Iterator[None]:
        with PROGRESS.for_task(doing):
            try:
                yield
                if self.device == "cuda":
                    torch.cuda.synchronize()
            except Refusal:
                raise
            except BaseException as error:
                line = line_in(error, self.task.path)
                reason = f"{self.task.path}{f', line {line}' if line else ''}: {type(error).__name__}: {error}"
                detail = "".join(traceback.format_exception(error, limit=-4))
                raise Refusal(
                    Status.TASK_ERROR, f"{reason} (while {doing})", detail, is_out_of_memory(error)
                ) from error

    def inputs(
        self, shape: Shape, device: str | None = None, seed: int | None = None, like: Shape | None = None
    ) -> Inputs:
        """Unless a seed is given, data that no candidate has seen or could predict. `like` is as for `admit`."""
        with self.running(f"making inputs of shape {shape_name(shape)}"):
            seed_draws(secret_seed() if seed is None else seed * RANKS.size + RANKS.rank, self.device)
            if self.adapter:
                inputs = self.adapter.inputs_like(like or shape, shape, device or self.device)
            else:
                inputs = self._module.make_inputs(shape, self.dtype, device or self.device)
            if not isinstance(inputs, tuple | list):
                raise TypeError(f"make_inputs must return a tuple, not a {type(inputs).__name__}")
            if not all(at < len(inputs) and isinstance(inputs[at], torch.Tensor) for at in self.inplace):
                raise ValueError(f"inplace = {list(self.inplace)} in task.toml names no tensor among the inputs")
            return tuple(inputs)

    def outlined_inputs(self, shape: Shape, like: Shape | None = None) -> Inputs:
        """Without their data, if the task can make them so."""
        try:
            return self.inputs(shape, "meta", like=like)
        except Refusal as refusal:
            if refusal.retire:
                raise
            return self.inputs(shape, like=like)

    def altered(self, inputs: Inputs, change: Callable[[Inputs], Inputs | None]) -> Inputs | None:
        """The inputs after a change to their floats, in whatever layout the task needs them."""
        return self.adapter.altered(inputs, change) if self.adapter else change(inputs)

    def reset(self) -> None:
        """Make the next call of the reference like its first."""
        if self.is_random:
            seed_draws(SHARED_SEED, self.device)
        if self.adapter:
            self.adapter.reset()

    def reference(self, inputs: Inputs) -> Any:
        if not self.task.published:
            return self._module.reference(*inputs)
        with pretending(self.device):
            return self.outputs(self._module.reference(*inputs))

    def outputs(self, returned: Any) -> Any:
        """A benchmark may let the same outputs be returned in several ways."""
        return getattr(self._module, "outputs", lambda same: same)(returned) if self.task.published else returned

    def official(self, got: Any, expected: Any, inputs: Inputs, shape: Shape) -> str:
        """What a benchmark's own check has against a result, or nothing."""
        with self.running("running the benchmark's own check"), pretending(self.device):
            try:
                return str(self._module.official(got, expected, inputs, shape))
            except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
                if is_out_of_memory(error):
                    raise
                # The benchmark too would fail a result that its check cannot take.
                return f"its check raises {type(error).__name__}: {error}"

    def bare_call(self, inputs: Inputs) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
        """The reference as its author wrote it, and its arguments."""
        if isinstance(self.adapter, ModelTask):
            return self.adapter.model_for(inputs), inputs, {}
        if isinstance(self.adapter, ExampleTask) and self.adapter.function:
            return self.adapter.function, *spelt(inputs)
        return self._module.reference, inputs, {}

    def accepts(self, inputs: Inputs) -> bool:
        """Whether a kernel must handle these inputs, which khone has made by changing the task's own."""
        if not callable(self._accepts):
            return True
        with self.running("running the task's accepts"):
            try:
                answer = self._accepts(*inputs)
            except AssertionError:
                answer = False
            return RANKS.all(answer is None or answer)

    def objection(self, got: Any, expected: Any, inputs: Inputs) -> str:
        """What the task's own `compare` has against a result, or nothing."""
        assert self._compare
        with self.running("running the task's compare"):
            try:
                answer = self._compare(got, expected, inputs)
            except AssertionError as error:
                answer = " ".join(str(error).split()) or False
            if isinstance(answer, str):
                return answer and f"the task's compare refuses it: {answer}"
            if not (answer is None or isinstance(answer, bool | torch.Tensor)):
                raise TypeError(f"compare must return a bool, a reason or None, not a {type(answer).__name__}")
            return "" if answer is None or answer else "the task's compare refuses it"

    def solve(self, inputs: Inputs) -> tuple[Any, list[torch.Tensor]]:
        """What the reference returns, and what it leaves in the in-place arguments. `inputs` stay as they are."""
        own = (self.adapter.own_copy if self.adapter else cloned)(inputs, self.inplace)
        versions = [tensor._version for tensor in tensors_in(inputs)]
        self.reset()
        returned = self.reference(own)
        if self.is_stateful:  # It may return its state, which the next reset overwrites.
            returned = tree_map_only(torch.Tensor, torch.clone, returned)
        if versions != [tensor._version for tensor in tensors_in(inputs)]:
            raise ValueError("the reference changes an input; list its position under `inplace` in task.toml")
        if not self.inplace and not any(True for _ in tensors_in(returned)):
            raise TypeError(f"the reference must return a tensor or a tuple of them, not {type(returned).__name__}")
        return returned, [own[at] for at in self.inplace]

    def _shapes(self, name: str) -> tuple[Shape, ...]:
        shapes = vars(self._module)[name]
        if not shapes or not all(isinstance(s, tuple | list) and all(type(n) is int for n in s) for s in shapes):
            raise ValueError(f"{name} must be a list of one or more tuples of integers")
        return tuple(dict.fromkeys(map(tuple, shapes)))

    def admit(self, shape: Shape, like: Shape) -> None:
        """Count the work of a shape whose inputs are otherwise as those of the timed shape `like`."""
        with self.running(f"counting the work of shape {shape_name(shape)}"):
            if self.adapter:
                self.adapter.admit(shape, like)
            work = float(self._module.canonical_work(*shape))
            if not math.isfinite(work) or (work <= 0 and shape in self.timed_shapes):
                raise ValueError(f"canonical_work gave {work}; it must be a positive number of bytes or FLOPs")
            self.work[shape] = work
