"""Hard inputs, made from a task's ordinary ones. Only floats change, so indices and labels stay valid."""

import itertools
import math
from collections.abc import Callable

import torch

from harness.check.memory import Inputs

_CHUNK = 1 << 27
_STRAY_ZEROS = 0.02
_LABELS = (torch.int32, torch.int64)


def is_float(value: object) -> bool:
    """8-bit floats are codes that go with a scale, and torch does no arithmetic on them."""
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.element_size() > 1


def _constant_rows(x: torch.Tensor) -> torch.Tensor:
    return x[..., :1].expand_as(x) if x.dim() else x


def _zero_rows(x: torch.Tensor) -> torch.Tensor:
    zeroed = x.clone()
    torch.atleast_2d(zeroed)[..., ::2, :] = 0
    return zeroed


def _masked(x: torch.Tensor) -> torch.Tensor:
    """Along any axis, a row that has -inf in it begins with it, and ends with finite values."""
    masked = x.clone()
    if x.numel() > 1:
        masked[tuple(slice(max(1, size - max(1, size // 16))) for size in x.shape)] = -math.inf
    return masked


def _tied(x: torch.Tensor) -> torch.Tensor:
    """A dozen levels, none of them 0. They are exact in every float type."""
    step = 2.0 ** (math.frexp(float(x.abs().nan_to_num(0, 0).mean(dtype=torch.float32)))[1] - 1)
    return ((x / step).floor() + 0.5) * step


KINDS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    # `return x` is a fine ReLU on torch.rand.
    "signed": lambda x: torch.where(torch.rand_like(x) < 0.5, -x, x),
    # Past where exp overflows float32, and where a square overflows float16.
    "large": lambda x: x * 100,
    # A row whose maximum is far below the 0 that a careless masked load pads with.
    "negative": lambda x: (x.abs() + 2) * -100,
    # Small enough for a norm's epsilon to matter.
    "tiny": lambda x: x * 1e-3,
    "constant-row": _constant_rows,
    # Padding. Unlike a constant row's, its variance is exactly 0 however the mean is rounded.
    "zero-row": _zero_rows,
    # Attention scores after left padding or a sliding window, or the logits of a restricted vocabulary.
    "masked": _masked,
    # A top-k that strikes out a value, and not a place, drops its equals.
    "ties": _tied,
}


def harden(inputs: Inputs, kind: str, signs_all: bool = True, has_buffers: bool = False) -> Inputs | None:
    """The inputs with their largest float tensors changed; None where that would test nothing new.

    With `signs_all`, the signed kind changes the smaller ones too. With `has_buffers`, a constant tensor is taken for
    a buffer for the result.
    """
    chosen = [value for value in inputs if is_float(value) and value.numel()]
    if has_buffers:
        chosen = [tensor for tensor in chosen if bool(tensor.min() != tensor.max())] or chosen
    if kind == "signed":
        chosen = [tensor for tensor in chosen if bool(tensor.min() >= 0)]
    if not (kind == "signed" and signs_all):
        # Weights and scales keep their values: scaling them too would mostly overflow the output.
        chosen = [tensor for tensor in chosen if tensor.numel() == max(other.numel() for other in chosen)]
    if not chosen:
        return None
    hard = tuple(_changed(value, kind) if any(value is tensor for tensor in chosen) else value for value in inputs)
    if kind == "masked":
        labels = [value for value in inputs if isinstance(value, torch.Tensor) and value.dtype in _LABELS]
        for (old, new), label in itertools.product(zip(inputs, hard, strict=True), labels):
            if new is not old:
                _unmask(new, old, label)
    return hard


def _unmask(masked: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor) -> None:
    """Where each row has a label, its score stays. A masked one makes the loss infinite, which hides the rest."""
    for axis, size in enumerate(scores.shape):
        if size > 1 and labels.numel() * size == scores.numel():
            at = labels.to(scores.device, torch.int64).reshape(scores.narrow(axis, 0, 1).shape)
            # One that is ignored, as -100 is, goes to the row's end, which is not masked.
            at = at.where((at >= 0) & (at < size), size - 1)
            masked.scatter_(axis, at, scores.gather(axis, at))


def _changed(tensor: torch.Tensor, kind: str) -> torch.Tensor:
    # Exact zeros are structure that a kernel may rely on, as in a triangular matrix.
    changed = torch.empty_like(tensor)
    # In pieces, so that a tensor of many gigabytes needs no temporaries of its size.
    rows = max(2, _CHUNK * len(torch.atleast_1d(tensor)) // tensor.numel())
    for old, new in zip(*(torch.atleast_1d(whole).split(rows) for whole in (tensor, changed)), strict=True):
        new.copy_(KINDS[kind](old))
        zeros = old == 0
        # 16-bit draws hold a few by chance, and one finite score in a masked tile would hide the fault.
        if kind != "masked" or int(zeros.sum()) > _STRAY_ZEROS * old.numel():
            new.masked_fill_(zeros, 0)
    return changed
