"""Inputs without their data, so that a compile worker need not run the task's code."""

import pickle
from dataclasses import dataclass

import cloudpickle
import torch


@dataclass(frozen=True)
class _Layout:
    size: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    dtype: torch.dtype


def pack_layouts(inputs: tuple[object, ...]) -> bytes:
    """Empty where an input cannot be described."""
    try:
        return bytes(cloudpickle.dumps([_describe(value) for value in inputs]))
    except (pickle.PicklingError, AttributeError, TypeError):
        return b""


def meta_inputs(layouts: bytes) -> tuple[object, ...]:
    return tuple(_realise(value) for value in pickle.loads(layouts))


def _describe(value: object) -> object:
    if isinstance(value, torch.Tensor):
        return _Layout(tuple(value.shape), value.stride(), int(value.storage_offset()), value.dtype)
    if type(value) is dict:
        return {key: _describe(item) for key, item in value.items()}
    return type(value)(map(_describe, value)) if isinstance(value, list | tuple) else value


def _realise(value: object) -> object:
    if isinstance(value, _Layout):
        span = (
            value.offset + 1 + sum((size - 1) * stride for size, stride in zip(value.size, value.stride, strict=True))
        )
        flat = torch.empty(max(span, 0), dtype=value.dtype, device="meta")
        return flat.as_strided(value.size, value.stride, value.offset)
    if type(value) is dict:
        return {key: _realise(item) for key, item in value.items()}
    return type(value)(map(_realise, value)) if isinstance(value, list | tuple) else value
