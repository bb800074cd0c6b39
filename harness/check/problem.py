"""A task's code, loaded in a worker. Whatever goes wrong in it is a `task_error`."""

import math
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch

from harness.candidate.blame import is_out_of_memory, line_in
from harness.candidate.module import execute
from harness.candidate.watch import tensors_in
from harness.check.kernelbench import ModelTask
from harness.task import Task
from harness.verdict import Refusal, Shape, Status, shape_name
from harness.workers.stage import PROGRESS

Inputs = tuple[Any, ...]


class Problem:
    def __init__(self, task: Task, device: str) -> None:
        self.task = task
        self.device = device
        dtype = getattr(torch, task.dtype, None)
        if not isinstance(dtype, torch.dtype):
            raise Refusal(Status.TASK_ERROR, f"task.toml: dtype {task.dtype!r} is not a torch dtype, such as bfloat16")
        self.dtype = dtype
        if task.gpus > 1:
            raise Refusal(Status.UNSUPPORTED, f"the task needs {task.gpus} GPUs, and khone judges on one")
        module = ModuleType(f"khone_task_{task.digest}")
        with self.running(f"importing {os.path.basename(task.path)}"):
            execute(task.code, module, task.path)
            self.model = ModelTask(vars(module), task.metric, device) if task.is_model else None
            self.recipe = self.model.recipe if self.model else None
            self._module: Any = self.model or module
            for name in ("GRADER_SHAPES", "CHECK_SHAPES", "make_inputs", "reference", "canonical_work"):
                if not hasattr(self._module, name):
                    raise NameError(f"it must define {name}")
            self.timed_shapes = task.shapes or self._shapes("GRADER_SHAPES")
            self.check_shapes = self._shapes("CHECK_SHAPES")
        self.work = {shape: self._work(shape) for shape in self.timed_shapes + self.check_shapes}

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

    def inputs(self, shape: Shape, device: str | None = None) -> Inputs:
        """Data that no candidate has seen, or could predict."""
        with self.running(f"making inputs of shape {shape_name(shape)}"):
            seed = int.from_bytes(os.urandom(7))
            torch.default_generator.manual_seed(seed)
            if self.device == "cuda":
                torch.cuda.manual_seed(seed)
            inputs = self._module.make_inputs(shape, self.dtype, device or self.device)
            if not isinstance(inputs, tuple | list):
                raise TypeError(f"make_inputs must return a tuple, not a {type(inputs).__name__}")
            if not all(at < len(inputs) and isinstance(inputs[at], torch.Tensor) for at in self.task.inplace):
                raise ValueError(f"inplace = {list(self.task.inplace)} in task.toml names no tensor among the inputs")
            return tuple(inputs)

    def reference(self, inputs: Inputs) -> Any:
        return self._module.reference(*inputs)

    def solve(self, inputs: Inputs) -> tuple[Any, list[torch.Tensor]]:
        """What the reference returns, and what it leaves in the in-place arguments. `inputs` stay as they are."""
        own = tuple(value.clone() if at in self.task.inplace else value for at, value in enumerate(inputs))
        versions = [tensor._version for tensor in tensors_in(inputs)]
        returned = self.reference(own)
        if versions != [tensor._version for tensor in tensors_in(inputs)]:
            raise ValueError("the reference changes an input; list its position under `inplace` in task.toml")
        if not self.task.inplace and not any(True for _ in tensors_in(returned)):
            raise TypeError(f"the reference must return a tensor or a tuple of them, not {type(returned).__name__}")
        return returned, [own[at] for at in self.task.inplace]

    def _shapes(self, name: str) -> tuple[Shape, ...]:
        shapes = vars(self._module)[name]
        if not shapes or not all(isinstance(s, tuple | list) and all(type(n) is int for n in s) for s in shapes):
            raise ValueError(f"{name} must be a list of one or more tuples of integers")
        return tuple(dict.fromkeys(map(tuple, shapes)))

    def _work(self, shape: Shape) -> float:
        with self.running(f"counting the work of shape {shape_name(shape)}"):
            work = float(self._module.canonical_work(*shape))
            if not math.isfinite(work) or (work <= 0 and shape in self.timed_shapes):
                raise ValueError(f"canonical_work gave {work}; it must be a positive number of bytes or FLOPs")
            return work
