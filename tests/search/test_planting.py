"""Seeds that fail `check`, and on which a run goes on by itself or still refuses."""

import asyncio
import itertools
import json
from dataclasses import replace

import pytest
import torch

import search
from harness import Harness, Status, Verdict, evaluate
from harness.values.leniency import Leniency
from harness.values.precision import Precision
from harness.workers.requests import FindPrecisions
from search import load_trace
from search.driver.driver import Driver, Options
from search.tuning import tune as tuning
from search.tuning.examples import examples_in
from tests.gallery import precisions
from tests.gallery.case import TASKS, edited
from tests.support import khone, scripted_sampler

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def run(case, folder, device="cpu", trials=1, **options):
    return asyncio.run(Driver(case.task, case.source, Options(folder, trials=trials, device=device, **options)).run())


@pytest.mark.parametrize("device", DEVICES)
def test_a_tf32_seed_runs_and_no_mutant_may_be_less_accurate(tmp_path, device):
    mutants = [precisions.BFLOAT16.source, edited(precisions.TF32.source, "BK=32", "BK=64")]
    summary = run(precisions.TF32, tmp_path, device, trials=3, own_sampler=scripted_sampler(mutants))
    statuses = {row["source"]: row["status"] for row in load_trace(tmp_path).to_pylist()}
    assert (summary.verified, [statuses[mutant] for mutant in mutants]) == (True, ["wrong", "ok"])
    (note,) = [note for note in summary.notes if "TF32" in note]
    assert f"# {note}\n" in (tmp_path / "best.py").read_text()


def test_without_a_gpu_a_coarse_seeds_trials_run_on_the_largest_check_shape(tmp_path):
    mutant = edited(precisions.TF32.source, "(0, K,", "(0, tl.minimum(K, 128),")
    run(precisions.TF32, tmp_path, trials=2, own_sampler=scripted_sampler([mutant]))
    row = load_trace(tmp_path).to_pylist()[-1]
    assert (row["status"], row["gate_s"], "40x65x130" in row["reason"]) == ("wrong", 0, True), row["reason"]


@pytest.mark.parametrize(
    "case", [precisions.BUGGY, precisions.SCALED], ids=["a bug beside TF32", "an error with no cause"]
)
def test_a_seed_with_a_real_bug_is_still_refused(tmp_path, case):
    summary = run(case, tmp_path)
    assert (summary.stopped, summary.status, summary.notes) == ("failed", "wrong", ())


