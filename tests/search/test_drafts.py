"""Drafts from PyTorch, as the seed and beside one."""

import asyncio
import json
import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import khone
from harness import Figures, Harness, Status, Verdict, load_task
from harness.values.card import typical_card
from harness.values.draft import Holdings, Style, is_partial_draft
from harness.values.precision import Precision
from harness.workers.local import LocalExecutor
from search.cli.tables import print_summary
from search.draft import frames
from search.draft.drafts import Drafts
from search.loop.schedule import Schedule
from search.record.summary import Standing, Summary
from search.rewrite.lines import WIDTH, with_long_lines_broken
from tests import support
from tests.programs import PROGRAMS, SOFTMAX, SWISH, Program

WANTS_DRAFTS = True
DEVICES = [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
BLOCK = Program(
    "F.max_pool2d(torch.tanh(self.norm(self.conv(x))) * self.gain, 2).softmax(-1)",
    SOFTMAX,
    "y = F.max_pool2d(torch.tanh(self.bn(self.layers[0](x))) * self.gain, 2)\n"
    "return softmax(y.view(-1, 3)).view(y.shape)",
    (3, 2, 6, 8),
    "self.conv, self.norm, self.gain = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), 1.5",
)
BY_UNFOLDING = (
    "y = (self.conv.weight.flatten(1) @ F.unfold(x, 3) + self.conv.bias[:, None]).view(-1, 4, 4, 6)\n"
    "y = F.max_pool2d(torch.tanh(self.norm(y)) * self.gain, 2)\nreturn softmax(y.view(-1, 3)).view(y.shape)"
)
CALLS = """
import runpy, sys, torch
names, launches = runpy.run_path(sys.argv[1]), []
for kernel in (at for at in names.values() if hasattr(at, "add_pre_run_hook")):
    kernel.add_pre_run_hook(lambda *_, **__: launches.append(1))
with torch.device(sys.argv[2]):
    ours, x = names["ModelNew"](), torch.randn(21, 40)

def is_drafted(x):
    launches.clear()
    torch.testing.assert_close(ours(x), names["Model"].forward(ours, x))
    return bool(launches)

found = [is_drafted(x)]
with torch.no_grad():
    found += [is_drafted(x), is_drafted(x[:7]), is_drafted(x[None]), is_drafted(x.t().contiguous().t())]
    ours.eval().shift.normal_()
    found.append(is_drafted(x))
    ours.double()
    found.append(is_drafted(x.double()))
print(found)
"""


def run(tmp_path, program, device, *arguments):
    (tmp_path / "problem.py").write_text(program.problem)
    command = ("run", tmp_path / "problem.py", "--device", device, "--out", tmp_path / "run", "--json", *arguments)
    done = support.khone(*command, drafts=True)
    return json.loads(done.stdout or "{}") or done.stderr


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


@pytest.mark.parametrize("device", DEVICES)
def test_a_problem_needs_no_kernel_and_its_seed_leaves_other_calls_to_torch(tmp_path, device):
    summary = run(tmp_path, PROGRAMS["linear, swish"], device, "--trials", 1)
    seed = (tmp_path / "run/seed.py").read_text()
    assert summary["verified"] and "Inductor's draft" in (tmp_path / "run/best.py").read_text().partition("\n\n")[0]
    assert "@triton.jit" in seed and "torch._inductor" not in seed and "fc_weight" in seed
    environment = os.environ | {"TRITON_INTERPRET": str(int(device == "cpu"))}
    called = subprocess.run(
        [sys.executable, "-c", CALLS, tmp_path / "run/seed.py", device], env=environment, capture_output=True, text=True
    )
    assert called.stdout.strip() == str([False, True, True, False, False, True, False]), called.stderr


@pytest.mark.parametrize("device", DEVICES)
def test_a_draft_joins_the_users_kernel_and_the_export_keeps_the_users_module(tmp_path, device):
    program = replace(
        PROGRAMS["torch, softmax"],
        body="return softmax((x.clamp(min=-1.0) * self.shift).t().contiguous().t().contiguous())",
    )
    (tmp_path / "mine.py").write_text(program.source)
    summary = run(tmp_path, program, device, "--kernel", tmp_path / "mine.py", "--trials", 4)
    rows = khone.load_trace(tmp_path / "run").to_pylist()
    drafts = [row for row in rows if row["move"] == "draft"]
    assert (
        summary["verified"]
        and drafts
        and all(row["status"] in ("ok", "duplicate") and not row["parents"] for row in drafts)
    )
    assert {at["op"] for at in json.loads(rows[0]["torch_ops"])} == {"clamp", "mul", "clone"}
    best = (tmp_path / "run/best.py").read_text()
    assert "from Inductor's draft of the reference" in best.partition("\n\n")[0] and SOFTMAX.strip() in best
    assert (summary["shapes"][0]["compiled"] is not None) == (device == "cuda")


@pytest.mark.slow
def test_a_limit_of_trials_leaves_room_for_every_style(tmp_path):
    program = replace(BLOCK, body=BY_UNFOLDING)
    (tmp_path / "mine.py").write_text(program.source)
    run(tmp_path, program, "cpu", "--kernel", tmp_path / "mine.py", "--trials", 18)
    rows = khone.load_trace(tmp_path / "run").to_pylist()
    kinds = {("tl.dot" in row["source"], "channels_last" in row["source"]) for row in rows if row["move"] == "draft"}
    assert kinds == {(False, False), (False, True), (True, False)}


def drafts_at_once(throughput, workers):
    """How many of three styles Inductor is given together."""
    task, shapes, busy, most = load_task("rmsnorm"), [(4096, 4096)], [], [0]
    survey = SimpleNamespace(timed_shapes=shapes, timed=True, card=typical_card("sm_90"), work=dict.fromkeys(shapes, 1))
    survey.copied_bytes_per_s = 2960e9

    async def draft(*arguments):
        busy.append(arguments)
        await asyncio.sleep(0)
        most.append(len(busy))
        busy.pop()
        return Verdict(Status.UNSUPPORTED, "none")

    loop = SimpleNamespace(
        harness=SimpleNamespace(survey=survey, draft=draft, parallelism=workers),
        recorder=SimpleNamespace(observers=[]),
        leaders=SimpleNamespace(best={shapes[0]: SimpleNamespace(throughput=throughput, cost=100)}),
        schedule=Schedule(survey, "GB/s"),
    )

    async def write():
        drafts = Drafts(loop, None)
        await asyncio.gather(*(drafts._write(task.seed, "run", Holdings(), shapes, Style()) for _ in range(3)))

    asyncio.run(write())
    return max(most)


def test_a_shape_at_the_memorys_limit_gets_no_draft():
    assert [drafts_at_once(throughput, 14) for throughput in (2000, 2900)] == [3, 0]


def test_drafts_leave_a_compile_worker_to_the_seed():
    assert [drafts_at_once(2000, workers) for workers in (1, 2, 3)] == [1, 1, 2]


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


@pytest.mark.internals
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("rows", "kernels"), [(21, 1), (520, 2)])
def test_a_tf32_template_copies_an_operand_to_k_major_where_that_pays(rows, kernels, device):
    layers = "self.w = nn.Parameter(torch.randn(40, 48))"
    program = Program("(x @ self.w).relu()", SOFTMAX, "return softmax(x @ self.w)", (rows, 40), layers)

    async def work():
        with Harness(program.task, device) as harness:
            assert await harness.start() is None
            harness.allow(replace(harness.task.leniency, precisions=(Precision.TF32,)))
            held, style = Holdings({"w": "w"}), Style(templates=True, tf32=True)
            draft = await harness.draft(program.source, held, harness.survey.timed_shapes[0], style, frozenset())
            source = frames.in_place_of(program.source, "ModelNew", draft)[0]
            return source, await harness.gate(source)

    source, verdict = asyncio.run(work())
    assert (verdict.reason, source.count("@triton.jit"), "stride_bk = 1\n" in source) == ("", kernels, kernels == 2)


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
    layers = "self.layers, self.bn, self.gain = nn.Sequential(nn.Conv2d(2, 4, 3)), nn.BatchNorm2d(4), 1.5"
    assert (
        "no tensor that is surely the model's norm_" in drafted(BLOCK, replace(BLOCK, layers=layers).source)[1].reason
    )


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


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("program", "words"),
    [
        (
            replace(PROGRAMS["linear, swish"], kernels=PROGRAMS["linear in float16"].kernels + SWISH),
            ("float16", '"tf32"'),
        ),
        (replace(BLOCK, body=BY_UNFOLDING), ('"ieee"',)),
    ],
    ids=["float16 products", "an exact convolution"],
)
def test_drafts_are_as_precise_as_the_users_kernel(tmp_path, program, words):
    (tmp_path / "mine.py").write_text(program.source)
    summary = run(tmp_path, program, "cuda", "--kernel", tmp_path / "mine.py", "--trials", 24)
    drafts = [row for row in khone.load_trace(tmp_path / "run").to_pylist() if row["move"] == "draft"]
    assert summary["verified"] and [row["reason"] for row in drafts if row["status"] not in ("ok", "duplicate")] == []
    assert all(any(word in row["source"].partition("def drafted")[2] for row in drafts) for word in words)


