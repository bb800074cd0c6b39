"""What each style of draft does with products and convolutions, and the knobs that a draft begins with."""

import asyncio
import re
from dataclasses import dataclass, replace

import pytest

from harness import Harness
from harness.values.build import Build
from harness.values.draft import Holdings, Style, is_draft
from harness.values.precision import Precision
from search.draft import frames
from search.moves import MOVES
from search.moves.knob import fits
from search.moves.persistent import PERSISTENT
from tests.drafting import DEVICES
from tests.programs import SOFTMAX, Program

pytestmark = pytest.mark.internals
TEMPLATES, TF32_TEMPLATES = Style(templates=True), Style(templates=True, tf32=True)


@dataclass(frozen=True)
class Judged:
    source: str
    objection: str
    precisions: tuple[Precision, ...]
    build: Build


def judged(reference, shape, layer, style, device="cpu"):
    """The first draft of a model whose one layer is `self.layer`."""
    program = Program(reference, SOFTMAX, "return x", f"(batch, *{shape[1:]})", f"self.layer = {layer}")
    task = replace(program.task, code=f"{program.problem}\nbatch = {shape[0]}\n")
    held = Holdings({name: name for name in ("layer", "layer.weight", "layer.bias")})
    allowed = (Precision.TF32,) * style.tf32 + (Precision.FLOAT16,) * bool(style.narrow)

    async def work():
        with Harness(task, device) as harness:
            assert await harness.start() is None
            harness.allow(replace(harness.task.leniency, precisions=allowed))
            draft = await harness.draft(program.source, held, shape, style, frozenset())
            source = frames.in_place_of(program.source, "ModelNew", draft)[0]
            verdict = await harness.gate(source)
            return Judged(source, verdict.reason, await harness.precisions(source), await harness.build(source, shape))

    return asyncio.run(work())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("style", [TEMPLATES, TF32_TEMPLATES], ids=["exact", "TF32"])
@pytest.mark.parametrize(
    ("layer", "shape"), [("nn.Linear(40, 48)", (21, 40)), ("nn.Conv2d(4, 6, 3)", (3, 4, 6, 5))], ids=["mm", "conv"]
)
def test_a_template_has_the_precision_of_its_style(layer, shape, style, device):
    found = judged("self.layer(x).tanh()", shape, layer, style, device)
    assert (found.objection, found.precisions) == ("", (Precision.TF32,) * style.tf32)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("rows", "kernels"), [(21, 1), (520, 2)])
def test_a_tf32_template_copies_an_operand_to_k_major_where_that_pays(rows, kernels, device):
    found = judged("(x @ self.layer).relu()", (rows, 40), "nn.Parameter(torch.randn(40, 48))", TF32_TEMPLATES, device)
    is_k_major = "stride_bk = 1\n" in found.source
    assert (found.objection, found.source.count("@triton.jit"), is_k_major) == ("", kernels, kernels == 2)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("style", "rows", "depth", "copies"),
    [
        (TF32_TEMPLATES, 520, 37, ["n0, 48", "515, 48"]),
        (Style(templates=True, narrow="float16"), 520, 36, ["n0, 48", "515, 48"]),
        (Style(tf32=True), 520, 37, ["n0, 48", "528, 48", "n0, 528"]),
        (Style(tf32=True), 520, 36, ["528, 36", "n0, 528"]),
        (TF32_TEMPLATES, 520, 36, []),
        (TF32_TEMPLATES, 21, 37, []),
        (Style(), 520, 37, []),
    ],
    ids=["TF32", "float16", "cuBLAS", "its result alone", "aligned", "too few rows", "no tensor cores"],
)
def test_a_large_product_of_odd_sizes_is_padded(style, rows, depth, copies, device):
    found = judged("self.layer(x).tanh().view(-1)", (rows, depth), f"nn.Linear({depth}, 515)", style, device)
    buffers = re.findall(r"torch\.empty\((\w+, \w+), dtype", found.source)
    assert (found.objection, [at for at in buffers if at != "n0, 515"]) == ("", copies)