@pytest.mark.slow
def test_a_tolerance_that_the_user_gives_is_not_widened(tmp_path):
    (tmp_path / "kernel.py").write_text(precisions.TF32.source)
    options = ("--kernel", tmp_path / "kernel.py", "--device", "cpu", "--out", tmp_path / "run", "--json")
    summary = json.loads(khone("run", TASKS / "sgemm", *options, "--tolerance", 1e-4).stdout)
    assert (summary["status"], "The cause is TF32 products." in summary["reason"]) == ("wrong", True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_an_overflowing_exp_is_repaired_under_an_autotuner_and_the_run_resumes(tmp_path, device):
    tuner = "@triton.autotune([triton.Config({'TILE': 64}, num_warps=n) for n in (1, 2)], key=[])\n@triton.jit"
    source = edited(precisions.BOTH.source, "@triton.jit", tuner, ", TILE=64)", ")")
    case = replace(precisions.BOTH, source=source)
    first, resumed = run(case, tmp_path, device), run(case, tmp_path, device, trials=4)
    rows = load_trace(tmp_path).to_pylist()
    moves = [("seed", "wrong"), ("stabilize", "ok"), ("pin_config", "ok"), ("pin_config", "ok")]
    assert [(row["move"], row["status"].replace("duplicate", "ok")) for row in rows] == moves
    best = (tmp_path / "best.py").read_text()
    for summary in (first, resumed):
        said = [note for note in summary.notes if note.startswith("The seed")]
        assert (summary.verified, len(said), "float16" in said[0], "stable form" in said[1]) == (True, 2, True, True)
        assert all(f"# {note}\n" in best for note in said)
    assert "tl.exp(" not in best
    assert evaluate(case.task, best, device=device, tolerance=0.05).ok


def test_a_repair_does_not_hide_another_bug(tmp_path):
    source = edited(precisions.TANH.source, "x.shape[1], TILE", "x.shape[1] - 1, TILE")
    summary = run(replace(precisions.TANH, source=source), tmp_path)
    assert (summary.stopped, summary.status, "in a stable form" in summary.reason) == ("failed", Status.WRONG, True)


def test_a_repair_that_does_not_compile_leaves_the_seeds_own_verdict(tmp_path, monkeypatch):
    monkeypatch.setattr("search.moves.stabilize.stabilized", lambda source: source.replace("tl.exp(", "tl.absent("))
    for _ in range(2):
        summary = run(precisions.TANH, tmp_path, trials=9)
        assert (summary.status, "overflowing `exp`" in summary.reason) == (Status.WRONG, True), summary.reason


def test_a_seed_that_is_its_own_reference_can_run_at_a_lower_precision(tmp_path):
    """On a GPU it always does, for cuDNN's TF32."""
    examples = examples_in((torch.randn(20, 30), torch.randn(30, 17)), {})
    task = tuning._task("own", precisions.TF32.source, examples, None, [], tmp_path / "examples.pt")
    task = replace(task, leniency=Leniency(precisions=(Precision.CUDNN,)))
    verdicts = [evaluate(task, case.source, device="cpu") for case in (precisions.TF32, precisions.BFLOAT16)]
    assert [verdict.status for verdict in verdicts] == [Status.OK, Status.WRONG]


def test_tune_goes_on_at_the_seeds_precision(tmp_path):
    (tmp_path / "kernel.py").write_text(precisions.FLOAT16.source)
    example = torch.randn(33, 70), torch.randn(70, 17)
    tuned = search.tune(tmp_path / "kernel.py", example, torch.matmul, trials=1, device="cpu")
    assert any("float16" in note for note in tuned.summary.notes)
    assert "float16 arithmetic" in tuned.source.partition("\n\n")[0]


@pytest.mark.gpu
def test_a_config_that_does_not_compile_in_time_is_left_out(tmp_path):
    tuner = "@triton.autotune([triton.Config({'TURNS': n}) for n in (1, 10**7, 2)], key=[])\n@triton.jit"
    source = f"""import torch, triton, triton.language as tl
{tuner}
def relu(x_ptr, y_ptr, n, TURNS: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(x_ptr + at, at < n)
    for _ in tl.static_range(TURNS):
        x = tl.maximum(x, 0.0)
    tl.store(y_ptr + at, x, at < n)
def run(x):
    y = torch.empty_like(x)
    relu[(triton.cdiv(x.numel(), 1024),)](x, y, x.numel())
    return y
"""
    (tmp_path / "kernel.py").write_text(source)
    options = ("--kernel", tmp_path / "kernel.py", "--timeout", 12, "--trials", 1, "--out", tmp_path / "run", "--json")
    summary = json.loads(khone("run", TASKS / "relu", *options).stdout)
    assert summary["verified"] and "configs that compile too slowly" in " ".join(summary["notes"])
    assert "configs at [1] in this list, which took too long" in (tmp_path / "run/best.py").read_text()


def failing_to_find_precisions(monkeypatch, status, fails):
    judge = Harness._judge

    async def troubled(harness, request, limit_s=None):
        if isinstance(request, FindPrecisions) and fails(request.source):
            return Verdict(status, "the card is crowded")
        return await judge(harness, request, limit_s)

    monkeypatch.setattr(Harness, "_judge", troubled)


@pytest.mark.parametrize(
    ("status", "rows"),
    [(Status.OUT_OF_RESOURCES, ["ok"]), (Status.TASK_ERROR, ["ok"]), (Status.TIMEOUT, ["wrong", "ok"])],
)
def test_passing_trouble_does_not_cost_a_seed_its_precision(tmp_path, monkeypatch, status, rows):
    asked = itertools.count()
    failing_to_find_precisions(monkeypatch, status, lambda _: not next(asked))
    for _ in range(2):
        summary = run(precisions.TF32, tmp_path)
        assert (summary.verified, "TF32" in " ".join(summary.notes)) == (True, True), summary.reason
    assert load_trace(tmp_path)["status"].to_pylist() == rows


def test_a_cure_gets_the_precision_that_its_seed_could_not_show(tmp_path, monkeypatch):
    tuner = "@triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2)], key=[])\n@triton.jit"
    case = replace(precisions.TF32, source=edited(precisions.TF32.source, "@triton.jit", tuner))
    failing_to_find_precisions(monkeypatch, Status.CRASH, lambda source: source == case.source)
    first, resumed = run(case, tmp_path), run(case, tmp_path)
    assert [(row["move"], row["status"]) for row in load_trace(tmp_path).to_pylist()][-1] == ("pin_config", "ok")
    assert ["TF32" in " ".join(summary.notes) for summary in (first, resumed)] == [True, True]