def scaled_norm(x, weight, eps=1e-6):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight, x.amax(-1)


@pytest.mark.parametrize("device", DEVICES)
def test_tune_takes_a_function_in_plain_torch(device):
    x, weight = torch.randn(9, 24, device=device), torch.randn(24, device=device)
    tuned = khone.tune(scaled_norm, (x, weight), trials=1, device=device)
    assert "@triton.jit" in tuned.source
    torch.testing.assert_close(tuned(x, weight), scaled_norm(x, weight))
    torch.testing.assert_close(tuned(x, weight, eps=1.0), scaled_norm(x, weight, eps=1.0))


OUTPUT_CODE = """
import sys, torch
from harness.candidate.no_gpu import PretendCard
from harness.draft import inductor, tracing
from harness.hooks import internals
from harness.values.card import typical_card
from harness.values.draft import Style
PretendCard().card = card = typical_card("sm_90")
internals.stand_in_for(card)
inductor.pretend_inductor_has_a_card()
given = [torch.empty(shape, device="meta") for shape in ((21, 1), (21, 40))]
traced = tracing.trace(lambda at: (at[1].clamp(min=-1.0) * at[0]).softmax(1), [given], [False] * 2, {})
print(inductor.output_code(traced.graph, traced.inputs, Style()))
"""


