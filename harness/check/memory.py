"""Poison and guard bands: they show output that was never written, and writes outside a buffer."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from harness.candidate.watch import tensors_in
from harness.values.verdict import Refusal, Status

Inputs = tuple[Any, ...]

_BAND = 1 << 16
# All ones is NaN in every float type, so a read past an input spoils the result.
_NAN = 0xFF
# Outputs get another pattern, or copying one band onto another would go unseen.
_MARK = 0xA5
# A kernel that leans on L2 can be 15% faster when its input and output happen to lie a lucky distance apart, so large
# inputs move between samples. The count is odd, so that each place meets both sets of timed data.
_PLACES = 15
_PLACE_STEP = (2 << 20) + _BAND
_MOVES_FROM = 8 << 20


def raw(tensor: torch.Tensor) -> torch.Tensor:
    """All of a tensor's storage, as integers of the widest size that divides it."""
    storage = tensor.untyped_storage()
    extent = storage.nbytes() | storage.data_ptr()
    dtype = next(dtype for dtype in (torch.int64, torch.int32, torch.int16, torch.int8) if extent % dtype.itemsize == 0)
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(storage)


def checksum(value: object) -> list[int]:
    return [int(data.sum(dtype=data.dtype)) for data in map(raw, tensors_in(value))]


def poison(value: object, spare: object = ()) -> None:
    spared = {tensor.untyped_storage().data_ptr() for tensor in tensors_in(spare)}
    for tensor in tensors_in(value):
        if tensor.layout is torch.strided and tensor.untyped_storage().data_ptr() not in spared:
            raw(tensor).fill_(-1)


class Fence:
    """A buffer between two guard bands."""

    def __init__(self, size: int, device: torch.device, is_input: bool) -> None:
        self.size = size
        self._pattern = _NAN if is_input else _MARK
        self._step = _PLACE_STEP if is_input and size >= _MOVES_FROM else 0
        self._start = 0
        room = size + 2 * _BAND + (_PLACES - 1) * self._step
        self._whole = torch.full((room,), self._pattern, dtype=torch.uint8, device=device)

    def move(self, place: int) -> None:
        """Shift the buffer, and renew the bands so that nobody is blamed for an earlier call's write."""
        self._start = place % _PLACES * self._step
        self._bands().fill_(self._pattern)

    def storage(self) -> torch.UntypedStorage:
        # A slice of the storage, not an offset into it: the candidate sees an ordinary tensor.
        first = self._start + _BAND
        storage: torch.UntypedStorage = self._whole.untyped_storage()[first : first + self.size]
        return storage

    def holding(self, like: torch.Tensor) -> torch.Tensor:
        empty = torch.empty(0, dtype=like.dtype, device=self._whole.device)
        return empty.set_(self.storage(), like.storage_offset(), like.shape, like.stride())  # type: ignore[arg-type]

    def breach(self) -> str:
        """Where a band was written to, or nothing."""
        bands = self._bands() != self._pattern
        if not bands.any():
            return ""
        after, offset = divmod(int(bands.flatten().byte().argmax()), _BAND)
        return f"byte {self.size + offset:,}, past the end" if after else f"byte {offset - _BAND:,}, before the start"

    def _bands(self) -> torch.Tensor:
        return self._whole.as_strided((2, _BAND), (_BAND + self.size, 1), self._start)


def first_breach(fences: Sequence[Fence]) -> Fence | None:
    """It waits for the GPU once, and not once for each. They must be alike in guarding inputs or outputs."""
    if not fences:
        return None
    flags = (torch.stack([fence._bands() for fence in fences]) != fences[0]._pattern).flatten(1).any(1).tolist()
    return next(itertools.compress(fences, flags), None)


def out_of_bounds(where: str, breach: str, what: str) -> Refusal:
    return Refusal(Status.WRONG, f"{where}: it wrote {breach} of {what}; check the masks of its stores")


class Arguments:
    """Fenced buffers for a candidate's inputs. Loads with one `place` put their data at the same addresses."""

    def __init__(self) -> None:
        self._fences: dict[int, Fence] = {}

    def load(self, inputs: Inputs, place: int = 0) -> Inputs:
        # Inputs that share storage go on sharing it.
        slots: dict[int, int] = {}

        def put(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                if type(value) is dict:
                    return {key: put(item) for key, item in value.items()}
                return type(value)(map(put, value)) if type(value) in (tuple, list) else value
            storage = value.untyped_storage()
            is_new = storage.data_ptr() not in slots
            slot = slots.setdefault(storage.data_ptr(), len(slots))
            if slot not in self._fences or self._fences[slot].size != storage.nbytes():
                self._fences[slot] = Fence(storage.nbytes(), value.device, is_input=True)
            if is_new:
                self._fences[slot].move(place)
            placed = self._fences[slot].holding(value)
            if is_new:
                placed.untyped_storage().copy_(storage)
            return placed

        return tuple(map(put, inputs))

    def holds(self, tensor: torch.Tensor) -> bool:
        address = tensor.untyped_storage().data_ptr()
        return any(fence.size and fence.storage().data_ptr() == address for fence in self._fences.values())

    def verify(self, where: str) -> None:
        for fence in self._fences.values():
            if breach := fence.breach():
                raise out_of_bounds(where, breach, f"an input of {fence.size:,} bytes")

    @property
    def size(self) -> int:
        return sum(fence.size for fence in self._fences.values())


def first_changed(inputs: Inputs, arguments: Inputs, inplace: tuple[int, ...]) -> int | None:
    writable = {inputs[at].untyped_storage().data_ptr() for at in inplace}
    for at, pair in enumerate(zip(inputs, arguments, strict=True)):
        for ours, theirs in zip(*map(tensors_in, pair), strict=False):
            if ours.untyped_storage().data_ptr() not in writable and not _same(ours, theirs):
                return at
    for address in writable:
        sharing = [at for at in inplace if inputs[at].untyped_storage().data_ptr() == address]
        if not _same_between([inputs[at] for at in sharing], arguments[sharing[0]]):
            return sharing[0]
    return None


def _same_between(views: list[torch.Tensor], after: torch.Tensor) -> bool:
    """Whether the memory around these views is as it was, such as the keys beside a slice of queries."""
    size = after.untyped_storage().nbytes()
    if size != views[0].untyped_storage().nbytes() or any(at.is_contiguous() and at.nbytes == size for at in views):
        return True
    differs = raw(views[0]).view(torch.uint8) != raw(after).view(torch.uint8)
    for view in views:
        width = view.element_size()
        strides = [*(stride * width for stride in view.stride()), 1]
        differs.as_strided((*view.shape, width), strides, int(view.storage_offset()) * width).fill_(False)
    return not differs.any()


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    same_view = (a.shape, a.stride(), a.dtype, a.device) == (b.shape, b.stride(), b.dtype, b.device)
    return same_view and torch.equal(raw(a), raw(b))
