"""An average pooling that a draft does along one axis at a time."""

import math

import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from harness.draft.pooling import by_axes

POOLS = {2: torch.ops.aten.avg_pool2d.default, 3: torch.ops.aten.avg_pool3d.default}


@st.composite
def axes(draw):
    window = draw(st.integers(2, 9))
    return window + draw(st.integers(0, 5)), window, draw(st.integers(1, 4)), draw(st.integers(0, window // 2))


@settings(max_examples=200)
@given(st.lists(axes(), min_size=2, max_size=3), st.booleans(), st.booleans(), st.sampled_from([None, 5]))
def test_it_equals_torchs_own_for_any_geometry(axes, ceil_mode, counts_padding, divisor):
    sizes, window, stride, padding = map(list, zip(*axes, strict=True))
    assume(math.prod(window) > 25 and window != stride)
    x = torch.randn(2, 2, *sizes, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    pool, arguments = POOLS[len(axes)], (x, window, stride, padding, ceil_mode, counts_padding, divisor)
    torch.testing.assert_close(by_axes(pool, len(axes), *arguments), pool(*arguments))


def test_sums_of_float16_do_not_overflow():
    x = torch.full((1, 1, 7, 7), 30_000, dtype=torch.float16)
    torch.testing.assert_close(by_axes(POOLS[2], 2, x, [6], [1]), x[..., :2, :2])


def test_what_inductor_writes_itself_is_left_to_it():
    x = torch.ones(1, 1, 12, 12)
    assert by_axes(POOLS[2], 2, x, [5], [1]) is by_axes(POOLS[2], 2, x, [6]) is NotImplemented
