"""Watches the torch operators a candidate calls: the work it hands to torch is work that Triton did not do."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from harness.candidate.custom_ops import body_of
from harness.candidate.no_gpu import pretending
from harness.values.verdict import NO_LAUNCH, Refusal, Status

UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
INITIALISED = {
    *("zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "full", "full_like", "new_full"),
    *("clone", "_to_copy"),
}
_NO_ARITHMETIC = {
    *UNINITIALISED,
    *INITIALISED,
    *("zero_", "fill_", "copy_", "constant_pad_nd", "arange", "scalar_tensor", "_local_scalar_dense", "item"),
    *("set_", "resize_", "_unsafe_view", "lift_fresh", "detach_", "record_stream", "is_pinned", "_pin_memory"),
    *("squeeze_", "unsqueeze_", "t_", "transpose_", "as_strided_"),
}
_OF_METADATA = {"_unsafe_view", "lift_fresh", "detach", "squeeze", "unsqueeze", "t", "transpose", "as_strided", "set"}
# Combining a kernel's partial results in torch is honest; they are a small fraction of the data.
_TORCH_SHARE = 0.25


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


@contextmanager
def unwatched() -> Iterator[None]:
    """For khone's own work on tensors in the middle of a watched call."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def is_arithmetic(name: str, func: Any) -> bool:
    return name not in _NO_ARITHMETIC and not func.is_view and func.namespace in ("aten", "prims")


def touches_data(name: str, func: Any) -> bool:
    is_free = name in UNINITIALISED or name.rstrip("_") in _OF_METADATA
    return not (is_free or func.is_view) and func.namespace in ("aten", "prims")


class Watch(TorchDispatchMode):
    """Counts the elements that torch computes on. Subclasses see each operator through `run`."""

    def __init__(self) -> None:
        super().__init__()
        self.elements: Counter[str] = Counter()
        self.launches: list[str] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise the first operator imports torch._dynamo, which takes a second.
        return False

    def __torch_dispatch__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if body := body_of(func):
            return self._inside(body, args, kwargs or {})
        name = func.overloadpacket.__name__
        result = self.run(name, func, args, kwargs or {})
        if is_arithmetic(name, func):
            self.elements[name] += max((t.numel() for t in tensors_in((args, kwargs, result))), default=0)
        return result

    def run(self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)

    def _inside(self, body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """torch switches its modes off inside a file's own operator, and on meta tensors runs only its fake."""
        with torch._C.DisableTorchFunction():
            device = next((tensor.device.type for tensor in tensors_in((args, kwargs))), "cuda")
        with self, torch._C._EnableTorchFunction(), pretending("cuda" if torch.cuda.is_initialized() else device):
            return body(*args, **kwargs)

    def require_triton(self, inputs: object, outputs: object, where: str, may_mix: bool) -> None:
        if not may_mix:
            self.require_little_torch(inputs, outputs, where)
        if refusal := self.lacks_triton(where):
            raise refusal

    def lacks_triton(self, where: str) -> Refusal | None:
        if self.launches:
            return None
        return Refusal(Status.REJECTED, f"{where}: {NO_LAUNCH}")

    def require_little_torch(self, inputs: object, outputs: object, where: str) -> None:
        largest = max((tensor.numel() for tensor in tensors_in((inputs, outputs))), default=0)
        if self.elements.total() > max(_TORCH_SHARE * largest, 64):
            names = ", ".join(f"aten.{name}" for name, _ in self.elements.most_common(4))
            raise Refusal(
                Status.REJECTED,
                f"{where}: torch does the task's work ({names}, on {self.elements.total():,} elements); move it into"
                " a Triton kernel. Allocation, views, fills and copies are fine",
            )