@pytest.mark.slow
def test_a_draft_is_still_one_after_any_rewrite():
    """Its export says so in the header, and tests for autocast and the current device."""
    draft = judged("(x @ self.layer).relu()", (520, 40), "nn.Parameter(torch.randn(40, 48))", TF32_TEMPLATES).source
    kept = {(move.name, is_draft(at)) for move in MOVES if move.structural for at in move.variants(draft)}
    assert ("fuse_kernels", True) in kept
    assert [name for name, is_kept in kept if not is_kept] == []


@pytest.mark.parametrize("device", DEVICES)
def test_a_padded_product_keeps_its_factors(device):
    product = "torch.addmm(self.layer.bias, x, self.layer.weight.T, beta=0.5, alpha=3).tanh()"
    found = judged(product, (520, 37), "nn.Linear(37, 515)", TF32_TEMPLATES, device)
    assert (found.objection, "torch.empty(515, 48," in found.source) == ("", True)


@pytest.mark.slow
def test_a_template_without_masks_along_k_gets_only_tiles_that_divide_it():
    found = judged("self.layer(x).tanh()", (21, 96), "nn.Linear(96, 48)", TEMPLATES)
    assert found.objection == ""
    for source in (found.source, PERSISTENT.variants(found.source)[0]):
        assert [fits(source, {"BLOCK_K": at}) for at in (16, 32, 64)] == [True, True, False]


@pytest.mark.parametrize("device", DEVICES)
def test_a_template_keeps_its_masks_along_a_k_that_varies(device):
    found = judged("x.flatten(0, 1).T @ x.flatten(0, 1)", (3, 64, 20), "None", TEMPLATES, device)
    assert (found.objection, "mask=a_mask" in found.source) == ("", True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("layer", "shape", "is_template"),
    [
        ("nn.ConvTranspose2d(4, 6, 4, 2, 1, 1)", (3, 4, 5, 4), True),
        ("nn.ConvTranspose3d(4, 6, 2, 2, groups=2)", (3, 4, 2, 2, 3), True),
        ("nn.ConvTranspose2d(4, 6, 3, 2, 1, 1)", (3, 4, 5, 4), False),
    ],
    ids=["2d", "3d", "uneven"],
)
def test_a_transposed_convolution_gets_a_template_if_its_stride_divides_its_filter(layer, shape, is_template, device):
    found = judged("self.layer(x).tanh()", shape, layer, TEMPLATES, device)
    has = "tl.dot" in found.source, "torch.convolution(" in found.source
    assert (found.objection, has) == ("", (is_template, not is_template))


@pytest.mark.parametrize("device", DEVICES)
def test_an_average_over_large_windows_that_overlap_is_written_in_triton(device):
    found = judged("self.layer(x)", (3, 2, 6, 5, 7), "nn.AvgPool3d(3, 2, 1)", TEMPLATES, device)
    assert (found.objection, "aten" in found.source) == ("", False)


@pytest.mark.slow
def test_short_rows_share_a_program():
    found = judged("x.softmax(-1)", (2048, 16), "None", Style())
    assert (found.objection, re.findall(r"XBLOCK = (\d+)", found.source)) == ("", ["128"])


@pytest.mark.slow
def test_a_pooling_with_a_large_window_begins_with_a_tile_that_does_not_spill():
    found = judged("self.layer(self.layer(x.tanh()))", (2048, 8, 16, 16), "nn.MaxPool3d(2)", Style())
    (tile,), (warps,) = (re.findall(pattern, found.source) for pattern in (r"XBLOCK = (\d+)", r"num_warps=(\d+)"))
    assert (found.objection, found.build.spills, int(tile) <= 2 * 32 * int(warps)) == ("", 0, True)
