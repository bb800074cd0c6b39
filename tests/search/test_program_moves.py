"""Moves over a whole program: between its launches, and across its loops."""

import ast
import asyncio
import re
from dataclasses import replace
from random import Random

import pytest
import torch

from benchmarks.common import import_file
from harness import Harness, evaluate
from harness.client.admission import fit_to_seed
from harness.values.verdict import Launch, Status
from search.evolve import SAMPLERS
from search.evolve.promise import Promises
from search.moves import MOVES
from search.record.trial import Trial
from search.sites.sites import knob_values, sites, with_knobs
from tests.gallery.case import edited
from tests.programs import PROGRAMS

MOVE = {move.name: move for move in MOVES}
DEVICES = [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
# A program, the moves with their first arguments, and then the launches and torch's operators that one call makes.
CASES = [
    ("linear, swish", "fuse_kernels:epilogue", 1, {"clone"}),
    ("linear, swish", "fuse_kernels:epilogue drop_copy split_k:4", 2, set()),
    ("swish, linear", "fuse_kernels:loads", 1, {"clone"}),
    ("linear, softmax", "fuse_kernels:epilogue", 1, {"clone"}),
    ("narrow linear, softmax", "fuse_kernels:epilogue", 2, {"clone"}),
    ("linear, pool", "fuse_kernels:partials", 2, {"clone"}),
    ("linear, norm", "fuse_kernels:partials dependent_launch", 2, {"clone"}),
    ("linear, norm", "dependent_launch tile_run", 2, {"clone"}),
    ("linear, norm", "one_pass", 2, {"clone"}),
    ("linear, torch", "fuse_torch", 1, {"clone"}),
    ("torch, softmax", "fuse_torch", 1, set()),
    ("linear in float16", "hoist_cast relayout", 2, {"clone", "_to_copy"}),
    ("linear without strides", "relayout", 2, {"clone"}),
    ("convolution, minimum", "relayout", 2, {"convolution"}),
    ("linear by broadcasting", "dot_tiles:bf16x6", 1, {"clone"}),
    ("outer products", "dot_tiles:ieee split_k:4", 2, set()),
    ("nested outer products", "dot_tiles:ieee", 1, set()),
    ("logsumexp", "one_pass", 1, set()),
    ("causal attention", "split_loop", 1, set()),
    ("causal attention", "split_k:16", 2, set()),
]


def moved(source, moves):
    for name, _, argument in (word.partition(":") for word in moves.split()):
        actions = [at for at in MOVE[name].actions(source) if argument in ("", *(str(v) for _, v in at.arguments))]
        assert actions, MOVE[name].why_not(source)
        source = MOVE[name].take(source, actions[0])
    return source


def with_other_tiles(source):
    """Host code that a move wrote from a tile's size has to follow that knob."""
    tiles = [site for site in sites(source) if site.kind == "tile" and site.choices and site.value in (16, 32)]
    return with_knobs(source, {site.key: 48 - site.value for site in tiles if not site.covers and site.name != "D"})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "moves", "launches", "operators"), CASES, ids=[f"{at[0]}: {at[1]}" for at in CASES])
def test_a_moved_program_is_right_with_any_tiles_and_does_less(name, moves, launches, operators, device):
    program = PROGRAMS[name]
    source = moved(program.source, moves)

    async def judged():
        with Harness(program.task, device) as harness:
            assert await harness.start() is None
            await fit_to_seed(harness, program.source)
            shape = harness.survey.timed_shapes[0]
            build, other = await harness.build(source, shape), await harness.build(with_other_tiles(source), shape)
            return build, await harness.gate(source), await harness.trial(with_other_tiles(source), shape, other)

    build, *verdicts = asyncio.run(judged())
    assert [verdict.reason for verdict in verdicts if not verdict.ok] == []
    assert (len(build.launches), {at.kernel for at in build.torch_ops}) == (launches, operators)


