"""A task made from example inputs, with a Python function or the seed itself as its reference."""

import pickle
from typing import Any

import torch

from harness.candidate.module import Candidate
from harness.candidate.no_gpu import pretending
from harness.candidate.watch import tensors_in
from harness.check.adapter import Adapter, Cost, bytes_in, shape_of
from harness.check.hard import is_float
from harness.task import Task
from harness.verdict import Shape


class ExampleTask(Adapter):
    def __init__(self, task: Task, device: str) -> None:
        super().__init__(task.metric)
        stored = torch.load(task.examples, map_location=device, weights_only=False)
        self._inputs = tuple(stored["inputs"])
        self._function = pickle.loads(stored["reference"]) if stored["reference"] else None
        shape = shape_of(self._inputs, "the example inputs")
        self._require_judgeable(Cost(0, bytes_in(self._inputs), 0), device, "the example inputs are")
        if self._function is None:
            self._seed, self.widens = Candidate(task.seed or "", task.entry, device), False
        outputs = self._find_inplace(self.make_inputs(shape, torch.float32, device))
        changed = [self._inputs[at] for at in self.inplace]
        self.costs[shape] = Cost(0, bytes_in(self._inputs), bytes_in(outputs) or bytes_in(changed))
        self.GRADER_SHAPES, self.CHECK_SHAPES = [shape], [shape]

    def make_inputs(self, shape: Shape, dtype: torch.dtype, device: str) -> tuple[Any, ...]:
        return tuple(_varied(value, device) for value in self._inputs)

    def reference(self, *inputs: Any) -> Any:
        if self._function is None:
            with self._seed.running("running the seed for its answer"):
                return self._seed.function(*inputs)
        with pretending(next(tensors_in(inputs)).device.type):
            return self._function(*inputs)


def _varied(value: Any, device: str) -> Any:
    """New data with the example's layout. Signs, zeros, infinities and bounds such as [0, 1] hold, as do integers."""
    if type(value) in (tuple, list):
        return type(value)(_varied(item, device) for item in value)
    if not isinstance(value, torch.Tensor):
        return value
    storage = torch.empty(0, dtype=value.dtype, device=value.device).set_(value.untyped_storage()).to(device, copy=True)
    if is_float(storage):
        storage.mul_(torch.empty_like(storage).uniform_(0.5, 1))
    return storage.as_strided(value.shape, value.stride(), value.storage_offset())
