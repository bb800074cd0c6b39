"""Building a KernelBench solution so that it has its problem's weights."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from harness.candidate.draws import seed_draws

_SEED = 42


@dataclass(frozen=True)
class Recipe:
    arguments: tuple[Any, ...]
    weights: dict[str, torch.Tensor] = field(default_factory=dict)
    is_stateful: bool = False
    """Whether the model's answer depends on its earlier calls. Each call then starts from the state it was built in."""
    training: bool = True
    buffers: dict[str, torch.Tensor] = field(default_factory=dict)
    """As it was built. Those that are persistent are among the weights too."""

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return self.weights | self.buffers


def built(
    model_class: Callable[..., Any], arguments: tuple[Any, ...], device: str, training: bool = True
) -> torch.nn.Module:
    """KernelBench runs it in training mode. Dropout layers are off in either, as no kernel could repeat their draws."""
    seed_draws(_SEED, device)
    with torch.device(device):
        model: torch.nn.Module = model_class(*arguments).to(device)
    for module in model.modules():
        if isinstance(module, torch.nn.modules.dropout._DropoutNd):
            module.eval()
    return model if training else model.eval()


def tensors_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return dict(model.state_dict()) | dict(model.named_buffers())


def twins_of(model: torch.nn.Module, recipe: Recipe) -> dict[str, tuple[str, ...]]:
    """For each tensor of a solution that was just built, those of the problem's model that it may stand for."""
    ours, theirs = tensors_of(model), recipe.tensors

    def are_equal(name: str, other: str) -> bool:
        a, b = ours[name], theirs[other]
        return a.numel() == b.numel() and torch.equal(a.flatten(), b.flatten().to(a.dtype))

    named = {name for name in ours.keys() & theirs.keys() if are_equal(name, name)}
    others = [name for name in theirs if name not in named]
    return {name: (name,) if name in named else tuple(at for at in others if are_equal(name, at)) for name in ours}


def load_weights(model: torch.nn.Module, weights: dict[str, torch.Tensor]) -> None:
    tensors = tensors_of(model)
    for name in (name for name in weights if name in tensors and tensors[name].numel() == weights[name].numel()):
        # torch refuses to write to a tensor that was expanded.
        if all(stride or size == 1 for stride, size in zip(tensors[name].stride(), tensors[name].shape, strict=True)):
            tensors[name].copy_(weights[name].reshape(tensors[name].shape))


def guess_weights(model: torch.nn.Module, theirs: dict[str, torch.Tensor], turns_squares: bool) -> list[str]:
    """Copy the weights that have other names in the model: by shape, then by the words of the names, then in order.

    A shape may differ by axes of 1, or be transposed, which a square does not show. Returns what was copied.
    """
    ours = model.state_dict()
    same = {name for name in ours.keys() & theirs.keys() if ours[name].shape == theirs[name].shape}
    pairs = []
    for (at, name), (place, other) in itertools.product(enumerate(ours), enumerate(theirs)):
        sizes, others = ([size for size in tensor.shape if size != 1] for tensor in (ours[name], theirs[other]))
        is_transposed = sizes != others and len(sizes) == 2 and sizes == others[::-1]
        if same.isdisjoint((name, other)) and (sizes == others or is_transposed):
            pairs.append((is_transposed, -len(_words(name) & _words(other)), at, place, name, other))
    sources: dict[str, str] = {}
    for is_transposed, *_, name, other in sorted(pairs):
        if name not in sources and other not in sources.values():
            sources[name] = other
            weight = theirs[other].squeeze()
            is_square = weight.dim() == 2 and len(weight) == weight.shape[1]
            load_weights(model, {name: weight.T if is_transposed or (turns_squares and is_square) else weight})
    return [f"{name} (from {other})" for name, other in sources.items()]


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+\d*|\d+", name.lower()))


def match_weights(model: torch.nn.Module, theirs: dict[str, torch.Tensor]) -> tuple[str, bool]:
    """Copy what the seed did not reproduce. Returns where the weights came from, and whether all are accounted for."""
    copied, strangers = [], []
    ours, by_shape = model.state_dict(), defaultdict[torch.Size, dict[str, torch.Tensor]](dict)
    for name, value in theirs.items():
        by_shape[value.squeeze().shape][name] = value
    for name, tensor in ours.items():
        alike = by_shape[tensor.squeeze().shape]
        # `weight` may stand for `linear.weight`, if nothing else could.
        others = () if name in alike else alike.keys() - ours.keys()
        kin = [other for other in others if other.split(".")[-1] == name.split(".")[-1]]
        source = name if name in alike else kin[0] if len(kin) == 1 else None
        values = (alike[other].reshape(tensor.shape).to(tensor.dtype) for other in ([source] if source else alike))
        if any(torch.equal(tensor, value) for value in values):
            continue
        if source:
            tensor.copy_(alike[source].reshape(tensor.shape))
            copied.append(name if source == name else f"{name} (from {source})")
        else:
            strangers.append(f"{name} {list(tensor.shape)}")
    if strangers:
        known = ", ".join(f"{name} {list(value.shape)}" for name, value in theirs.items()) or "none"
        return f"the problem's model has no match for {', '.join(strangers)}; its weights are {known}", False
    if copied:
        return f"weights copied from the problem's model: {', '.join(copied)}", True
    return "weights come from the same seed" if ours else "", True