def test_a_fused_kernel_keeps_the_comments_and_drops_the_buffer_and_both_old_kernels():
    source = moved(PROGRAMS["linear, swish"].source, "fuse_kernels:epilogue")
    assert "# The bias is added once." in source
    assert (source.count("@triton.jit"), source.count("tl.store"), source.count("torch.empty")) == (1, 1, 1)


def test_a_tensor_that_is_only_pooled_is_no_longer_stored():
    source = moved(PROGRAMS["linear, pool"].source, "fuse_kernels:partials")
    assert "tl.store(y_ptr + rows" not in source
    assert "tl.store(y_ptr + rows" in moved(PROGRAMS["linear, norm"].source, "fuse_kernels:partials")


def test_a_tensor_that_is_returned_too_is_still_stored():
    body = "y = linear(x, self.fc)\nreturn swish(y, self.shift), y"
    assert moved(replace(PROGRAMS["linear, swish"], body=body).source, "fuse_kernels:epilogue").count("tl.store") == 2


def test_an_operand_that_is_fetched_a_turn_ahead_can_be_laid_out_again():
    load = "tl.load(w_ptrs, (ks[:, None] < K - {}) & (cols[None, :] < N), 0.0)"
    source = edited(PROGRAMS["linear"].source, f"        b = {load.format('k')}\n", "")
    source = edited(source, "    for k in range(0, K, BK):", f"    b = {load.format(0)}\n    for k in range(0, K, BK):")
    source = edited(source, "w_ptrs += BK * swk\n", f"w_ptrs += BK * swk\n        b = {load.format('k - BK')}\n")
    (laid,) = (at for at in MOVE["relayout"].variants(source) if "w_laid" in at)
    assert evaluate(PROGRAMS["linear"].task, laid, device="cpu").reason == ""


def test_the_number_of_parts_is_a_knob():
    assert 4 in [
        value for key, value in knob_values(moved(PROGRAMS["linear"].source, "split_k:4")).items() if "PARTS" in key
    ]


@pytest.mark.parametrize(
    ("name", "move", "old", "new", "reason"),
    [
        ("linear, swish", "fuse_kernels", "y = torch.empty((M", "y = torch.zeros((M", "reads no new tensor"),
        ("linear, swish", "fuse_kernels", "    x = x.contiguous()\n", "    x.mul_(2)\n", "may touch a tensor"),
        ("linear, swish", "fuse_kernels", "    x = x.contiguous()\n", "    shift = x.sum(0)\n", "may touch a tensor"),
        ("linear, swish", "fuse_kernels", "tl.load(shift + at % width", "tl.load(src + at % width", "strided array"),
        ("linear, swish", "fuse_kernels", "tl.store(dst + at,", "tl.atomic_add(dst + at,", "atomic"),
        ("linear, swish", "fuse_kernels", "tl.store(y_ptr", "tl.atomic_add(y_ptr", "reads no new tensor"),
        ("linear, torch", "fuse_torch", "y + self.shift, 0.1)", "y + y.sum(), 0.1)", "no elementwise operator"),
        (
            "linear, torch",
            "fuse_torch",
            "y = F.leaky_relu(y + self.shift, 0.1)",
            "x += y\n        y = x",
            "no elementwise",
        ),
        ("linear, torch", "fuse_torch", "tl.store(y_ptr", "tl.atomic_add(y_ptr", "does more with y_ptr"),
        ("torch, softmax", "fuse_torch", "x.clamp(min=-1.0) * self.shift", "x.clamp_(min=-1.0)", "no elementwise"),
        ("linear", "split_k", "acc += tl.dot(", "acc = acc * 0.5 + tl.dot(", "acc is no float32 sum"),
        ("causal attention", "split_k", "p, k, acc * shrink[:, None]", "p * p, k, acc * shrink[:, None]", "acc is no"),
        ("linear in float16", "hoist_cast", ".to(tl.float16), b.to(tl.float16)", ", b", "no tensor is only"),
        ("linear without strides", "relayout", " & (cols[None, :] < N), 0.0)", ", 0.0)", "K-major already"),
        ("logsumexp", "one_pass", "tl.exp(x - top[:, None])", "tl.exp(2 * (x - top[:, None]))", "no sum of exp"),
        ("linear, norm", "one_pass", "0.0) - mean, 0.0)", "0.0) * 2 - mean, 0.0)", "no sum of squared"),
        ("linear, norm", "one_pass", "x = tl.where(cols < n,", "x = tl.where(cols < n - 8,", "no sum of squared"),
        ("outer products", "dot_tiles", "tl.zeros((BM, BN), tl.float32)", "tl.zeros((BM, BN), tl.int32)", "float32"),
        ("causal attention", "split_loop", "> rows[:, None]", "> rows[:, None] * rows[:, None]", "no mask of rows"),
    ],
)
def test_a_move_that_would_change_the_answer_is_refused(name, move, old, new, reason):
    assert MOVE[move].actions(PROGRAMS[name].source)
    assert reason in MOVE[move].why_not(edited(PROGRAMS[name].source, old, new))


