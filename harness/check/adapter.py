"""What the tasks that are not folders have in common: they dress as a task's module, and count their own work."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from harness.candidate.model import Recipe
from harness.candidate.watch import tensors_in
from harness.check.memory import Inputs, raw
from harness.values.verdict import Refusal, Shape, Status

INTERPRETED_BYTES, INTERPRETED_FLOPS = 1 << 24, 1e9


@dataclass(frozen=True)
class Cost:
    flops: int
    read: int
    written: int

    @property
    def moved(self) -> int:
        return self.read + self.written

    @property
    def fits_interpreter(self) -> bool:
        return self.flops <= INTERPRETED_FLOPS and self.moved <= INTERPRETED_BYTES


class Adapter:
    GRADER_SHAPES: list[Shape]
    CHECK_SHAPES: list[Shape]
    recipe: Recipe | None = None
    inplace: tuple[int, ...] = ()
    widens = True
    """Whether the reference gives a more precise answer on wider inputs."""

    def __init__(self, metric: str) -> None:
        self._metric = metric
        self.costs: dict[Shape, Cost] = {}

    @property
    def held_bytes(self) -> int:
        """What it keeps on the device for as long as it lives."""
        return 0

    def reference(self, *inputs: Any) -> Any:
        raise NotImplementedError

    def reset(self) -> None:
        """Undo what earlier calls of the reference have left in it."""

    def admit(self, shape: Shape, like: Shape) -> None:
        """Get ready for inputs of a new shape, which otherwise are as those of `like`, and count their cost."""
        raise NotImplementedError

    def inputs_like(self, like: Shape, shape: Shape, device: str) -> tuple[Any, ...]:
        raise NotImplementedError

    def own_copy(self, inputs: tuple[Any, ...], places: tuple[int, ...]) -> tuple[Any, ...]:
        return cloned(inputs, places)

    def altered(self, inputs: Inputs, change: Callable[[Inputs], Inputs | None]) -> Inputs | None:
        """The inputs after a change to their floats."""
        return change(inputs)

    def canonical_work(self, *shape: int) -> float:
        cost = self.costs[shape]
        return cost.moved if self._metric == "GB/s" else max(cost.flops, cost.written)

    def _require_judgeable(self, cost: Cost, device: str, what: str, way_out: str = "") -> None:
        if device == "cpu" and not cost.fits_interpreter:
            raise Refusal(Status.UNSUPPORTED, f"{what} too large for Triton's interpreter; it needs a GPU{way_out}")

    def _find_inplace(self, inputs: tuple[Any, ...]) -> Any:
        """Note which arguments the reference changes. Returns its result."""
        before = {at: (x._version, x.is_meta or raw(x).clone()) for at, x in enumerate(inputs) if torch.is_tensor(x)}
        returned = self.reference(*inputs)
        self.inplace = tuple(at for at, state in before.items() if _has_changed(inputs[at], *state))
        return returned


def cloned(inputs: Inputs, places: tuple[int, ...]) -> Inputs:
    return tuple(value.clone() if at in places else value for at, value in enumerate(inputs))


def shape_of(inputs: tuple[Any, ...], whose: str) -> Shape:
    """That of the first tensor."""
    if (first := next(tensors_in(inputs), None)) is None:
        raise TypeError(f"{whose} must include a tensor")
    return tuple(first.shape) or (1,)


def bytes_in(value: object) -> int:
    return sum(tensor.nbytes for tensor in tensors_in(value))


def _has_changed(tensor: torch.Tensor, version: int, data: Any) -> bool:
    # A Triton kernel's writes do not show in the version.
    return tensor._version != version or not (tensor.is_meta or torch.equal(raw(tensor), data))
