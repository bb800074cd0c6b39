"""The `task.py` for a GPU MODE problem. `gpumode.py` fills in the constants."""

import functools
import importlib
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

PUBLISHED: dict[str, Any]
GRADER_SHAPES: list[tuple[int, ...]]
CHECK_SHAPES: list[tuple[int, ...]]
# The arguments of `generate_input` that a shape gives, and all of them for each test and benchmark.
_AXES: list[str]
_CASES: dict[tuple[int, ...], dict[str, Any]]

_problem = importlib.import_module("reference")
_Generator = torch.Generator
_UNWRITTEN = 3
_learnt: dict[str, Any] = {}


class _Onto(torch.overrides.TorchFunctionMode):
    """What the problem makes on CUDA lands on this device."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") == "cuda":
            return args[0].to(self.device)
        return func(*map(self._moved, args), **{name: self._moved(at) for name, at in (kwargs or {}).items()})

    def _moved(self, value: Any) -> Any:
        return self.device if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value


def make_inputs(shape: tuple[int, ...], dtype: torch.dtype, device: str) -> tuple[Any, ...]:
    if len(shape) != len(GRADER_SHAPES[0]):
        raise ValueError(f"a shape gives {' x '.join(_AXES)}")
    nearest = min(_CASES, key=lambda at: sum(abs(a - b) for a, b in zip(at, shape, strict=True)))
    case = _CASES[nearest] | dict(zip(_AXES, shape, strict=False))
    case |= {"seed": int(torch.randint(1 << 30, (), device="cpu"))} if "seed" in case else {}
    # In this mode `torch.empty` fills its memory, which shows the buffers that are meant for the result.
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        generator = functools.partial(_Generator, "cuda" if device == "cuda" else "cpu")
        with _Onto(device), mock.patch.object(torch, "Generator", lambda *_, **__: generator()):
            data = tree_map_only(torch.Tensor, _marked, _problem.generate_input(**case))
    finally:
        torch.use_deterministic_algorithms(False)
    _learnt["is_tuple"] = isinstance(data, tuple | list)
    return tuple(data) if _learnt["is_tuple"] else (data,)


def _marked(tensor: torch.Tensor) -> torch.Tensor:
    """A buffer holds no zeros, or a kernel that adds to it would look right."""
    if tensor.is_meta or tensor.element_size() == 1 or tensor.is_complex() or not tensor.numel():
        return tensor
    is_unwritten = tensor.isnan() if tensor.is_floating_point() else tensor == torch.iinfo(tensor.dtype).max
    return tensor.fill_(_UNWRITTEN) if is_unwritten.all() else tensor


def _data(inputs: tuple[Any, ...]) -> Any:
    return inputs if _learnt.get("is_tuple", len(inputs) > 1) else inputs[0]


def reference(*inputs: Any) -> Any:
    """It may write to its arguments, so it gets copies of those that its first call changed."""
    places, changed = iter(range(len(tree_leaves(inputs)))), _learnt.get("changed")

    def own(value: Any) -> Any:
        is_changed = next(places) in changed if changed is not None else True
        return value.clone() if is_changed and torch.is_tensor(value) else value

    given = tree_map(own, inputs)
    returned = _problem.ref_kernel(_data(given))
    if changed is None:
        _learnt["changed"] = {at for at, x in enumerate(tree_leaves(given)) if torch.is_tensor(x) and x._version}
    if any(getattr(at, "dtype", None) is torch.float64 for at in tree_leaves(inputs)):
        return returned
    # A reference may work in float64, and the benchmark's check lets a kernel answer in its inputs' type.
    return tree_map_only(torch.Tensor, lambda at: at.float() if at.dtype is torch.float64 else at, returned)


@functools.cache
def canonical_work(*shape: int) -> float:
    """The bytes of what `generate_input` makes. GPU MODE ranks by time alone."""
    try:
        inputs = make_inputs(shape, torch.float32, "meta")
    except Exception:  # It needs data.
        inputs = make_inputs(shape, torch.float32, "cuda" if torch.cuda.is_initialized() else "cpu")
    return max(sum(at.nbytes for at in tree_leaves(inputs) if torch.is_tensor(at)), 1)


def official(got: Any, expected: Any, inputs: tuple[Any, ...], shape: tuple[int, ...]) -> str:
    """What the problem's own `check_implementation` has against a result."""
    answer = _problem.check_implementation(_data(tree_map_only(torch.Tensor, torch.clone, inputs)), got)
    is_good, message = answer if isinstance(answer, tuple) else (not answer, answer)
    return "" if is_good else " ".join(str(message).split()) or "check_implementation refuses it"
