"""A KernelBench problem (`Model`, `get_inputs`, `get_init_inputs`) dressed as a task's module."""

import copy
import dis
import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch

from harness.candidate.draws import draws_so_far, seed_draws
from harness.candidate.model import Recipe, built, load_weights
from harness.candidate.no_gpu import pretending
from harness.candidate.snapshot import Snapshot
from harness.candidate.watch import tensors_in
from harness.check.adapter import Adapter, Cost, bytes_in, shape_of
from harness.check.operators import operators_of
from harness.check.resize import leading_places, resized
from harness.values.verdict import Shape

# The gate's hard inputs are judged in float64, a dozen times over.
_CHECKED_ELEMENTS = {"cuda": 1 << 22, "cpu": 1 << 16, "meta": 1 << 16}
_CHECKED_BYTES_AT_MOST = 1 << 29
_SMALLEST_SIDE = 32
_HEAD = 1 << 20
# cuDNN may add with atomics, so two calls can differ by rounding.
_STEADY = 1e-6
_CHAOTIC_NORMS = 3

Sizes = dict[str, int]
"""Other values for the problem's globals."""


class ModelTask(Adapter):
    """Its shape is that of the first input. A large problem is checked at a smaller size as well."""

    recipe: Recipe

    def __init__(self, names: dict[str, Any], metric: str, device: str) -> None:
        super().__init__(metric)
        for name in ("Model", "get_inputs"):
            if name not in names:
                raise NameError(f"a KernelBench problem must define {name}")
        self._names, self._device = names, device
        with pretending(device):
            self._init = self._init_inputs()
            model = built(names["Model"], self._init, device)
        self._models: dict[tuple[str, torch.dtype | None], torch.nn.Module] = {(device, None): model}
        self._starts = [Snapshot(model)]
        weights = {name: value.clone() for name, value in model.state_dict().items()}
        buffers = {name: weights[name] if name in weights else value.clone() for name, value in model.named_buffers()}
        self.recipe = Recipe(self._init, weights, buffers=buffers)
        self._sizes: dict[Shape, Sizes] = {}
        try:
            self._counts_on = "meta"
            full = self._count({})
        except Exception:  # The problem needs data.
            self._counts_on = device
            full = self._count({})
        small = self._with_smaller_sides(self._with_smaller_batch(full))
        self.GRADER_SHAPES, self.CHECK_SHAPES = [full], [small]
        self._require_judgeable(self.costs[small], device, "the problem is")
        if device != "meta":
            training = not self.needs_eval_mode()
            if not training:
                self._change(lambda model: model.eval())
            self.recipe = replace(self.recipe, is_stateful=self._is_stateful(), training=training)

    @property
    def held_bytes(self) -> int:
        models = [model for (device, _), model in self._models.items() if device == self._device]
        return bytes_in(self.recipe.tensors) + sum(bytes_in([*at.parameters(), *at.buffers()]) for at in models)

    @property
    def float_types(self) -> set[torch.dtype]:
        """Of its inputs."""
        return {dtype for dtype in self._dtypes if dtype.is_floating_point}

    def inputs_like(self, like: Shape, shape: Shape, device: str) -> tuple[Any, ...]:
        if shape in self._sizes:
            return self._inputs(self._sizes[shape], device)
        inputs = self._inputs({}, device)
        return resized(inputs, dict.fromkeys(leading_places(inputs), shape[0]), device)

    def admit(self, shape: Shape, like: Shape) -> None:
        """By the globals that set those axes. The batch can change even where `get_inputs` spells it out."""
        if shape in self.costs:
            return
        full = self.GRADER_SHAPES[0]
        names = {self._global_for(axis): size for axis, size in enumerate(shape) if full[axis : axis + 1] != (size,)}
        if len(shape) == len(full) and "" not in names:
            self._count(names)
        elif shape[1:] == full[1:]:
            self.costs[shape] = self._cost(self.inputs_like(full, shape, self._counts_on))
        if shape not in self.costs:
            raise ValueError("the problem's model depends on that size; edit the problem rather than passing --shape")

    def _global_for(self, axis: int) -> str:
        """The one that sets this axis of the first input and no other, if there is one."""
        full = self.GRADER_SHAPES[0]
        for name, value in self._free_sizes().items():
            with suppress(Exception):
                if shape_of(self._inputs({name: 2 * value}, "meta"), "") == (
                    *full[:axis],
                    2 * value,
                    *full[axis + 1 :],
                ):
                    return name
        return ""

    def reference(self, *inputs: Any) -> Any:
        model = self.model_for(inputs)
        with pretending(next(tensors_in(inputs)).device.type):
            return model(*inputs)

    def model_for(self, inputs: tuple[Any, ...]) -> torch.nn.Module:
        """The gate widens the inputs for a more precise answer, and the weights follow them."""
        tensors = list(tensors_in(inputs))
        device, dtypes = tensors[0].device.type, {tensor.dtype for tensor in tensors}
        wide = next(iter((dtypes - self._dtypes) & {torch.float32, torch.float64}), None)
        if (device, wide) not in self._models:
            self.reset()
            self._models[device, wide] = _moved(copy.deepcopy(self._models[self._device, None]), device, wide)
            self._starts.append(Snapshot(self._models[device, wide]))
        return self._models[device, wide]

    def reset(self) -> None:
        for start in self._starts:
            start.restore()

    def use(self, weights: dict[str, torch.Tensor]) -> None:
        """Give the model other values for these of its tensors."""
        self._change(lambda model: load_weights(model, weights))

    def _change(self, change: Callable[[torch.nn.Module], object]) -> None:
        self.reset()
        for model in self._models.values():
            change(model)
        self._starts = list(map(Snapshot, self._models.values()))

    def needs_eval_mode(self) -> bool:
        """Whether training mode makes it random or chaotic. A solution has one flag to obey, so all layers change."""
        return self._is_chaotic() or self._drops_out()

    def _is_chaotic(self) -> bool:
        """A batch norm of two values is nearly a sign function, and after a few the answer is float32's noise."""
        model = self._models[self._device, None]
        norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)]
        if len(norms) < _CHAOTIC_NORMS or self.GRADER_SHAPES[0][0] > 2:
            return False
        inputs = self._inputs(self._sizes[self.CHECK_SHAPES[0]], self._device)
        shapes = [given[0] for name, given, _ in operators_of(lambda: self.reference(*inputs)) if "batch_norm" in name]
        self.reset()
        return sum(math.prod(shape) <= 2 * shape[1] for shape in shapes) >= _CHAOTIC_NORMS

    def _drops_out(self) -> bool:
        model, dropouts = self._models[self._device, None], torch.nn.modules.dropout._DropoutNd
        if any(layer.p if isinstance(layer, dropouts) else _recurrent_dropout(layer) for layer in model.modules()):
            return True
        draws = []
        for training in (True, False):
            self.reset()
            if not training:
                model.eval()
            seed_draws(0, self._device)
            inputs = self._inputs(self._sizes[self.CHECK_SHAPES[0]], self._device)
            before = draws_so_far(self._device)
            self.reference(*inputs)
            draws.append(draws_so_far(self._device))
            if draws == [before]:
                break
        self.reset()
        return draws[0] != draws[-1]

    def _is_stateful(self) -> bool:
        """A batch norm in training mode keeps statistics, but its answer does not depend on them."""
        self.reset()
        first = self._heads_of_a_call()
        pairs = zip(first, self._heads_of_a_call(), strict=True) if self._starts[0].has_changed() else ()
        self.reset()
        return not all(torch.allclose(a, b, rtol=0, atol=_STEADY * float(a.abs().max())) for a, b in pairs)

    def _heads_of_a_call(self) -> list[torch.Tensor]:
        """The same inputs and draws each time."""
        seed_draws(0, self._device)
        returned = self.reference(*self._inputs(self._sizes[self.CHECK_SHAPES[0]], self._device))
        return [
            at.flatten()[:_HEAD].to(torch.float32, copy=True).nan_to_num() for at in tensors_in(returned) if at.numel()
        ]

    def describe(self) -> dict[str, Any]:
        """What a task folder needs to stand for the problem."""
        model, inputs = next(iter(self._models.values())), self._inputs({}, "meta")
        names = list(inspect.signature(model.forward).parameters)
        statistics = ("running_mean", "running_var", "num_batches_tracked")
        floats = (tensor.dtype for tensor in tensors_in(inputs) if tensor.is_floating_point())
        return {
            "sizes": {shape: self._sizes[shape] for shape in self.GRADER_SHAPES + self.CHECK_SHAPES},
            "inputs": names[: len(inputs)] if len(names) >= len(inputs) else [f"x{at}" for at in range(len(inputs))],
            "weights": [name for name in self.recipe.weights if not name.endswith(statistics)],
            "dtype": str(next(floats, torch.float32)).removeprefix("torch."),
            "inplace": list(self.inplace),
            "description": " ".join((type(model).__doc__ or "").strip().partition("\n\n")[0].split()),
        }

    def _init_inputs(self) -> tuple[Any, ...]:
        return tuple(self._names.get("get_init_inputs", tuple)())

    @contextmanager
    def _resized(self, sizes: Sizes) -> Iterator[None]:
        before = {name: self._names[name] for name in sizes}
        self._names.update(sizes)
        try:
            yield
        finally:
            self._names.update(before)

    def _inputs(self, sizes: Sizes, device: str) -> tuple[Any, ...]:
        with self._resized(sizes), torch.device(device), pretending(device):
            return tuple(x.to(device) if isinstance(x, torch.Tensor) else x for x in self._names["get_inputs"]())

    def _count(self, sizes: Sizes) -> Shape:
        inputs = self._inputs(sizes, self._counts_on)
        shape = shape_of(inputs, "what get_inputs returns")
        if shape in self._sizes:
            raise ValueError("these sizes leave the first input as it was")
        self.costs[shape], self._sizes[shape] = self._cost(inputs), sizes
        return shape

    def _cost(self, inputs: tuple[Any, ...]) -> Cost:
        from torch.utils.flop_counter import FlopCounterMode  # Slow to import, and only these tasks need it.

        self._dtypes = {tensor.dtype for tensor in tensors_in(inputs)}
        self.reset()
        with FlopCounterMode(display=False) as counter:
            outputs = self._find_inplace(inputs)
        return Cost(counter.get_total_flops(), bytes_in((inputs, self.recipe.weights)), bytes_in(outputs))

    def _with_smaller_batch(self, full: Shape) -> Shape:
        """Shrink the global that sets the first input's first axis alone."""
        elements = max(torch.Size(full).numel(), self.costs[full].written // 4)
        batch = max(2, full[0] * _CHECKED_ELEMENTS[self._device] // elements)
        for name in (name for name, value in self._free_sizes().items() if value == full[0] > batch):
            with suppress(Exception):
                if shape_of(self._inputs({name: batch}, "meta"), "") == (batch, *full[1:]):
                    return self._count({name: batch})
        return full

    def _with_smaller_sides(self, shape: Shape) -> Shape:
        """Where that is not enough, halve the largest size until it is."""
        sides = self._free_sizes() | self._sizes[shape]
        while not self._is_small(self.costs[shape]):
            for name in sorted((name for name in sides if sides[name] > _SMALLEST_SIDE), key=lambda n: -sides[n]):
                with suppress(Exception):
                    shape = self._count(self._sizes[shape] | {name: sides[name] // 2})
                    sides[name] //= 2
                    break
            else:
                break
        return shape

    def _is_small(self, cost: Cost) -> bool:
        if self._device != "cuda":
            return cost.fits_interpreter
        return cost.moved - bytes_in(self.recipe.weights) <= _CHECKED_BYTES_AT_MOST

    def _free_sizes(self) -> Sizes:
        """The integer globals that the model does not depend on."""
        free: Sizes = {}
        read = _globals_read(self._names["Model"])
        for name, value in list(self._names.items()):
            if type(value) is int and name not in read:
                with suppress(Exception), self._resized({name: value + 1}), pretending(self._device):
                    free |= {name: value} if repr(self._init_inputs()) == repr(self._init) else {}
        return free


def _recurrent_dropout(layer: torch.nn.Module) -> bool:
    return isinstance(layer, torch.nn.RNNBase) and layer.dropout > 0 and layer.num_layers > 1


def _moved(model: torch.nn.Module, device: str, wide: torch.dtype | None) -> torch.nn.Module:
    """With the tensors that it holds as plain attributes, such as a hidden state, which `to` leaves behind."""
    for layer in model.modules():
        for name, value in vars(layer).items():
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                vars(layer)[name] = value.to(device, wide) if value.dim() else value
    return model.to(device, wide)


def _globals_read(model: type) -> set[str]:
    codes = [method.__code__ for method in vars(model).values() if hasattr(method, "__code__")]
    return {step.argval for code in codes for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