def leader(name, launches, torch_ops=()):
    trial = Trial(0, (), 0, "seed", (1,), PROGRAMS[name].source, "", Status.OK, leader=True)
    return replace(trial, launches=launches, torch_ops=torch_ops)


def promised(trial):
    promises = Promises(MOVES)
    promises.follow(trial, ())
    return [at.move for at in iter(lambda: promises.next((1,)), None)]


def test_the_profile_decides_which_structure_is_tried_first():
    full, idle = (Launch("linear_kernel", latency_us=100, programs_per_sm=fill) for fill in (30, 0.1))
    assert promised(leader("linear", (full,), (Launch("clone", latency_us=9000),))) == ["drop_copy"]
    assert "drop_copy" not in promised(leader("linear", (full,), (Launch("clone", latency_us=1),)))
    assert ("split_k" in promised(leader("linear", (idle,))), "split_k" in promised(leader("linear", (full,)))) == (
        True,
        False,
    )


@pytest.mark.parametrize("launches", [(Launch("lowest", latency_us=1),), ()], ids=["a light reader", "another branch"])
def test_a_heavy_convolution_gets_channels_last_whichever_kernel_reads_it(launches):
    heavy, light = (Launch("convolution", latency_us=us) for us in (900, 0.01))
    assert {"relayout", "fuse_bias"} <= set(promised(leader("convolution, minimum", launches, (heavy,))))
    assert "relayout" not in promised(leader("convolution, minimum", (Launch("lowest", latency_us=1),), (light,)))


