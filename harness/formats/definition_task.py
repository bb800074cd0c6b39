"""The part of a `task.py` that follows a definition's reference. `definition.py` fills in the constants."""

import json as _json
import math as _math
import re as _re
from typing import Any as _Any

import torch

PUBLISHED: dict[str, _Any]
GRADER_SHAPES: list[tuple[int, ...]]
CHECK_SHAPES: list[tuple[int, ...]]
# A constant's value, an expression's text, or None for an axis that the shape gives.
_AXES: dict[str, int | str | None]
_TENSORS: dict[str, tuple[list[str] | None, str]]
# For each shape: the inputs that are not random, and the bounds on the error.
_WORKLOADS: dict[tuple[int, ...], tuple[dict[str, tuple[str, ...]], list[dict[str, _Any]]]]
_CUSTOM: str | None
_COUNTS_FLOPS: bool
reference: _Any


def _workload(shape: tuple[int, ...]) -> tuple[dict[str, tuple[str, ...]], list[dict[str, _Any]]]:
    """Another size is like the nearest workload, unless that has data of its own."""
    if len(shape) != len(GRADER_SHAPES[0]):
        raise ValueError(f"a shape gives {' x '.join(name for name, at in _AXES.items() if at is None)}")
    nearest = min(_WORKLOADS, key=lambda at: sum(abs(a - b) for a, b in zip(at, shape, strict=True)))
    if nearest != shape and any(kind == "safetensors" for kind, *_ in _WORKLOADS[nearest][0].values()):
        raise ValueError("its inputs come from files, so it has only its workloads' sizes")
    return _WORKLOADS[nearest]


def _axes(shape: tuple[int, ...]) -> dict[str, int]:
    sizes = iter(shape)
    known = {name: next(sizes) if at is None else at for name, at in _AXES.items() if not isinstance(at, str)}
    waiting = [(name, at) for name, at in _AXES.items() if isinstance(at, str)]
    for name, expression in waiting * len(waiting):
        if known.keys() >= set(_re.findall(r"[A-Za-z_]\w*", expression)):
            known[name] = int(eval(expression, {"__builtins__": {}}, known))
    return known


def _empty(name: str, axes: dict[str, int], device: _Any) -> torch.Tensor:
    sizes, dtype = _TENSORS[name]
    dtype = "float4_e2m1fn_x2" if dtype.startswith("float4") else dtype
    shape = [axes[size] if size in _AXES else int(size) for size in sizes or ()]
    return torch.empty(shape, dtype=getattr(torch, dtype), device=device)


def _random(name: str, tensor: torch.Tensor) -> torch.Tensor:
    """Within the domain that the benchmarks read from an input's name."""
    if not tensor.is_floating_point():
        bound = 128 if tensor.element_size() == 1 else 1024
        return tensor.random_(0, 2) if tensor.dtype is torch.bool else tensor.random_(-bound, bound)
    if "float4" in str(tensor.dtype):
        return tensor.view(torch.uint8).random_(0, 256).view(tensor.dtype)
    x = torch.randn(tensor.shape, device=tensor.device)
    is_square = x.dim() > 1 and x.shape[-1] == x.shape[-2]
    if tensor.element_size() == 1:
        x = x.clamp(-2, 2)
    elif is_square and name in ("attention_mask", "causal_mask"):
        x = torch.full_like(x, torch.finfo(tensor.dtype).min).triu(1)
    elif name.endswith("_mask"):
        x = (x > 0).float()
    elif found := _re.fullmatch(r"(?:rope_)?(cos|sin)(?:_cached)?", name):
        x = getattr(x, found[1])()
    elif _re.search(r"(^|_)(r?std|var|variance)\d*$", name):
        x = x.abs() + 0.1
    elif name in ("A", "A_log", "A_cumsum", "g") and "B" not in _TENSORS:
        x = (-0.1 * x.sigmoid()).cumsum(-1) if name == "A_cumsum" else -x.abs() - 0.001
    elif name in ("probs", "attn_weights", "attention_weights", "routing_weights"):
        x = x.softmax(-1)
    elif x.dim() > 1 and _re.search(r"(^weight|_weights?|_projs?|_weight_matrix)\d*$", name):
        x = x / _math.sqrt(max(x.shape[-1], 1))
    return tensor.copy_(x)


