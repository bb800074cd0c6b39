"""Process-wide switches that a candidate may set for itself, but not for the reference or the next candidate."""

import gc
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
import triton

from harness.hooks import internals

CUDNN_OPERATORS = re.compile(r"conv(olution|_transpose|\dd)|rnn|^(lstm|gru)$")
"""By name, whole or as they are dispatched."""

_Switch = tuple[Callable[[], Any], Callable[[Any], object]]
_PRECISIONS = [
    ("generic", "all"),
    *((backend, operator) for backend in ("cuda", "mkldnn") for operator in ("all", "matmul", "conv", "rnn")),
]
_ATTENTIONS = ("flash", "mem_efficient", "math", "cudnn")


def _attribute(owner: object, name: str) -> _Switch:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _default_device() -> object:
    # `torch.get_default_device` allocates a tensor, and cannot tell "cpu" from unset.
    return getattr(getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None), "device", None)


def _environment() -> dict[bytes, bytes]:
    # `os.environ.copy` decodes every entry, which would be a third of what a call's switches cost.
    return dict(os.environb._data)  # type: ignore[attr-defined]


def _set_environment(wanted: dict[bytes, bytes]) -> None:
    for name in os.environb.keys() - wanted.keys():
        del os.environb[name]
    os.environb.update(wanted)


def current_stream() -> torch.cuda.Stream:
    """Without a device, torch first works out which kind of accelerator there is."""
    return torch.cuda.current_stream(torch.cuda.current_device())


def _precisions() -> tuple[Any, ...]:
    """torch has an old and a new set of TF32 switches, and refuses to read an old one that the new contradict."""
    new = {key: torch._C._get_fp32_precision_getter(*key) for key in _PRECISIONS}
    matmul, cudnn = "highest", new["cuda", "conv"] == "tf32"
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        cudnn = torch._C._get_cudnn_allow_tf32()
    return matmul, cudnn, new


def _set_precisions(wanted: tuple[Any, ...]) -> None:
    """The old switches go first, since setting one also sets new ones."""
    matmul, cudnn, new = wanted
    torch.set_float32_matmul_precision(matmul)
    torch._C._set_cudnn_allow_tf32(cudnn)
    for (backend, operator), precision in new.items():
        torch._C._set_fp32_precision_setter(backend, operator, precision)


def _reduction(kind: str) -> _Switch:
    name = f"cublas_allow_{kind}_reduced_precision_reduction"
    return getattr(torch._C, f"_get_{name}"), lambda pair: getattr(torch._C, f"_set_{name}")(*pair)


def _switches(on_gpu: bool) -> list[_Switch]:
    backends: Any = torch.backends
    cuda = backends.cuda
    switches: list[_Switch] = [
        (torch.get_default_dtype, torch.set_default_dtype),
        (_default_device, torch.set_default_device),
        (torch.is_grad_enabled, torch._C._set_grad_enabled),
        (torch.are_deterministic_algorithms_enabled, torch._C._set_deterministic_algorithms),
        (partial(torch.is_autocast_enabled, "cuda"), partial(torch.set_autocast_enabled, "cuda")),
        (partial(torch.is_autocast_enabled, "cpu"), partial(torch.set_autocast_enabled, "cpu")),
        (_precisions, _set_precisions),
        *map(_reduction, ("fp16", "bf16")),
        _attribute(backends.cuda.matmul, "allow_fp16_accumulation"),
        *(_attribute(backends.cudnn, name) for name in ("enabled", "benchmark", "deterministic")),
        _attribute(backends.mkldnn, "enabled"),
        *((getattr(cuda, f"{name}_sdp_enabled"), getattr(cuda, f"enable_{name}_sdp")) for name in _ATTENTIONS),
        (cuda.fp16_bf16_reduction_math_sdp_allowed, cuda.allow_fp16_bf16_reduction_math_sdp),
        (backends.mha.get_fastpath_enabled, backends.mha.set_fastpath_enabled),
        (internals.get_allocator, triton.set_allocator),
        (_environment, _set_environment),
        (sys.getrecursionlimit, sys.setrecursionlimit),
        (gc.isenabled, lambda enabled: gc.enable() if enabled else gc.disable()),
    ]
    return [*switches, (current_stream, torch.cuda.set_stream)] if on_gpu else switches


def use_exact_settings() -> None:
    """A float32 reference means float32: cuDNN would otherwise use TF32."""
    torch.set_grad_enabled(False)
    # The old switch covers convolutions and RNNs, and leaves both sets of switches readable.
    torch.backends.cudnn.allow_tf32 = False


def uses_tf32(operator: str) -> bool:
    """For `matmul`, `conv` or `rnn` on a GPU."""
    return bool(torch._C._get_fp32_precision_getter("cuda", operator) == "tf32")


@contextmanager
def exact_cudnn() -> Iterator[None]:
    before = _precisions()
    torch._C._set_cudnn_allow_tf32(False)
    for operator in ("conv", "rnn"):
        torch._C._set_fp32_precision_setter("cuda", operator, "ieee")
    try:
        yield
    finally:
        _set_precisions(before)


class Settings:
    """Inside `with`, torch's defaults hold, or the values that the candidate has set; outside, the harness's."""

    def __init__(self, on_gpu: bool) -> None:
        self._switches = _switches(on_gpu)
        self._theirs: dict[int, Any] = {}
        with self:
            torch.backends.cudnn.allow_tf32 = True

    def __enter__(self) -> None:
        self._ours = [get() for get, _ in self._switches]
        for at, value in self._theirs.items():
            self._switches[at][1](value)

    def __exit__(self, *_: object) -> None:
        now = enumerate(get() for get, _ in self._switches)
        self._theirs = {at: value for at, value in now if value != self._ours[at]}
        for at in self._theirs:
            self._switches[at][1](self._ours[at])
