"""A KernelBench problem (`Model`, `get_inputs`, `get_init_inputs`) dressed as a task's module."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from harness.candidate.model import Recipe, built
from harness.candidate.watch import tensors_in
from harness.verdict import Refusal, Shape, Status

# The gate's hard inputs are judged in float64, a dozen times over.
_CHECKED_ELEMENTS = {"cuda": 1 << 22, "cpu": 1 << 16}
_INTERPRETED_ELEMENTS, _INTERPRETED_FLOPS = 1 << 22, 1e9


class ModelTask:
    """Its shape is that of the first input. A large problem is checked on a smaller batch as well."""

    def __init__(self, names: dict[str, Any], metric: str, device: str) -> None:
        for name in ("Model", "get_inputs"):
            if name not in names:
                raise NameError(f"a KernelBench problem must define {name}")
        self._names, self._metric = names, metric
        self._init = tuple(names.get("get_init_inputs", tuple)())
        self._models = {(device, False): built(names["Model"], self._init, device)}
        self.recipe = Recipe(self._init, {k: v.clone() for k, v in self._models[device, False].state_dict().items()})
        self._sizes: dict[Shape, dict[str, int]] = {}
        self._costs: dict[Shape, tuple[int, int, int]] = {}
        full = self._register({}, device)
        small = self._smaller(full, device)
        self.GRADER_SHAPES, self.CHECK_SHAPES = [full], [small]
        flops, read, written = self._costs[small]
        if device == "cpu" and (flops > _INTERPRETED_FLOPS or read + written > 4 * _INTERPRETED_ELEMENTS):
            raise Refusal(Status.UNSUPPORTED, "the problem is too large for Triton's interpreter; it needs a GPU")

    def make_inputs(self, shape: Shape, dtype: torch.dtype, device: str) -> tuple[Any, ...]:
        if shape not in self._sizes:
            raise ValueError("a KernelBench problem sets its own sizes; edit the file rather than passing --shape")
        return self._inputs(self._sizes[shape], device)

    def reference(self, *inputs: Any) -> Any:
        """The gate widens the inputs for a more precise answer, and the weights follow them."""
        tensors = list(tensors_in(inputs))
        device, dtypes = tensors[0].device.type, {tensor.dtype for tensor in tensors}
        key = device, torch.float64 in dtypes and torch.float64 not in self._dtypes
        if key not in self._models:
            model = copy.deepcopy(next(iter(self._models.values()))).to(device)
            self._models[key] = model.double() if key[1] else model
        return self._models[key](*inputs)

    def canonical_work(self, *shape: int) -> float:
        flops, read, written = self._costs[shape]
        return read + written if self._metric == "GB/s" else max(flops, written)

    def written_bytes(self, shape: Shape) -> int:
        return self._costs[shape][2]

    @contextmanager
    def _resized(self, sizes: dict[str, int]) -> Iterator[None]:
        before = {name: self._names[name] for name in sizes}
        self._names.update(sizes)
        try:
            yield
        finally:
            self._names.update(before)

    def _inputs(self, sizes: dict[str, int], device: str) -> tuple[Any, ...]:
        with self._resized(sizes), torch.device(device):
            return tuple(x.to(device) if isinstance(x, torch.Tensor) else x for x in self._names["get_inputs"]())

    def _register(self, sizes: dict[str, int], device: str) -> Shape:
        """Count the work with these sizes: on meta tensors, unless the problem needs data."""
        try:
            return self._count(sizes, "meta")
        except Exception:
            return self._count(sizes, device)

    def _count(self, sizes: dict[str, int], device: str) -> Shape:
        from torch.utils.flop_counter import FlopCounterMode  # Slow to import, and only these tasks need it.

        inputs = self._inputs(sizes, device)
        if not (tensors := list(tensors_in(inputs))):
            raise TypeError("get_inputs must return a list with a tensor in it")
        self._dtypes = {tensor.dtype for tensor in tensors}
        with FlopCounterMode(display=False) as counter:
            outputs = self.reference(*inputs)
        shape = tuple(tensors[0].shape) or (1,)
        read, written = (sum(t.nbytes for t in tensors_in(part)) for part in ((inputs, self.recipe.weights), outputs))
        self._sizes[shape], self._costs[shape] = sizes, (counter.get_total_flops(), read, written)
        return shape

    def _smaller(self, full: Shape, device: str) -> Shape:
        """Shrink the global that sets the first input's first axis, if the model does not depend on it."""
        elements = max(torch.Size(full).numel(), self.written_bytes(full) // 4)
        batch = max(2, full[0] * _CHECKED_ELEMENTS[device] // elements)
        named = [name for name, value in self._names.items() if type(value) is int and value == full[0] > batch]
        for sizes in ({name: batch} for name in named):
            with suppress(Exception), self._resized(sizes):
                same_model = repr(tuple(self._names.get("get_init_inputs", tuple)())) == repr(self._init)
                if same_model and next(tensors_in(self._inputs({}, "meta"))).shape == (batch, *full[1:]):
                    return self._count(sizes, "meta")
        return full
