"""The file that a draft is written as, and why some references get none."""

import asyncio
from dataclasses import replace
from unittest import mock

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from harness import Harness, Status, Verdict, load_task
from harness.draft.sizes import Sizes
from harness.values.draft import Holdings, Style, is_partial_draft
from search.draft import frames
from tests.drafting import BLOCK
from tests.programs import PROGRAMS, SOFTMAX, Program


def drafted(program, seed, style=Style(), holdings=None):  # noqa: B008 - it is frozen
    """The first file, and its verdict."""

    async def work():
        with Harness(program.task, "cpu") as harness:
            assert await harness.start() is None
            held, shape = holdings or await harness.holdings(seed), harness.survey.timed_shapes[0]
            draft = await harness.draft(seed, held, shape, style, frames.kept_names(seed, "ModelNew"))
            if isinstance(draft, Verdict):
                return "", draft
            source = frames.in_place_of(seed, "ModelNew", draft)[0]
            return source, await harness.gate(source)

    return asyncio.run(work())


@pytest.mark.slow
@pytest.mark.internals
@pytest.mark.parametrize("layers", [2, 21])
def test_a_long_reference_is_drafted_for_its_timed_shape_alone(layers):
    program = Program("x" + ".tanh().cos()" * layers, SOFTMAX, "return x", "(batch, width)")
    task = replace(program.task, code=f"{program.problem}\nbatch, width = 2048, 1024\n")

    async def work():
        with Harness(task, "cpu") as harness:
            assert await harness.start() is None
            harness.survey = replace(harness.survey, timed=True)
            return await harness.draft(program.source, Holdings(), (2048, 1024), Style(), frozenset())

    text = asyncio.run(work()).definitions[0]
    assert (is_partial_draft(text), "x.shape == (2048, 1024)" in text) == (layers > 20, layers > 20)


@pytest.mark.slow
@pytest.mark.internals
@pytest.mark.parametrize(
    "style", [Style(channels_last=True), Style(templates=True)], ids=["channels last", "templates"]
)
def test_a_draft_finds_the_weights_under_the_solutions_own_names(style):
    layers = "self.layers, self.norm, self.gain = nn.Sequential(nn.Conv2d(2, 4, 3)), nn.BatchNorm2d(4), 1.5"
    source, verdict = drafted(BLOCK, replace(BLOCK, layers=layers).source.replace("self.bn", "self.norm"), style)
    assert (verdict.reason, verdict.note) == ("", "")
    assert "self.layers[0].weight" in source and "softmax_kernel" not in source
    assert ("tl.dot" in source, "channels_last" in source) == (style.templates, style.channels_last)


@pytest.mark.slow
@pytest.mark.internals
@pytest.mark.parametrize("style", [Style(), Style(templates=True)], ids=["library", "templates"])
def test_a_draft_reads_a_weight_that_the_solution_holds_transposed(style):
    program = Program("self.fc(x).softmax(-1)", SOFTMAX, "return softmax(x @ self.turned + self.shift)")
    layers = "fc = nn.Linear(40, 48); self.turned, self.shift = nn.Parameter(fc.weight.T.contiguous()), fc.bias"
    source, verdict = drafted(program, replace(program, layers=layers).source, style)
    assert verdict.reason == "" and "self.turned.t()" in source


@pytest.mark.slow
def test_a_draft_tells_a_norms_weights_from_its_running_statistics():
    normed = "F.batch_norm(x, self.mean, self.variance, self.gamma, self.beta, True)"
    program = Program(
        "self.norm(x).softmax(-1)", SOFTMAX, f"return softmax({normed})", layers="self.norm = nn.BatchNorm1d(40)"
    )
    layers = (
        "self.gamma, self.beta = nn.Parameter(torch.ones(40)), nn.Parameter(torch.zeros(40)); "
        "self.mean, self.variance = nn.Buffer(torch.zeros(40)), nn.Buffer(torch.ones(40))"
    )
    source, verdict = drafted(program, replace(program, layers=layers).source)
    assert verdict.reason == "" and "(x, self.gamma, self.beta, self.mean, self.variance)" in source


def test_a_draft_s_tests_of_sizes_can_be_joined_by_and():
    mode = FakeTensorMode(shape_env=ShapeEnv())
    fake = mode.from_tensor(torch.empty(6, 4), static_shapes=False)
    assert (fake.shape[0] == fake.shape[1]) | (fake.shape[0] % 3 == 0)
    joined = " and ".join(Sizes({"x": fake}, [{"x": torch.empty(6, 4)}]).tests())
    calls = torch.empty(9, 4), torch.empty(4, 4), torch.empty(5, 4), torch.empty(4, 9).T
    assert [eval(joined, {"x": x}) for x in calls] == [True, True, False, False]


