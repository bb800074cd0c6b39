import pytest
import torch
import triton
import triton.language as tl

import search
from harness import UsageError
from search.tuning.extract import extract
from tests.support import RELU

pytestmark = pytest.mark.internals
SIZES = {"tile": 32}


@triton.jit
def _times(x, factor):
    return x * factor


@triton.jit
def _scale_kernel(x_ptr, n, factor, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)  # a comment of the author's
    tl.store(x_ptr + at, _times(tl.load(x_ptr + at, at < n), factor), at < n)


def scale_(x, factor=2.0):
    _scale_kernel[(triton.cdiv(x.numel(), SIZES["tile"]),)](x, x.numel(), factor, SIZES["tile"])


def test_a_function_that_works_in_place_is_tuned_against_its_own_output():
    example = torch.randn(2_000)
    before = example.clone()
    tuned = search.tune(scale_, (example, 3.0), trials=8, device="cpu")
    assert torch.equal(example, before)
    assert (tuned.summary.verified, tuned.summary.trials, tuned.latency_us) == (True, 8, None)
    assert set(tuned.summary.statuses) <= {"ok", "duplicate"}
    assert (tuned.function.__name__, "# a comment of the author's" in tuned.source) == ("scale_", True)
    assert "pytest" not in tuned.source


def test_a_reference_may_be_a_closure_and_a_wrong_seed_is_told_so(tmp_path):
    floor, x = 0.0, torch.randn(3000)
    right = search.tune(RELU / "kernel.py", [x], lambda x: x.clamp(min=floor), trials=2, device="cpu", out=tmp_path)
    assert len(search.load_trace(right.summary.folder)) == 2
    with pytest.raises(search.SeedFailed, match="--tolerance") as failure:
        search.tune(RELU / "kernel.py", x, lambda x: x.relu() * 1.002, trials=2, device="cpu")
    assert failure.value.summary.tolerance > 0.002


@pytest.mark.gpu
def test_the_result_is_a_faster_callable():
    x = torch.randn(1 << 25, device="cuda")
    tuned = search.tune(scale_, (x, 3.0), trials=30)
    for data in (x, x[:1001].clone()):
        expected = data * 3
        tuned(data, 3.0)
        assert torch.equal(data, expected)
    assert tuned.latency_us


def test_a_nested_function_brings_what_it_closes_over():
    tile, dtype = 64, torch.float16

    def launch(x):
        _scale_kernel[(1,)](x.to(dtype), 1, 2, tile)

    source, name = extract(launch)
    assert (name, "tile = 64" in source, "dtype = torch.float16" in source) == ("launch", True, True)
    assert source.index("def _times") < source.index("def _scale_kernel") < source.index("def launch")


@pytest.mark.parametrize(
    ("function", "inputs", "says"),
    [(lambda x: x, [torch.ones(1)], "def"), (scale_, [torch.zeros(4)], "zeros"), (scale_, [3], "tensor")],
)
def test_what_cannot_be_tuned_is_refused(function, inputs, says):
    with pytest.raises(UsageError, match=says):
        search.tune(function, inputs)
