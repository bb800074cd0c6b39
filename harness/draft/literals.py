"""A tensor that a reference writes out in numbers, as operators that a kernel can compute in its registers.

torch.tensor([0.3, 0.6, 0.1])  ->  where(at == 2, 0.1, where(at == 1, 0.6, 0.3))
"""

from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from harness.draft.errors import NoDraft

_MOST_NUMBERS = 64
_WHOLE = (int, torch.SymInt)
_NUMBERS = (*_WHOLE, float, torch.SymFloat)


def computed_literal(func: Any, args: Any, kwargs: dict[str, Any], device: torch.device) -> torch.Tensor | None:
    """What the call returns, if it makes a tensor of plain numbers. It is on `device`, wherever it was asked for.

    By the time that `computed_constant` saw it, a size among them would be fixed, and `new_tensor`'s data lost.
    """
    dtype = kwargs.get("dtype")
    if func is torch.Tensor.new_tensor:
        dtype, args = dtype or args[0].dtype, args[1:]
    elif func not in (torch.tensor, torch.as_tensor):
        return None
    if not _is_literal(data := args[0] if args else kwargs["data"]):
        return None
    numbers = np.array(data, dtype=object)
    return _computed(numbers, dtype or _dtype(numbers), device)


def computed_constant(device: torch.device, constant: torch.Tensor) -> Any:
    """For one that torch makes itself, of the number in `y[0] = 1` or the list in `x[[0, 2]]`."""
    with _disable_current_modes():
        if type(constant) is not torch.Tensor or constant.is_meta or not constant.numel():
            return NotImplemented
        _require_short(constant.numel())
        numbers = np.array(constant.tolist(), dtype=object)
    return _computed(numbers, constant.dtype, device)


def _require_short(count: int) -> None:
    if count > _MOST_NUMBERS:
        raise NoDraft(f"it writes out a tensor of more than {_MOST_NUMBERS} numbers")


def _computed(numbers: np.ndarray, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    _require_short(numbers.size)
    first, *others = (torch.full((), number, dtype=dtype, device=device) for number in numbers.flat)
    places, found = torch.arange(numbers.size, device=device), first.expand(numbers.size)
    for place, number in enumerate(others, 1):
        found = torch.where(places == place, number, found)
    return found.clone().view(numbers.shape)


def _is_literal(data: object) -> bool:
    return bool(data) and all(map(_is_literal, data)) if isinstance(data, list | tuple) else isinstance(data, _NUMBERS)


def _dtype(numbers: np.ndarray) -> torch.dtype:
    if all(isinstance(at, bool) for at in numbers.flat):
        return torch.bool
    if all(isinstance(at, _WHOLE) for at in numbers.flat):
        return torch.int64
    return torch.float64 if any(isinstance(at, np.float64) for at in numbers.flat) else torch.get_default_dtype()
