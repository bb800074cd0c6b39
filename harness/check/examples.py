"""A task made from example inputs, with a Python function or the seed itself as its reference."""

import pickle
from contextlib import nullcontext
from functools import cache, cached_property
from typing import Any

import torch

from harness.candidate.module import Candidate
from harness.candidate.nesting import spelt
from harness.candidate.no_gpu import pretending
from harness.candidate.settings import exact_cudnn, uses_tf32
from harness.candidate.watch import tensors_in
from harness.check.adapter import Adapter, Cost, bytes_in
from harness.check.guard import Guard
from harness.check.hard import is_float
from harness.check.memory import Arguments, Inputs
from harness.check.resize import Place, resized, tied_places
from harness.hooks import autotuners
from harness.task import Task
from harness.values.verdict import Refusal, Shape, shape_name

_SMALLER = ", or a smaller example with the real size in `shapes`"


class ExampleTask(Adapter):
    def __init__(self, task: Task, device: str) -> None:
        super().__init__(task.metric)
        stored = torch.load(task.examples, map_location=device, weights_only=False)
        self._task, self._device, self._ties = task, device, cache(self._find_ties)
        self._examples: dict[Shape, Inputs] = stored["examples"]
        self.function = pickle.loads(stored["reference"]) if stored["reference"] else None
        self.widens, changed = self.function is not None, set()
        for shape, inputs in self._examples.items():
            self._require_judgeable(Cost(0, bytes_in(inputs), 0), device, "the example inputs are", _SMALLER)
            self.admit(shape, shape)
            changed.add(self.inplace)
        if len(changed) > 1:
            raise ValueError("the examples change different arguments in place; tune them one at a time")
        self.GRADER_SHAPES, self.CHECK_SHAPES = list(self._examples), list(self._examples)

    @property
    def held_bytes(self) -> int:
        return bytes_in(self._examples)

    def admit(self, shape: Shape, like: Shape) -> None:
        if shape in self._examples and shape not in self.costs:
            inputs = self.inputs_like(shape, shape, self._device)
            outputs = self._find_inplace(inputs)
            written = bytes_in(outputs) or bytes_in([inputs[at] for at in self.inplace])
            self.costs[shape] = Cost(0, bytes_in(inputs), written)
        elif shape not in self.costs:
            known, read = self.costs[self._nearest(like)], bytes_in(self.inputs_like(like, shape, "meta"))
            # Only a call could say what it writes, and the interpreter may have no time for one.
            grown = torch.Size(shape).numel() / torch.Size(self._nearest(like)).numel()
            self.costs[shape] = Cost(0, read, int(known.written * grown))

    def inputs_like(self, like: Shape, shape: Shape, device: str) -> Inputs:
        example = self._nearest(like)
        sizes: dict[Place, int] = {}
        for axis in (axis for axis, size in enumerate(shape) if size != example[axis]):
            if not (places := self._ties(example, axis)):
                raise ValueError(
                    f"cannot make inputs of shape {shape_name(shape)} from the example of shape {shape_name(example)};"
                    " give an example of each size"
                )
            sizes |= dict.fromkeys(places, shape[axis])
        return tuple(_varied(value, device) for value in resized(self._examples[example], sizes, device))

    def reference(self, *inputs: Any) -> Any:
        if self.function is None:
            # As any reference, it is exact unless it is being timed.
            exactly = nullcontext() if uses_tf32("conv") else exact_cudnn()
            with self._seed.running("running the seed for its answer"), exactly:
                return self._seed.function(*inputs)
        args, kwargs = spelt(inputs)
        with pretending(next(tensors_in(inputs)).device.type):
            return self.function(*args, **kwargs)

    @cached_property
    def _seed(self) -> Candidate:
        return Candidate(self._task.seed or "", self._task.entry, self._device)

    def _nearest(self, shape: Shape) -> Shape:
        """The example of this shape, or else the first that can take it. Past the rank comes an example's number."""
        for example, inputs in self._examples.items():
            rank = max(next(tensors_in(inputs)).dim(), 1)
            if shape == example or (
                shape not in self._examples and (len(shape), shape[rank:]) == (len(example), example[rank:])
            ):
                return example
        raise ValueError(f"no example's first tensor has as many axes as the shape {shape_name(shape)}")

    def _find_ties(self, example: Shape, axis: int) -> list[Place]:
        inputs = self._examples[example]
        return tied_places(inputs, axis, self.inplace, self._works) if axis < next(tensors_in(inputs)).dim() else []

    def _works(self, inputs: Inputs) -> bool:
        """Whether the seed fills its outputs from these inputs and nothing else, and the reference takes them."""
        buffers, guard = Arguments(), Guard(self._device)
        try:
            seed = Candidate(self._task.seed or "", self._task.entry, self._device)
            autotuners.hasten_autotuners(vars(seed.module))
            if self.function:
                self.reference(*buffers.load(inputs))
            arguments = buffers.load(inputs)
            returned = guard.call(seed, arguments, "running the seed at another size")
            guard.verify("")
            buffers.verify("")
        except Exception as error:
            if isinstance(error, Refusal) and error.retire:
                raise
            return False
        results = tensors_in((returned, [arguments[at] for at in self.inplace]))
        return not any(is_float(result) and bool(result.isnan().any()) for result in results)


def _varied(value: Any, device: str) -> Any:
    """New data with the example's layout. Signs, zeros, infinities and bounds such as [0, 1] hold, as do integers."""
    if not isinstance(value, torch.Tensor):
        return value
    storage = torch.empty(0, dtype=value.dtype, device=value.device).set_(value.untyped_storage()).to(device, copy=True)
    if is_float(storage):
        storage.mul_(torch.empty_like(storage).uniform_(0.5, 1))
    return storage.as_strided(value.shape, value.stride(), value.storage_offset())
