"""A transposed convolution that a draft does as an ordinary one."""

import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from harness.draft.transposed import in_phases, is_ordinary_in_phases


@st.composite
def axes(draw):
    size, turns, stride, padding, dilation = (
        draw(st.integers(*span)) for span in ((1, 6), (1, 3), (1, 4), (0, 4), (1, 3))
    )
    taps, dilation = turns * stride, dilation if stride == 1 else 1
    extra = draw(st.integers(0, max(stride, dilation) - 1))
    assume((size - 1) * stride + dilation * (taps - 1) + extra >= 2 * padding)
    return size, taps, stride, padding, dilation, extra


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(axes(), min_size=1, max_size=3), st.integers(1, 2), st.booleans(), st.booleans())
def test_it_equals_torchs_own_for_any_geometry(axes, groups, has_bias, has_infinity):
    sizes, taps, strides, paddings, dilations, extras = map(list, zip(*axes, strict=True))
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (
        torch.randn(shape, generator=generator, dtype=torch.float64)
        for shape in ((2, 2 * groups, *sizes), (2 * groups, 3, *taps), (3 * groups,))
    )
    if has_infinity:
        x.view(-1)[x.numel() // 3] = torch.inf
    arguments = x, weight, bias if has_bias else None, strides, paddings, dilations, True, extras, groups
    torch.testing.assert_close(in_phases(torch.convolution, *arguments), torch.convolution(*arguments))


def test_an_axis_that_is_both_strided_and_dilated_is_left_to_the_library():
    assert is_ordinary_in_phases([4, 3], [2, 1], [1, 2]) and not is_ordinary_in_phases([4, 3], [2, 1], [2, 1])


def test_a_filter_that_its_stride_does_not_divide_is_left_to_the_library():
    assert not is_ordinary_in_phases([3], [2], [1])