@pytest.mark.parametrize("device", DEVICES)
def test_inductors_own_output_is_a_seed_whatever_the_order_of_its_arguments(tmp_path, device):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    code = subprocess.run(
        [sys.executable, "-c", OUTPUT_CODE],
        env=environment,
        cwd=support.ROOT,
        capture_output=True,
        text=True,
        check=True,
    )
    (tmp_path / "output_code.py").write_text(code.stdout)
    summary = run(tmp_path, PROGRAMS["torch, softmax"], device, "--kernel", tmp_path / "output_code.py", "--trials", 1)
    assert summary["verified"], summary
    assert "drafted(self.shift, x)" in (tmp_path / "run/seed.py").read_text()
    if device == "cuda":
        shift, x = torch.randn(21, 1, device=device), torch.randn(21, 40, device=device)
        tuned = khone.tune(tmp_path / "output_code.py", (shift, x), trials=1)
        torch.testing.assert_close(tuned(shift, x), (x.clamp(min=-1.0) * shift).softmax(1))


def test_without_drafts_a_problem_needs_a_kernel(tmp_path):
    assert "pass --kernel FILE" in run(tmp_path, PROGRAMS["linear"], "cpu", "--no-draft")


@pytest.mark.parametrize(("compiled_us", "line"), [(50, "torch.compile is still faster on 8: 50 µs, 2.00×"), (99, "")])
def test_the_closing_table_says_when_torch_is_still_faster(capsys, compiled_us, line):
    seed, best, eager, compiled = (Figures((8,), us, 1e4 / us) for us in (400, 100, 300, compiled_us))
    standing = Standing((8,), 1, {}, seed, best, eager, None, compiled)
    print_summary(Summary("task", "GB/s", "out", "time", timed=True, shapes=(standing,), improved=True), False)
    printed = capsys.readouterr().out
    assert "torch eager   torch.compile" in printed and line in printed
    assert ("still faster" in printed) == bool(line)


@pytest.mark.slow
def test_an_agent_can_tune_a_problem_that_has_no_kernel(tmp_path):
    (tmp_path / "problem.py").write_text(PROGRAMS["torch, softmax"].problem)
    tools = pytest.importorskip("search.mcp.tools").Tools("cpu", tmp_path / "runs")
    found = asyncio.run(tools.tune(str(tmp_path / "problem.py"), trials=1))
    assert found["verified"] and "@triton.jit" in found["best"]


@pytest.mark.slow
def test_a_template_for_exact_products_comes_split_and_as_it_is(tmp_path):
    run(tmp_path, PROGRAMS["linear, swish"], "cpu", "--trials", 12)
    rows = [row for row in khone.load_trace(tmp_path / "run").to_pylist() if row["move"] == "draft"]
    templates = {("bf16x6" in row["source"], row["status"]) for row in rows if "tl.dot" in row["source"]}
    assert templates - {(True, "duplicate")} == {(True, "ok"), (False, "ok")}


@pytest.mark.slow
def test_workers_that_share_a_files_kernels_compile_each_of_them(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    names = [f"softmax_kernel{number}" for number in range(7)]
    copies = "\n\n".join(SOFTMAX.replace("softmax_kernel", at).replace("softmax(", f"by_{at}(") for at in names)
    program = Program("x.softmax(-1)", copies, "".join(f"y = by_{at}(x)\n" for at in names) + "return y")

    async def work():
        with Harness(program.task, "cpu", executor=LocalExecutor("cpu", builders=4)) as harness:
            assert await harness.start() is None
            await harness.compile_kernels(program.source, harness.survey.timed_shapes[0])

    asyncio.run(work())
    assert sorted(path.stem for path in tmp_path.rglob("*.cubin")) == names


def test_a_line_with_thousands_of_weights_is_broken_to_the_width():
    source = f"def drafted({', '.join(f'layer{number}_weight' for number in range(5000))}):\n    pass\n"
    broken = with_long_lines_broken(source, "")
    assert broken.split() == source.split()
    assert {100 < len(line) <= WIDTH for line in broken.split("\n")[:-3]} == {True}
