import asyncio
import os
import shutil
from dataclasses import replace

import pytest

from harness import Harness, Status, evaluate, load_task
from harness.workers.cache import cache_directory, prune_cache
from harness.workers.local import LocalExecutor
from tests.gallery.case import TASKS, edited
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


@pytest.mark.internals
def test_host_code_that_reads_a_float_is_still_compiled_ahead_but_has_no_binary_hash():
    scaled = edited(TASK.seed, "n, BLOCK:", "n, scale, BLOCK:", "0.0)", "0.0) * scale", "(), BLOCK=", "(), ONE, BLOCK=")
    reading = scaled.replace("ONE", "float(x.new_ones(()).item())")
    waiting = edited(reading, "    launch(x, y)", "    while x.new_zeros(()).item():\n        pass\n    launch(x, y)")

    async def builds():
        with Harness(TASK, "cpu", timeout=30) as harness:
            await harness.start()
            before = set(cache_directory().glob("*/*.cubin"))
            found = [await harness.build(source, (1000,)) for source in (waiting, reading)]
            return found, set(cache_directory().glob("*/*.cubin")) - before

    found, binaries = asyncio.run(builds())
    assert ([build.binary_hash for build in found], len(binaries)) == ([None, None], 1)


@pytest.mark.parametrize("body", ["left *= rate", "left *= rate; x.new_empty(8)", "left *= rate; launch(x, y)"])
def test_a_host_loop_that_only_the_true_value_ends_is_left_to_the_judge(body):
    decay = f"    left, rate = 1, x.new_full((), 0.5).item()\n    while left > 0.2:\n        {body}\n    launch(x, y)"
    verdict = evaluate(TASK, edited(TASK.seed, "    launch(x, y)", decay), device="cpu", timeout=60)
    assert verdict.ok, verdict.reason


@pytest.mark.parametrize(("noise", "status"), [(0, Status.WRONG), (2e-7, Status.OK)])
def test_a_kernel_may_differ_from_the_reference_by_as_much_as_that_differs_from_itself(tmp_path, noise, status):
    """Every other row is zero, and gives no scale. Only one element of the reference is unsteady."""
    folder = shutil.copytree(RELU, tmp_path / "relu")
    unsteady = f"""\
    assert x.dtype == torch.float32
    y, CALLS[0] = torch.relu(x), CALLS[0] + 1
    y[0, 0] += {noise} * (CALLS[0] % 2)
    return y
"""
    changes = ("    return torch.relu(x)\n", unsteady, "[(1,), (1000,), (4099,)]", "[(4, 32)]\nCALLS = [0]")
    changes += ("[(1 << 24,)]", "[(4, 32)]", "(size)", "(size, width)")
    changes += ("device=device),)", "device=device) * torch.arange(4, device=device)[:, None].remainder(2),)")
    (folder / "task.py").write_text(edited((RELU / "task.py").read_text(), *changes))
    waive = ["signed", "large", "negative", "tiny", "constant-row", "zero-row"]
    near, far = (edited(TASK.seed, "0.0)", f"0.0) + {error}") for error in (1e-7, 1e-6))
    assert evaluate(folder, near, device="cpu", waive=waive).status is status
    assert evaluate(folder, far, device="cpu", waive=waive).status is Status.WRONG


def test_a_compile_worker_leaves_a_long_host_loop_to_the_judge():
    async def hashes():
        with Harness(TASK, "cpu") as harness:
            await harness.start()
            loops = (f"    for _ in range({count}):\n        launch(x, y)\n" for count in (100, 10**9))
            sources = [edited(TASK.seed, "    launch(x, y)\n", loop) for loop in loops]
            return [bool((await harness.build(source, (1000,))).binary_hash) for source in sources]

    assert asyncio.run(hashes()) == [True, False]


def test_a_launch_in_a_host_loop_is_counted():
    async def counts():
        with Harness(TASK, "cpu") as harness:
            await harness.start()
            source = edited(TASK.seed, "    launch(x, y)\n", "    for _ in range(5):\n        launch(x, y)\n")
            return [launch.count for launch in (await harness.build(source, (1000,))).launches]

    assert asyncio.run(counts()) == [5]


@pytest.mark.slow
def test_no_part_of_a_gate_waits_behind_trials():
    task, asked = load_task("kv_gather"), []

    class Watched(LocalExecutor):
        async def judge(self, request):
            asked.append((request.method, request.urgent))
            return await super().judge(request)

    async def gate():
        with Harness(task, "cpu", executor=Watched("cpu")) as harness:
            await harness.start()
            return await harness.gate(task.seed, seed=task.seed)

    assert asyncio.run(gate()).ok
    assert set(asked) == {("gate", True), ("compare", True)}


@pytest.mark.gpu
def test_a_task_that_is_timed_in_a_cuda_graph_does_not_count_the_hosts_time():
    task = replace(load_task("rmsnorm"), shapes=((8192, 4096),))
    late = "import time\n" + task.seed.replace("    rmsnorm_kernel[", "    time.sleep(0.005)\n    rmsnorm_kernel[")
    alone, replayed = (evaluate(replace(task, cuda_graph=flag), late).shapes[0].latency_us for flag in (False, True))
    assert replayed < 4_000 < alone