def first_draft(task):
    """The draft for the task's first timed shape, as a run on a GPU would get it."""

    async def work():
        with Harness(task, "cpu") as harness:
            assert await harness.start() is None
            held, shape = await harness.holdings(task.seed), harness.survey.timed_shapes[0]
            with mock.patch.object(harness, "survey", replace(harness.survey, timed=True)):
                draft = await harness.draft(task.seed, held, shape, Style(True), frames.kept_names(task.seed, "run"))
            if isinstance(draft, Verdict) or len(draft.shapes) < len(harness.survey.timed_shapes):
                return draft, None
            return draft, await harness.gate(frames.in_place_of(task.seed, "run", draft)[0])

    return asyncio.run(work())


@pytest.mark.slow
def test_a_reference_that_takes_gradients_has_a_draft():
    assert first_draft(load_task("linear_cross_entropy"))[1].status is Status.OK


@pytest.mark.slow
def test_a_batch_of_one_that_a_convolution_fixes_has_a_draft():
    assert first_draft(load_task("vae_causal_conv3d"))[0].shapes == ((1, 21, 60, 104, 384, 384),)


@pytest.mark.slow
@pytest.mark.internals
def test_a_library_s_result_gets_the_strides_that_the_kernels_rely_on():
    attended = "F.scaled_dot_product_attention(x, x, x)"
    body = f"return softmax({attended}.reshape(-1, 16)).view(x.shape)"
    program = Program(f"{attended}.softmax(-1)", SOFTMAX, body, (3, 2, 8, 16), "pass")
    source, verdict = drafted(program, program.source)
    assert (verdict.reason, "= with_strides(" in source) == ("", True)


@pytest.mark.slow
@pytest.mark.internals
@pytest.mark.parametrize(
    ("before", "shape", "layers"),
    [
        ("x @ self.w", (3, 5, 16), "self.w = nn.Parameter(torch.randn(16, 16) / 4)"),
        ("self.conv(x)", (3, 2, 6, 8), "self.conv, self.bias = nn.Conv2d(2, 4, 3), nn.Parameter(torch.randn(4))"),
    ],
    ids=["a product of three axes", "an idle weight that is named as a keyword is"],
)
def test_it_has_a_draft(before, shape, layers):
    body = f"y = {before}\nreturn softmax(y.view(-1, y.shape[-1])).view(y.shape)"
    program = Program(f"({before}).softmax(-1)", SOFTMAX, body, shape, layers)
    assert drafted(program, program.source)[1].reason == ""


@pytest.mark.slow
def test_a_size_that_depends_on_the_data_is_named_as_the_obstacle():
    picked = "x.index_put(torch.where(x > 0), x.new_zeros(()))"
    program = Program(f"{picked}.softmax(-1)", SOFTMAX, f"return softmax({picked})")
    assert "depends on the data" in drafted(program, program.source)[1].reason


@pytest.mark.slow
def test_complex_numbers_are_named_as_the_obstacle():
    assert "complex numbers" in first_draft(load_task("whisper_log_mel"))[0].reason


@pytest.mark.slow
def test_weights_that_only_their_names_could_tell_apart_get_no_draft():
    layers = "self.first, self.second = nn.LayerNorm(40), nn.LayerNorm(40)"
    program = Program("self.second(self.first(x).tanh()).softmax(-1)", SOFTMAX, "", layers=layers)
    ours = replace(
        program,
        body="return softmax(self.b(self.a(x).tanh()))",
        layers=layers.replace("first, self.second", "a, self.b"),
    )
    assert "no tensor that is surely the model's first_" in drafted(program, ours.source)[1].reason


@pytest.mark.slow
def test_a_draft_that_only_calls_the_vendor_is_none():
    program = PROGRAMS["linear"]
    weights = Holdings({name: name for name in ("fc.weight", "fc.bias")})
    assert "leaves all of its arithmetic to the vendor" in drafted(program, program.source, holdings=weights)[1].reason


@pytest.mark.slow
@pytest.mark.internals
@pytest.mark.parametrize("calls_cublas", [False, True])
def test_torchs_switch_for_tf32_reaches_a_draft_only_if_it_reaches_the_users_kernel(calls_cublas):
    program = PROGRAMS["linear, swish"]
    seed = replace(program, body="return swish(self.fc(x), self.shift)") if calls_cublas else program
    source, verdict = drafted(program, seed.source)
    assert (verdict.ok, '"ieee"' in source.partition("def drafted")[2]) == (True, not calls_cublas)