def make_inputs(shape: tuple[int, ...], dtype: torch.dtype, device: str) -> tuple[_Any, ...]:
    given, axes = _workload(shape)[0], _axes(shape)
    values = {name: _json.loads(own[1]) for name, own in given.items() if own[0] == "scalar"}
    custom = globals()[_CUSTOM](axes | values, torch.device(device)) if _CUSTOM else {}
    for name in (name for name in PUBLISHED["inputs"] if name not in values):
        kind, *where = given.get(name, ("random",))
        if kind == "safetensors":
            from safetensors import safe_open

            with safe_open(where[0], "pt") as file:
                values[name] = file.get_tensor(where[1]).to(device, copy=True)
        elif kind == "custom":
            values[name] = custom[name].to(device) if torch.is_tensor(custom[name]) else custom[name]
        elif _TENSORS[name][0] is None:
            values[name] = _random("", _empty(name, axes, "cpu")).item()
        else:
            values[name] = _random(name, _empty(name, axes, device))
    return tuple(values[name] for name in PUBLISHED["inputs"])


def canonical_work(*shape: int) -> float:
    """FLOPs of the reference's products, or else the bytes of the inputs and the outputs."""
    flops = 0
    if _COUNTS_FLOPS:
        from contextlib import suppress

        from torch.utils.flop_counter import FlopCounterMode

        with suppress(Exception), FlopCounterMode(display=False) as counter:
            reference(*make_inputs(shape, torch.float32, "meta"))
            flops = counter.get_total_flops()
    return flops or max(sum(_empty(name, _axes(shape), "meta").nbytes for name in _TENSORS), 1)


def outputs(returned: _Any) -> _Any:
    """One tensor, or a tuple in the definition's order. They may be returned by name too."""
    if isinstance(returned, dict) and returned.keys() >= set(PUBLISHED["outputs"]):
        returned = [returned[name] for name in PUBLISHED["outputs"]]
    is_listed = isinstance(returned, tuple | list)
    return (returned[0] if len(returned) == 1 else tuple(returned)) if is_listed else returned


def official(got: _Any, expected: _Any, inputs: tuple[_Any, ...], shape: tuple[int, ...]) -> str:
    """What the benchmark's own rule has against a result. `expected` is the reference's."""
    ours, theirs = (at if isinstance(at, tuple) else (at,) for at in (got, expected))
    if len(ours) != len(theirs) or any(at is None for at in ours):
        return "it does not give the definition's outputs"
    for name, value, right in zip(PUBLISHED["outputs"], ours, theirs, strict=False):
        right = torch.as_tensor(right)
        value = torch.as_tensor(value, device=right.device, dtype=None if torch.is_tensor(value) else right.dtype)
        if (value.shape, value.dtype) != (right.shape, right.dtype):
            return f"{name} has the wrong shape or dtype"
        for bounds in _workload(shape)[1] if right.numel() else ():
            if problem := _beyond(value.float(), right.float(), bounds):
                return f"{name} {problem}"
    return ""


def _beyond(value: torch.Tensor, right: torch.Tensor, bounds: dict[str, _Any]) -> str:
    if bounds.get("allow_negative_inf"):
        kept = ~(value.isneginf() & right.isneginf())
        value, right = value[kept], right[kept]
    if not (value.isfinite().all() and right.isfinite().all()):
        return "has NaN or infinity"
    if right.any() and not value.any():
        return "is all zeros"
    error, relative = (value - right).abs(), bounds["max_rtol"] * right.abs()
    limit = relative.clamp(min=bounds["max_atol"]) if bounds.get("either") else relative + bounds["max_atol"]
    share, worst = 1 - int((error > limit).sum()) / max(error.numel(), 1), float(error.max()) if error.numel() else 0
    if share < bounds["required_matched_ratio"]:
        return f"has {share:.2%} of its elements within the workload's tolerance, and is off by up to {worst:.3g}"
    cap = bounds["max_error_cap"]
    return f"is off by {worst:.3g}, over the workload's cap of {cap:g}" if cap is not None and worst > cap else ""