@pytest.mark.parametrize(("moves", "is_pending"), [("relayout", True), ("fuse_bias", False)])
def test_a_bias_is_fused_in_channels_last_unless_the_host_would_copy_the_output(tmp_path, moves, is_pending):
    (path := tmp_path / "moved.py").write_text(moved(PROGRAMS["convolution, minimum"].source, moves))
    module, x = import_file(path), torch.rand(2, 3, 5, 6).to(memory_format=torch.channels_last)
    y, pending = module.without_bias(conv := module.ModelNew().conv, x)
    assert (y.stride(1), bool(pending)) == (1, is_pending)
    if pending:
        y = y + pending[0][torch.arange(y.numel()).as_strided(y.shape, y.stride()) // pending[1] % len(pending[0])]
    torch.testing.assert_close(y, conv(x))


def test_a_tuned_product_gets_the_small_rewrites_and_the_kernel_beside_it_does_not():
    first = leader("linear, softmax", tuple(Launch(at, latency_us=100) for at in ("linear_kernel", "softmax_kernel")))
    promises, offered = Promises([MOVE["constexpr"]]), []
    assert {at.kernel for at in MOVE["constexpr"].actions(first.source)} == {"linear_kernel", "softmax_kernel"}
    for _ in range(20):
        promises.observe(first)
        offered.append([at.action.kernel for at in iter(lambda: promises.next((1,)), None)])
    assert offered == [[]] * 19 + [["linear_kernel"]]


@pytest.mark.parametrize(("count", "is_promised"), [(1, False), (16, True)])
def test_a_launch_is_short_by_the_time_of_each_repeat(count, is_promised):
    launches = tuple(Launch(name, latency_us=80, count=count) for name in ("linear_kernel", "softmax_kernel"))
    assert ("dependent_launch" in promised(leader("linear, softmax", launches))) == is_promised


@pytest.mark.parametrize("latency", [150, 250])
def test_a_draft_near_the_leader_gets_the_moves_that_its_own_profile_calls_for(latency):
    draft = leader("linear", (Launch("linear_kernel", estimate=10),), (Launch("clone", estimate=90),))
    sampler = SAMPLERS["evolve"](Random(0), [MOVE["drop_copy"]])
    sampler.observe(replace(leader("linear, softmax", ()), latency_us=100))
    sampler.observe(replace(draft, trial=1, move="draft", leader=False, latency_us=latency))
    offered = [(at.move, at.parents) for at in iter(lambda: sampler.promising((1,)), None)]
    assert offered == [("drop_copy", (1,))] * (latency < 200)


def test_a_writer_that_reduces_is_not_done_again_at_each_load():
    source = replace(PROGRAMS["linear, softmax"], body="return linear(softmax(x), self.fc)").source
    assert "loads" not in [dict(at.arguments)["into"] for at in MOVE["fuse_kernels"].actions(source)]
    assert MOVE["fuse_kernels"].actions(edited(source, "e / tl.sum(e, 0)", "x * x").replace(" - tl.max(x, 0)", ""))


def test_no_descriptor_is_made_ahead_of_the_wait_for_the_kernel_before():
    source = PROGRAMS["linear, norm"].source
    assert MOVE["descriptors"].actions(source)
    assert "may start before" in MOVE["descriptors"].why_not(moved(source, "dependent_launch"))


EARLY = """import triton
import triton.language as tl


@triton.jit
def scale(x_ptr, w_ptr, EARLY: tl.constexpr):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    x = tl.load(x_ptr + at)
    if EARLY:
        tl.extra.cuda.gdc_wait()
    tl.store(x_ptr + at, x * tl.load(w_ptr))
    # The next kernel may start.
    if EARLY:
        tl.extra.cuda.gdc_launch_dependents()


def run(x, w):
    scale[(len(x) // 64,)](x, w, True, launch_pdl=True)
"""


@pytest.mark.parametrize("move", ["persistent", "tile_run"])
def test_a_loop_over_tiles_lies_between_the_wait_and_the_signal(move):
    (kernel,) = (at for at in ast.parse(moved(EARLY, move)).body if getattr(at, "name", "") == "scale")
    steps = [re.findall(r"gdc_\w+|tl\.load|tl\.store", ast.unparse(at)) for at in kernel.body]
    assert list(filter(None, steps)) == [["gdc_wait"], ["tl.load"], ["tl.load", "tl.store"], ["gdc_launch_dependents"]]
    assert "\n    # The next kernel may start.\n    if EARLY:" in moved(EARLY, move)


@pytest.mark.parametrize(
    "wait",
    [
        "if tl.program_id(0) > 0:\n        tl.extra.cuda.gdc_wait()",
        "if tl.sum(x) > 0:\n        tl.extra.cuda.gdc_wait()",
        "if EARLY:\n        tl.extra.cuda.gdc_wait()\n        tl.extra.cuda.gdc_launch_dependents()",
    ],
)
def test_a_wait_that_must_stay_where_it_is_rules_out_a_loop_over_tiles(wait):
    source = edited(EARLY, "if EARLY:\n        tl.extra.cuda.gdc_wait()", wait)
    assert "cannot leave the loop" in MOVE["persistent"].why_not(source)
