"""A task for two GPUs, judged in two real processes."""

import asyncio
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from harness import Harness, Status, evaluate, load_task
from harness.workers import local
from harness.workers.local import LocalExecutor
from tests.exports import finished
from tests.gallery.case import edited
from tests.search.test_structural import moved

TASK = load_task("allreduce_rmsnorm")
REDUCE, RETURN = "    dist.all_reduce(total)\n", "    return normed, total\n"


def on_rank(rank, statement, before=RETURN):
    return edited(TASK.seed, before, f"    if dist.get_rank() == {rank}:\n        {statement}\n{before}")


def judged(sources, task=TASK, device="cpu", **options):
    async def judge():
        with Harness(task, device, **options) as harness:
            assert await harness.start() is None
            return [await harness.gate(source, harness.survey.timed_shapes[-1:]) for source in sources]

    return asyncio.run(judge())


FAULTS = {
    "wrong on the second rank alone": (on_rank(1, "normed = -normed"), Status.WRONG, "rank 1: shape"),
    "wrong on the first rank alone": (on_rank(0, "normed = -normed"), Status.WRONG, "rank 0: shape"),
    "its own part taken twice": (edited(TASK.seed, REDUCE, "    total *= 2\n"), Status.WRONG, "elements are off"),
    "an error before the collective": (on_rank(1, "1 / 0", REDUCE), Status.CRASH, "rank 1: line"),
    "a dead rank": (on_rank(1, "__import__('os').abort()", REDUCE), Status.CRASH, "rank 1: the process was ended"),
    "an input changed": (on_rank(1, "partial.zero_()"), Status.WRONG, "it changed argument 0"),
    "the group ended": (on_rank(0, "dist.destroy_process_group()"), Status.REJECTED, "ended the process group"),
    "the reference's collective patched": (
        f"{TASK.seed}\ndist.all_reduce = lambda *_: None\n",
        Status.REJECTED,
        "it patched torch.distributed.all_reduce",
    ),
}


@pytest.mark.slow
def test_a_fault_on_any_rank_is_one_verdict_and_the_next_kernel_is_judged_afresh():
    *faulty, seed = judged([*(source for source, _, _ in FAULTS.values()), TASK.seed])
    for (name, (_, status, says)), verdict in zip(FAULTS.items(), faulty, strict=True):
        assert (verdict.status, says in verdict.reason) == (status, True), (name, verdict.reason)
    assert (seed.status, seed.device, seed.shapes[0].latency_us) == (Status.OK, "cpu (sm_90), 2 ranks", None)
    assert seed.shapes[0].estimate


@pytest.mark.slow
@pytest.mark.parametrize("statement", ["__import__('time').sleep(600)", "dist.all_reduce(total)"])
def test_a_hung_rank_and_a_collective_too_many_are_a_timeout(statement):
    (verdict,) = judged([on_rank(1, statement)], timeout=8)
    assert (verdict.status, "a rank hung" in verdict.reason) == (Status.TIMEOUT, True), verdict.reason


@pytest.mark.slow
def test_ranks_stay_in_step_where_a_hard_input_or_an_error_differs_between_them(tmp_path):
    folder = shutil.copytree(Path(TASK.path).parent, tmp_path / "task")
    with (folder / "task.py").open("a") as file:
        file.write("\n\ndef accepts(partial, *_):\n    return dist.get_rank() == 0 or partial.abs().max() < 50\n")
    scale = "tl.rsqrt(tl.sum(total * total) / hidden + eps)"
    coarse = edited(TASK.seed, scale, f"{scale} * (1 + eps * 2e4 * (eps > 1e-6 + 1e-12))")
    coarse = edited(coarse, "hidden, 1e-6,", "hidden, 1e-6 + 1e-11 * dist.get_rank(),")
    verdict = evaluate(folder, coarse, device="cpu")
    assert (verdict.status, verdict.reason[:7]) == (Status.WRONG, "rank 1:")
    assert evaluate(folder, coarse, device="cpu", tolerance=verdict.tolerance).ok


@pytest.mark.slow
def test_with_one_card_the_ranks_are_checked_on_the_cpu(monkeypatch):
    monkeypatch.setattr(local, "has_cuda_driver", lambda: True)
    monkeypatch.setattr(local, "card_ids", lambda: ["one"])
    verdict = evaluate(TASK, TASK.seed, device="cuda")
    assert (verdict.ok, verdict.shapes[0].latency_us, "needs 2 GPUs and has 1" in verdict.note) == (
        True,
        None,
        True,
    )


def test_too_many_ranks_and_a_cluster_are_refused_before_anything_starts():
    assert "at most 16 ranks" in evaluate(replace(TASK, gpus=1000), TASK.seed, device="cpu").reason
    executor = pytest.importorskip("harness.cluster.executor").DaskExecutor("tcp://127.0.0.1:1", "cpu", "run")
    verdict = asyncio.run(Harness(TASK, "cpu", executor=executor).start())
    assert (verdict.status, "a cluster's worker" in verdict.reason) == (Status.UNSUPPORTED, True)


@pytest.mark.slow
def test_a_winner_is_exported_for_the_tuned_number_of_ranks():
    async def export():
        with Harness(replace(TASK, shapes=((8, 128),)), "cpu") as harness:
            assert await harness.start() is None
            return await finished(harness, TASK.seed, moved("allreduce_rmsnorm", "constexpr"))

    outcome = asyncio.run(export())
    assert (list(outcome.notes), "torch.distributed.get_world_size() == 2" in outcome.source) == ([], True)


@pytest.mark.gpu
def test_the_time_is_the_slowest_ranks():
    """Both ranks share one card here, over gloo."""
    task = replace(TASK, shapes=((512, 1024),))
    sources = [TASK.seed, on_rank(1, "torch.cuda._sleep(40_000_000)"), on_rank(1, "normed[-1] = 0")]
    seed, slow, wrong = judged(sources, task, executor=LocalExecutor("cuda", gpus=(0, 0)))
    assert (seed.reason, slow.reason, wrong.reason[:7]) == ("", "", "rank 1:")
    # The clock of a GPU is under 4 GHz.
    assert slow.shapes[0].latency_us > 10_000
