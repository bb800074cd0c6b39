import asyncio
import os
from dataclasses import replace

import pytest

from harness import Status, evaluate, load_task
from harness.workers.cache import cache_directory, prune_cache
from tests.gallery.exhibit import TASKS, edited
from tests.support import RELU

TASK = load_task(RELU)


def test_secrets_never_reach_a_candidate(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "hunter2")
    spy = "import os\nseen = str(os.environ) + open('/proc/self/environ').read()\n"
    verdict = evaluate(TASK, spy + "raise ValueError('hunter2' in seen, 'PATH' in seen)", device="cpu")
    assert "(False, True)" in verdict.reason


def test_it_works_inside_a_running_event_loop():
    async def notebook_cell():
        return evaluate(TASK, edited(TASK.seed, "def run(", "def forward("), device="cpu", entry="forward")

    assert asyncio.run(notebook_cell()).ok


def test_a_tasks_own_tolerance_counts():
    rounded = edited(TASK.seed, "tl.maximum(x, 0.0)", "tl.maximum(x, 0.0).to(tl.float16)")
    statuses = [evaluate(replace(TASK, tolerance=t), rounded, device="cpu").status for t in (None, 4e-3)]
    assert statuses == [Status.WRONG, Status.OK]


def test_what_the_interpreter_cannot_run_is_unsupported_not_wrong():
    assembly = 'tl.inline_asm_elementwise("max.f32 $0, $1, 0f00000000;", "=r,r", [x], tl.float32, True, 1)'
    verdict = evaluate(TASK, edited(TASK.seed, "tl.maximum(x, 0.0)", assembly), device="cpu")
    assert (verdict.status, verdict.reward) == (Status.UNSUPPORTED, 0)


@pytest.mark.internals
def test_the_target_decides_what_fits():
    source = edited((TASKS / "hgemm/kernel.py").read_text(), "num_stages=3", "num_stages=9")
    small, large = (evaluate(TASKS / "hgemm", source, device="cpu", target=target) for target in ("sm_86", "sm_90"))
    assert (small.status, large.status) == (Status.OUT_OF_RESOURCES, Status.OK)
    assert 101_376 < large.shapes[0].shared_bytes <= 232_448
    assert 16 <= large.shapes[0].registers <= 255


def test_pruning_takes_the_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    for age in range(5):
        (cache_directory() / str(age)).mkdir(parents=True)
        os.utime(cache_directory() / str(age), (0, 1e6 - age))
    prune_cache(max_entries=2)
    assert sorted(os.listdir(cache_directory())) == ["0", "1"]


@pytest.mark.gpu
def test_the_reward_is_the_throughput():
    verdict = evaluate(TASK, TASK.seed, device="cuda")
    assert verdict.reward == pytest.approx(8 * 2**24 / verdict.shapes[0].latency_us / 1e3)
