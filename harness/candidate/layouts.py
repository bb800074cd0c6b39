"""Inputs without their data, so that a compile worker need not run the task's code."""

import pickle
from dataclasses import dataclass

import cloudpickle
import torch
from torch.utils._pytree import tree_map_only


@dataclass(frozen=True)
class _Layout:
    size: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    dtype: torch.dtype


def pack_layouts(inputs: tuple[object, ...]) -> bytes:
    """Empty where an input cannot be described."""
    try:
        return bytes(cloudpickle.dumps(tree_map_only(torch.Tensor, _describe, list(inputs))))
    except (pickle.PicklingError, AttributeError, TypeError):
        return b""


def meta_inputs(layouts: bytes) -> tuple[object, ...]:
    return tuple(tree_map_only(_Layout, _realise, pickle.loads(layouts)))


def _describe(tensor: torch.Tensor) -> _Layout:
    return _Layout(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()), tensor.dtype)


def _realise(layout: _Layout) -> torch.Tensor:
    reach = sum((size - 1) * stride for size, stride in zip(layout.size, layout.stride, strict=True))
    flat = torch.empty(max(layout.offset + 1 + reach, 0), dtype=layout.dtype, device="meta")
    return flat.as_strided(layout.size, layout.stride, layout.offset)
