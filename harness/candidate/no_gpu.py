"""Lets host code written for CUDA run on meta or CPU tensors, asserts such as `x.is_cuda` included."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode

from harness.candidate.custom_ops import launch_wrapped_kernels
from harness.values.card import Card


class NeedsGpu(RuntimeError):
    """The candidate asked for something that only a real GPU has."""


class PretendCuda(TorchFunctionMode):
    """Tensors on `device` say that they are on CUDA, and requests for CUDA land on `device`."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__" and isinstance(args[0], torch.Tensor) and args[0].device.type == self.device:
            answers = {"is_cuda": True, "is_cpu": False, "is_meta": False, "device": torch.device("cuda", 0)}
            if (attribute := getattr(getattr(func, "__self__", None), "__name__", "")) in answers:
                return answers[attribute]
        if name == "_cudnn_rnn_flatten_weight":  # It only packs an RNN's weights for cuDNN.
            return None
        if name == "cuda":
            return args[0].to(self.device)
        if name == "to":
            args = tuple(map(self._moved, args))
        if kwargs and "device" in kwargs:
            kwargs = {**kwargs, "device": self._moved(kwargs["device"])}
        return func(*args, **(kwargs or {}))

    def _moved(self, value: object) -> object:
        is_cuda = type(value) is int or (isinstance(value, str | torch.device) and str(value).startswith("cuda"))
        return self.device if is_cuda else value


def pretending(device: str) -> AbstractContextManager[object]:
    return nullcontext() if device == "cuda" else PretendCuda(device)


class PretendCard:
    """Answers `torch.cuda`'s questions about the card, for the life of the process."""

    card: Card

    def __init__(self) -> None:
        answers: dict[str, Callable[..., object]] = {
            "is_available": lambda: True,
            "is_bf16_supported": lambda *_, **__: True,
            "is_current_stream_capturing": lambda: False,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "get_device_name": lambda device=None: self.card.name,
            "get_device_capability": lambda device=None: divmod(self.card.capability, 10),
            "get_device_properties": self._properties,
            "device": lambda device: nullcontext(),
            # One function for each: torch._dynamo keeps a table of them by identity.
            **{name: lambda *_, **__: None for name in ("synchronize", "set_device", "empty_cache")},
        }
        for name in ("_lazy_init", "Stream", "Event", "CUDAGraph", "current_stream", "default_stream"):
            answers[name] = _refuser(name)
        vars(torch.cuda).update(answers)
        launch_wrapped_kernels()

    def _properties(self, device: object = None) -> SimpleNamespace:
        card = self.card
        return SimpleNamespace(
            name=card.name,
            major=card.capability // 10,
            minor=card.capability % 10,
            multi_processor_count=card.sms,
            max_threads_per_multi_processor=card.threads_per_sm,
            shared_memory_per_block_optin=card.shared_bytes,
            regs_per_multiprocessor=65_536,
            L2_cache_size=card.l2_bytes,
            total_memory=card.memory_bytes,
            warp_size=32,
        )


def _refuser(name: str) -> Callable[..., object]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise NeedsGpu("it uses CUDA directly" if name.startswith("_") else f"it uses torch.cuda.{name}")

    # torch's own modules subclass these, and name them in annotations, when they are imported later.
    return type(name, (), {"__init__": refuse, "__module__": "torch.cuda"}) if name[0].isupper() else refuse
