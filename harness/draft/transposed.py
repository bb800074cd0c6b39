"""A transposed convolution as an ordinary one, which has an output channel for each place within a stride.

Along an axis, output `q * stride + r` sums input `q - j` times tap `j * stride + r`. That is a convolution over `q` for
each `r`. What interleaves them is only a view, which Inductor folds into the kernel that reads the result.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch


def is_ordinary_in_phases(taps: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> bool:
    """Zeros could fill a filter up to whole strides, but would make NaN of outputs beside an infinite input's."""
    axes = zip(taps, strides, dilations, strict=True)
    return all(count % stride == 0 and 1 in (stride, dilation) for count, stride, dilation in axes)


def in_phases(convolve: Callable[..., Any], x: torch.Tensor, weight: torch.Tensor, bias: Any, *geometry: Any) -> Any:
    """The arguments after `convolve` are those of `torch.convolution`, with a value for each axis."""
    strides, paddings, dilations, _, extras, groups = geometry
    sides, margins, windows = len(strides), [], []
    for size, taps, stride, padding, dilation, extra in zip(
        x.shape[2:], weight.shape[2:], strides, paddings, dilations, extras, strict=True
    ):
        reach, end = dilation * (taps // stride - 1), dilation * (taps - 1) + 1 + extra - padding
        # The least padding with which the result covers both ends of the output.
        margins.append(max(reach - padding // stride, math.ceil(end / stride) - 1, 0))
        skipped = (reach - margins[-1]) * stride
        windows.append(slice(padding - skipped, (size - 1) * stride + end - skipped))
    y = convolve(x, _phases(weight, strides, groups), None, [1] * sides, margins, dilations, False, [0] * sides, groups)
    batch, _, *sizes = y.shape
    y = y.view(batch, groups, *strides, weight.shape[1], *sizes)
    y = y.permute(0, 1, 2 + sides, *(at for axis in range(sides) for at in (3 + sides + axis, 2 + axis)))
    y = y.reshape(batch, -1, *(size * stride for size, stride in zip(sizes, strides, strict=True)))
    y = y[(..., *windows)].contiguous()
    return y if bias is None else y + bias.view(-1, *[1] * sides)


def _phases(weight: torch.Tensor, strides: Sequence[int], groups: int) -> torch.Tensor:
    """Its output channels go by group, then by place within the strides, then as they were."""
    inputs, outputs, *taps = weight.shape
    turns = [count // stride for count, stride in zip(taps, strides, strict=True)]
    pairs = (at for pair in zip(turns, strides, strict=True) for at in pair)
    split = weight.reshape(groups, inputs // groups, outputs, *pairs)
    coarse, fine = range(3, split.dim(), 2), range(4, split.dim(), 2)
    return split.flip(*coarse).permute(0, *fine, 2, 1, *coarse).reshape(-1, inputs // groups, *turns)
