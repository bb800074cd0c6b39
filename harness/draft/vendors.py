"""The operators that a draft leaves to the vendor's libraries, and the types and layouts that a style gives them.

Without a card torch cannot say which layout cuDNN would return, or which attention it would run. Those calls are
therefore traced as operators of khone's own, and `SPELLINGS` turns them back.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from harness.draft.pooling import by_axes
from harness.draft.products import styled_addmm, styled_product
from harness.draft.transposed import in_phases, is_ordinary_in_phases
from harness.values.draft import Style

SPELLINGS = {
    "torch.ops.khone.convolution.default": "torch.convolution",
    "torch.ops.khone.attention.default": "torch.nn.functional.scaled_dot_product_attention",
    "torch.ops.khone.mm.default": "torch.mm",
    "torch.ops.khone.bmm.default": "torch.bmm",
}
_SCHEMAS = (
    "convolution(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation,"
    " bool transposed, int[] output_padding, int groups) -> Tensor",
    "attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0,"
    " bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor",
    "mm(Tensor a, Tensor b, *, ScalarType out_dtype) -> Tensor",
    "bmm(Tensor a, Tensor b, *, ScalarType out_dtype) -> Tensor",
)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
aten = torch.ops.aten


def decompositions(style: Style, may_mix: bool) -> dict[Any, Callable[..., Any]]:
    """Call it once in a process."""
    fakes: tuple[Callable[..., Any], ...] = (_convolved, _attended, _multiplied, _multiplied)
    for schema, fake in zip(_SCHEMAS, fakes, strict=True):
        name, _, rest = schema.partition("(")
        torch.library.define(f"khone::{name}", f"({rest}", tags=[torch.Tag.needs_exact_strides])
        torch.library.register_fake(f"khone::{name}", fake)
    vars(torch.nn.functional)["scaled_dot_product_attention"] = torch.ops.khone.attention if may_mix else _attention
    products = {at: partial(styled_product, style) for at in (aten.mm.default, aten.bmm.default)}
    poolings = {aten.avg_pool2d.default: 2, aten.avg_pool3d.default: 3} if style.templates else {}
    return products | {
        **{at: partial(by_axes, at, sides) for at, sides in poolings.items()},
        aten.addmm.default: partial(styled_addmm, style),
        aten.convolution.default: partial(_convolution, style),
    }


def _convolved(x: torch.Tensor, weight: torch.Tensor, *rest: Any) -> torch.Tensor:
    shape = torch.convolution(x, weight, *rest).shape
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=_CHANNELS_LAST[x.dim()])


def _attended(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
    """The fused kernels write the heads of a position side by side."""
    if query.dim() != 4:
        return query.new_empty(*query.shape[:-1], value.shape[-1])
    batch, heads, length, _size = query.shape
    return query.new_empty(batch, length, heads, value.shape[-1]).transpose(1, 2)


def _multiplied(a: torch.Tensor, b: torch.Tensor, *, out_dtype: torch.dtype) -> torch.Tensor:
    return a.new_empty(*a.shape[:-1], b.shape[-1], dtype=out_dtype)


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **named: Any,
) -> Any:
    """torch's own plain form would fix every size."""
    if named.get("enable_gqa"):
        key, value = (at.repeat_interleave(query.shape[-3] // at.shape[-3], -3) for at in (key, value))
    scores = (query @ key.mT).float()
    scale = named.get("scale") or torch.scalar_tensor(query.shape[-1], device=query.device).rsqrt()
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=query.device).tril()
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, float("-inf"))
    weights = aten._safe_softmax(scores * scale if attn_mask is None else scores * scale + attn_mask, -1)
    return torch.nn.functional.dropout(weights, dropout_p).to(value.dtype) @ value


def _convolution(style: Style, x: torch.Tensor, weight: torch.Tensor, bias: Any, *geometry: Any) -> Any:
    """The last `contiguous` lets the reference take views. Inductor folds it into whatever reads the result."""
    sides = x.dim() - 2
    whole: list[Any] = [list(at) * (sides // len(at)) if isinstance(at, list | tuple) else at for at in geometry]
    strides, _, dilations, is_transposed, *_ = whole
    if is_transposed and style.templates and is_ordinary_in_phases(weight.shape[2:], strides, dilations):
        return in_phases(partial(_ordinary, style), x, weight, bias, *whole)
    narrows, turns = style.narrow and x.dtype is torch.float32, style.channels_last and x.dim() in _CHANNELS_LAST
    if not (narrows or turns):
        return NotImplemented
    dtype = getattr(torch, style.narrow) if narrows else x.dtype
    if turns:
        operands = (at.to(dtype).contiguous(memory_format=_CHANNELS_LAST[x.dim()]) for at in (x, weight))
        y = torch.ops.khone.convolution(*operands, None, *whole).contiguous()
    else:
        y = torch.convolution(x.to(dtype), weight.to(dtype), None, *geometry)
    return y.to(x.dtype) if bias is None else y.to(x.dtype) + bias.view(-1, *[1] * sides)


def _ordinary(style: Style, *operands: Any) -> Any:
    return torch.convolution(*operands) if (styled := _convolution(style, *operands)) is NotImplemented else styled
