"""Runs with drafts from PyTorch, as the seed and beside one."""

import asyncio
import json
import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
import torch

import khone
from harness import Status, Verdict, load_task
from harness.values.card import typical_card
from harness.values.draft import Draft, Holdings, Style
from search.draft.drafts import Drafts
from search.loop.schedule import Schedule
from search.moves.constexpr import CONSTEXPR
from tests import support
from tests.drafting import BLOCK, DEVICES
from tests.programs import PROGRAMS, SOFTMAX, SWISH, Program

WANTS_DRAFTS = True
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


@pytest.mark.parametrize("device", DEVICES)
def test_a_first_draft_that_fails_the_gate_makes_way_for_another_style(tmp_path, device):
    # Beside cuBLAS, the draft's one kernel zeroes what is zero already, so it counts as idle.
    problem = Program("(x @ x).triu()", "", "", (16, 16), "pass").problem.replace("(16, 16)", "(16, 16).triu()")
    first, resumed = (run(tmp_path, SimpleNamespace(problem=problem), device, "--trials", count) for count in (1, 2))
    assert (first["verified"], resumed["verified"], resumed["trials"]) == (True, True, 2)
    assert any("another style" in note and "launches are skipped" in note for note in first["notes"])
    assert "tl.dot" in (tmp_path / "run/seed.py").read_text()
    failed = [khone.load_trace(at)["status"].to_pylist() for at in (tmp_path / "run").glob("failed-*")]
    assert failed == [["rejected"]]


@pytest.mark.slow
def test_a_solution_that_launches_no_kernel_is_pointed_to_a_draft(tmp_path):
    program = replace(PROGRAMS["linear, swish"], kernels=SOFTMAX)
    (tmp_path / "mine.py").write_text(replace(program, body=f"return {program.reference}").source)
    summary = run(tmp_path, program, "cpu", "--kernel", tmp_path / "mine.py", "--trials", 1)
    assert summary["status"] == "rejected" and "With no --kernel" in summary["reason"]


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


def test_a_draft_is_offered_as_it_is_if_a_move_fails_on_it(monkeypatch):
    shapes, offered, seed = [(8, 8)], [], "def run(x):\n    return x\n"
    survey = SimpleNamespace(timed_shapes=shapes, work=dict.fromkeys(shapes, 1), operators=[])
    monkeypatch.setattr("search.draft.drafts.CONSTEXPR", replace(CONSTEXPR, plan=lambda _: [][0]))
    harness = SimpleNamespace(
        task=load_task("rmsnorm"),
        survey=survey,
        parallelism=2,
        holdings=AsyncMock(return_value=Holdings()),
        draft=AsyncMock(return_value=Draft((), ("def drafted(x):\n    return x",), "drafted(x)", tuple(shapes))),
        aside=AsyncMock(side_effect=lambda step, source: step(source)),
    )
    loop = SimpleNamespace(
        harness=harness,
        recorder=SimpleNamespace(observers=[]),
        leaders=SimpleNamespace(best={}),
        offer=AsyncMock(side_effect=offered.append),
    )

    async def notes():
        drafts = Drafts(loop, SimpleNamespace(seed=seed, pinned=[], is_fitted=AsyncMock()))
        drafts.begin()
        await drafts.run()
        return drafts.note

    assert "IndexError" in asyncio.run(notes())
    assert ["return drafted(x)" in at.source for at in offered] == [True]


def test_a_shape_at_the_memorys_limit_gets_no_draft():
    assert [drafts_at_once(throughput, 14) for throughput in (2000, 2900)] == [3, 0]


def test_drafts_leave_a_compile_worker_to_the_seed():
    assert [drafts_at_once(2000, workers) for workers in (1, 2, 3)] == [1, 1, 2]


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
