"""A task made from a program's recorded launches. The right answer is all the memory that the original writes."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch

from harness.candidate.module import Candidate
from harness.check.adapter import Adapter, Cost, bytes_in
from harness.check.hard import is_float
from harness.check.memory import Arguments, Inputs, raw
from harness.hooks import autotuners
from harness.launches.snapshots import storage_key
from harness.task import Task
from harness.values.captured import DATA, Launches, Recorded, Storage, View
from harness.values.verdict import Shape, shape_from, shape_name

# What unwritten memory holds. NaN would pass for an answer that has overflowed.
_UNWRITTEN_FLOAT, _UNWRITTEN_BYTE = -777.0, 0x5A
_LEAST_FACTOR = 0.75


class LaunchTask(Adapter):
    widens = False

    def __init__(self, task: Task, device: str) -> None:
        super().__init__(task.metric)
        stored: Launches = json.loads(Path(task.launches).read_bytes())
        self._calls = {shape_from(name): call for name, call in stored["calls"].items()}
        self._device, self._folder = device, Path(task.launches).parents[1] / DATA
        self._data, self._held = cache(self._load), 0
        self._read, self._sums = set(stored["read"]), dict[tuple[Shape, int], torch.Tensor]()
        # The autotuner's own pick differs from one load to the next, so its first config is the original.
        self._original = Candidate(task.seed or "", task.entry, device)
        autotuners.hasten_autotuners(vars(self._original.module))
        self.GRADER_SHAPES = list(task.shapes)
        small = sorted(self._calls, key=lambda shape: sum(at["size"] for at in self._calls[shape]["storages"]))
        odd = max(small[: len(small) // 2 + 1], key=lambda shape: sum(size % 16 > 0 for size in shape))
        self.CHECK_SHAPES = list(dict.fromkeys([small[0], odd] if device == "cuda" else small))
        for shape in self.CHECK_SHAPES:
            size = sum(at["size"] for at in self._calls[shape]["storages"])
            self._require_judgeable(Cost(0, size, 0), device, "the recorded launches are")
        self.inplace = tuple(stored["written"])
        self.inplace = self._written(set(self.inplace), [small[0], *task.shapes[:1]])
        if device == "cpu":
            self.CHECK_SHAPES = list(dict.fromkeys([small[0], odd, *task.shapes]))

    @property
    def held_bytes(self) -> int:
        return self._held + bytes_in(self._sums)

    def admit(self, shape: Shape, like: Shape) -> None:
        if shape not in self._calls:
            raise ValueError(f"the program was not seen to launch it at shape {shape_name(shape)}")
        inputs = self.inputs_like(shape, shape, "meta")
        sizes = [sum(_footprint(inputs[at]) for at in places) for places in (self._read, self.inplace)]
        self.costs[shape] = Cost(0, *sizes)

    def inputs_like(self, like: Shape, shape: Shape, device: str) -> Inputs:
        call = self._calls[shape]
        storages = [self._filled(shape, number, device) for number in range(len(call["storages"]))]
        return tuple(_viewed(storages[at["storage"]], at) if isinstance(at, dict) else at for at in call["operands"])

    def reference(self, *inputs: Any) -> Any:
        with self._original.running("running the original launch"):
            return self._original.function(*inputs)

    def own_copy(self, inputs: Inputs, places: tuple[int, ...]) -> Inputs:
        """A kernel is told its strides, and may be given one tensor twice, so whole storages are copied."""
        copies = {storage_key(inputs[at]): inputs[at].untyped_storage() for at in places}
        copies = {key: storage.clone() for key, storage in copies.items()}
        return tuple(
            at.new_empty(0).set_(copies[storage_key(at)], at.storage_offset(), at.shape, at.stride())
            if torch.is_tensor(at) and storage_key(at) in copies
            else at
            for at in inputs
        )

    def altered(self, inputs: Inputs, change: Callable[[Inputs], Inputs | None]) -> Inputs | None:
        places = {at.data_ptr(): number for number, at in enumerate(inputs) if number in self._read and _is_varied(at)}
        if (changed := change(given := tuple(inputs[at] for at in places.values()))) is None:
            return None
        new = {at: value for at, old, value in zip(places.values(), given, changed, strict=True) if value is not old}
        copy = self.own_copy(inputs, tuple(new))
        for at, value in new.items():
            copy[at].copy_(value)
        return copy

    def _written(self, known: set[int], shapes: list[Shape]) -> tuple[int, ...]:
        """With those that are seen to change, and all that share their memory."""
        for shape in dict.fromkeys(shapes):
            arguments = Arguments().load(inputs := self.inputs_like(shape, shape, self._device))
            self.reference(*arguments)
            tensors = {at: value for at, value in enumerate(inputs) if torch.is_tensor(value)}
            for at, old in tensors.items():
                if not torch.equal(raw(old), raw(arguments[at])):
                    known.add(at)
                    self._keep_sum(shape, at, arguments[at])
            keys = {storage_key(tensors[at]) for at in known}
            known |= {at for at, tensor in tensors.items() if storage_key(tensor) in keys}
        if not known:
            raise ValueError("the launch writes to none of its arguments")
        return tuple(sorted(known))

    def _keep_sum(self, shape: Shape, position: int, result: torch.Tensor) -> None:
        """Adding to zeros looks like storing, so such a tensor starts from what one launch leaves in it."""
        view = self._calls[shape]["operands"][position]
        assert isinstance(view, dict)
        storage = self._calls[shape]["storages"][view["storage"]]
        if is_float(result) and storage["data"] and not self._data(storage["data"], storage["dtype"]).any():
            self._sums[shape, view["storage"]] = raw(result).view(torch.uint8).clone()

    def _filled(self, shape: Shape, number: int, device: str) -> torch.Tensor:
        """A storage's bytes."""
        call = self._calls[shape]
        storage, dtype = call["storages"][number], _dtype(call["storages"][number])
        whole = torch.empty(storage["size"], dtype=torch.uint8, device=device)
        values = whole[: storage["size"] // dtype.itemsize * dtype.itemsize].view(dtype)
        if device == "meta" or not values.numel():
            return whole
        if not storage["data"]:
            whole.fill_(dtype is torch.bool or _UNWRITTEN_BYTE)
            return values.fill_(_UNWRITTEN_FLOAT).view(torch.uint8) if is_float(values) else whole
        if (total := self._sums.get((shape, number))) is not None:
            return total.clone()
        data = self._data(storage["data"], storage["dtype"])
        is_varied = is_float(values) and _has_one_type(call, number)
        if is_varied and bool((data == data[0]).all()):
            # Weights start as ones and states as zeros, which would hide a wrong index.
            level = float(data[0]) or 0.1 * (not self._is_written(call, number))
            values.uniform_(0.5, 1).mul_(level)
            return whole
        _repeat(data, values, is_varied)
        return whole

    def _is_written(self, call: Recorded, number: int) -> bool:
        views = (call["operands"][at] for at in self.inplace)
        return any(isinstance(view, dict) and view["storage"] == number for view in views)

    def _load(self, name: str, dtype: str) -> torch.Tensor:
        kind, saved = getattr(torch, dtype), bytearray((self._folder / name).read_bytes())
        data = torch.frombuffer(saved, dtype=kind, count=len(saved) // kind.itemsize).to(self._device)
        self._held += data.nbytes
        # It is what `torch.empty` left in a part that no kernel reads.
        return data.masked_fill_(data.isnan(), 0) if is_float(data) else data


def _repeat(data: torch.Tensor, values: torch.Tensor, is_varied: bool) -> None:
    """Each repeat differs from the others, and keeps the signs and the order of its values, as a running sum must."""
    if data.element_size() == 1:
        data, values = data.view(torch.uint8), values.view(torch.uint8)
    count, rest = divmod(len(values), len(data))
    rows, tail = values[: count * len(data)].view(count, len(data)), values[count * len(data) :]
    rows.copy_(data)
    tail.copy_(data[:rest])
    if is_varied:
        rows.mul_(torch.empty(count, 1, device=values.device).uniform_(_LEAST_FACTOR, 1))
        return
    for number in range(1, count):
        rows[number] = data.roll(number)


def _is_varied(value: Any) -> bool:
    return is_float(value) and all(stride or size < 2 for size, stride in zip(value.shape, value.stride(), strict=True))


def _has_one_type(call: Recorded, number: int) -> bool:
    return len({at["dtype"] for at in call["operands"] if isinstance(at, dict) and at["storage"] == number}) == 1


def _footprint(value: Any) -> int:
    return min(value.nbytes, value.untyped_storage().nbytes()) if torch.is_tensor(value) else 0


def _dtype(described: Storage | View) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, described["dtype"])
    return dtype


def _viewed(storage: torch.Tensor, view: View) -> torch.Tensor:
    empty = torch.empty(0, dtype=_dtype(view), device=storage.device)
    return empty.set_(storage.untyped_storage(), view["offset"], view["shape"], view["strides"])  # type: ignore[arg-type]
