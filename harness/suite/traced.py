"""The bytes and FLOPs that a reference is seen to need."""

from collections.abc import Callable
from typing import Any, cast

import torch

from harness.candidate.watch import Watch, tensors_in
from harness.check.adapter import bytes_in
from harness.check.memory import Inputs

GATHERS = {"index", "index_select", "gather", "embedding", "take"}
_SCATTERS = {"index_put_", "index_copy_", "index_add_", "scatter_", "scatter_add_", "_index_put_impl_"}


class _Touched(Watch):
    """How much of each input is read and written, counting no byte twice."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self._sizes: dict[int, int] = {}
        for tensor in tensors_in(inputs):
            self._sizes[_key(tensor)] = min(
                tensor.untyped_storage().nbytes(), self._sizes.get(_key(tensor), 0) + tensor.nbytes
            )
        self._views: dict[tuple[int, bool], dict[object, int]] = {}
        self.shared = 0
        """The bytes of the larger side of each collective."""

    def run(self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if getattr(func, "namespace", "") in ("c10d", "_c10d_functional") and name != "wait_tensor":
            self.shared += max(map(bytes_in, (*args, result)))
        if getattr(func, "is_view", False) or name.endswith("_like") or name.startswith("new_"):
            return result
        for position, tensor in enumerate(tensors := list(tensors_in((args, kwargs)))):
            # `__rshift__` ends as an operator in place does.
            is_target = position == 0 and name.endswith("_") and cast(Any, func)._schema.is_mutable
            size = _gathered(func, args, kwargs, result) if position == 0 and name in GATHERS else tensor.nbytes
            size = tensors[-1].nbytes if is_target and name in _SCATTERS else size
            if not (is_target and name in {"copy_", "fill_", "zero_", *_SCATTERS}):
                self.note(tensor, size, is_write=False)
            if is_target:
                self.note(tensor, size, is_write=True)
        return result

    def note(self, tensor: torch.Tensor, size: int, is_write: bool) -> None:
        if _key(tensor) in self._sizes:
            view = tensor.storage_offset(), tensor.shape, tensor.stride()
            views = self._views.setdefault((_key(tensor), is_write), {})
            views[view] = max(size, views.get(view, 0))

    def total(self, returned: object) -> int:
        fresh = [at for at in tensors_in(returned) if (_key(at), True) not in self._views]
        for tensor in fresh:
            # A view of an input has to be read to be returned as a copy.
            self.note(tensor, tensor.nbytes, is_write=False)
        return bytes_in(fresh) + sum(min(self._sizes[key], sum(at.values())) for (key, _), at in self._views.items())


def _gathered(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], result: torch.Tensor) -> int:
    """The bytes of the distinct places that it reads, where there are indices to tell."""
    if result.is_meta:
        return result.nbytes
    places = torch.arange(args[0].numel(), device=result.device).view(args[0].shape)
    return len(func(places, *args[1:], **kwargs).unique()) * result.element_size()


def traced_work(reference: Callable[[Inputs], object], inputs: Inputs, over_links: bool = False) -> tuple[int, int]:
    """Bytes, with each input read once and each output written once; and the FLOPs of products and convolutions.

    With `over_links`, the bytes are those that it hands to collectives, if it calls any.
    """
    from torch.utils.flop_counter import FlopCounterMode  # Slow to import.

    with FlopCounterMode(display=False) as counter, _Touched(inputs) as touched:
        returned = reference(inputs)
    return over_links * touched.shared or touched.total(returned), int(counter.get_total_flops())


def _key(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)
