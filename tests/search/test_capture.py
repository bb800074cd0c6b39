"""`khone capture`, and the tasks that it makes of a program's launches."""

import asyncio
import os
import signal
import sys

import pytest

from harness import Harness
from harness.workers.environment import has_cuda_driver
from search.driver.options import Options
from search.program import tuning
from search.program.folder import kernels_in, task_of
from search.program.variants import Variant
from search.record.summary import Summary
from search.sites.sites import sites
from tests.capturing import capture_oddities, capture_steps, command
from tests.gallery.case import edited
from tests.support import ROOT, khone, start, wait_for

oddities = pytest.fixture(capture_oddities, scope="module", name="oddities")
captured = pytest.fixture(capture_steps, scope="module", name="captured")


def entry(folder, name):
    return next(at for at in kernels_in(folder) if at.name == name)


def knobs(folder, name):
    return {at.name for at in sites(task_of(folder, entry(folder, name)).seed) if at.choices and at.kind == "tile"}


def verdicts(folder, name, *edits):
    """The gate's on the seed, and on the seed after each edit."""
    task = task_of(folder, entry(folder, name))

    async def judge():
        with Harness(task) as harness:
            assert not await harness.start()
            return [await harness.gate(at) for at in (task.seed, *(edited(task.seed, *edit) for edit in edits))]

    return asyncio.run(judge())


@pytest.mark.internals
def test_the_programs_output_and_status_pass_through(oddities):
    _, done = oddities
    assert (done.returncode, done.stdout, done.stderr.splitlines()[0]) == (3, "200.0\n", "on stderr")


@pytest.mark.internals
def test_threads_and_children_are_seen_and_each_obstacle_is_named(oddities):
    folder, done = oddities
    found = {at.name: at for at in kernels_in(folder)}
    assert {name for name, at in found.items() if not at.obstacle} == {
        "_experts",
        "_double",
        "_mapped",
        "_partial_sums",
    }
    for name, words in {"_by_address": "pointers", "_hooked": "hook", "_kept": "compiled kernel"}.items():
        assert words in found[name].obstacle and f"{name} cannot be taken: {found[name].obstacle}" in done.stderr
    assert (found["_experts"].launches, found["_experts"].sizes) == (2, "20..70x48")
    assert [at.seconds for at in found.values()] == sorted((at.seconds for at in found.values()), reverse=True)


def test_a_tile_that_the_host_depends_on_is_no_knob(oddities):
    folder, _ = oddities
    assert [knobs(folder, name) for name in ("_experts", "_double", "_partial_sums")] == [{"BN", "BK"}, {"ROWS"}, set()]
    # The host reads the config back, so the autotuner was waited for.
    assert entry(folder, "_partial_sums").serving["form"]["BLOCK"] == "64" or has_cuda_driver()


IN_FLOAT64 = """
import torch, triton, triton.language as tl

@triton.jit
def squared(x_ptr, y_ptr, BLOCK: tl.constexpr):
    x = tl.load(x_ptr + tl.arange(0, BLOCK))
    tl.store(y_ptr + tl.arange(0, BLOCK), x * x)

x = torch.randn(64, dtype=torch.float64, device="cuda" if torch.cuda.is_available() else "cpu")
squared[(1,)](x, torch.empty_like(x), BLOCK=64)
"""


@pytest.mark.slow
def test_a_launch_in_float64_is_held_to_that(tmp_path):
    (tmp_path / "program.py").write_text(IN_FLOAT64)
    command("capture", "--out", "step", "--", sys.executable, "program.py", cwd=tmp_path)
    found = verdicts(tmp_path / "step", "squared", ("x * x", "(x * x).to(tl.float32)"))
    assert [at.status for at in found] == ["ok", "wrong"]


def test_the_oracle_is_all_that_the_launch_writes(oddities):
    found = verdicts(
        oddities[0],
        "_double",
        ("ROWS = 8", "ROWS = 4"),
        ("tl.store(at, 2 * tl.load(at, mask), mask)", "tl.store(at, 2 * tl.load(at, mask), mask & (row < 19))"),
        ("(column < width)", "(column < width + 1)"),
    )
    assert [at.status for at in found] == ["ok", "ok", "wrong", "wrong"]
    assert "it changed argument 0" in found[3].reason


def test_indices_are_real_and_an_output_starts_unwritten(oddities):
    found = verdicts(
        oddities[0],
        "_experts",
        ("BN = 16", "BN = 32"),
        ("tl.load(expert_ptr + block)", "block % 2"),
        ("total, (rows[:, None] < M)", "total, (rows[:, None] < M - 1)"),
    )
    assert [at.status for at in found] == ["ok", "ok", "wrong", "wrong"]


@pytest.mark.parametrize(
    ("seconds", "on_a_card"), [((9, 2, 1), [20, 70]), ((1, 9, 2), [30]), ((1, 2, 9), [70, 20])], ids=str
)
def test_the_clock_chooses_the_timed_launches_only_on_a_card(seconds, on_a_card):
    samples = tuple({"operands": [{"shape": [rows]}]} for rows in (20, 30, 70))
    variant = Variant(samples, seconds, launches=3)
    assert variant.timed(is_interpreted=False) == tuple((rows,) for rows in on_a_card)
    assert variant.timed(is_interpreted=True) == ((70,),)


@pytest.mark.internals
def test_descriptors_tuples_and_functions_can_be_arguments(oddities):
    assert [at.status for at in verdicts(oddities[0], "_mapped", ("x / 2", "x / 3"))] == ["ok", "wrong"]


def test_a_sum_by_atomics_is_told_from_a_store(captured):
    add = "tl.atomic_add(total_ptr, tl.sum(dx))"
    forgetful = f"if tl.program_id(0) == 0:\n        tl.store(total_ptr, 0.0)\n    {add}"
    assert [at.status for at in verdicts(captured[1], "_backward", (add, forgetful))] == ["ok", "wrong"]


@pytest.mark.internals
def test_capture_does_not_wait_for_an_autotuner_and_keeps_the_authors_words(captured):
    _, folder, printed = captured
    seed = task_of(folder, entry(folder, "_forward")).seed
    assert printed["benchmarks"] == 0
    assert "# The author's own comment." in seed and "shop" not in seed
    assert '{"BLOCK": 256, "IS_WIDE": True}' in seed
    assert entry(folder, "_backward").sizes == "333..2048"


def test_the_data_stays_within_max_disk(tmp_path):
    body = "import torch, train; [train.step(length) for length in range(900, 3000, 300)]"
    done = command("capture", "--out", tmp_path, "--max-disk", 4e-5, "--", sys.executable, "-c", body)
    assert done.returncode == 0, done.stderr
    assert 0 < sum(path.stat().st_size for path in (tmp_path / "data").iterdir()) <= 40_000
    assert [(at.launches, at.obstacle) for at in kernels_in(tmp_path)] == [(7, "")] * 2


def test_a_program_with_no_kernel_leaves_the_folder_free_and_its_own_modules_alone(tmp_path):
    for name in ("harness", "sitecustomize"):
        (tmp_path / f"{name}.py").write_text(f"print('my {name}')")
    arguments = "capture", "--out", tmp_path / "out", "--", sys.executable, "-c", "import harness"
    done = khone(*arguments, env=os.environ | {"PYTHONPATH": f"{ROOT}:{tmp_path}"})
    assert "my sitecustomize" in done.stdout and "launched no Triton kernel" in done.stderr
    done = khone(*arguments[:3], "--", "sh", "-c", f"cd {tmp_path} && {sys.executable} -c 'import harness'")
    assert (done.returncode, done.stdout, list((tmp_path / "out").iterdir())) == (0, "my harness\n", [])


def test_a_signal_reaches_the_program(tmp_path):
    body = f"import time; open({str(tmp_path / 'up')!r}, 'w'); time.sleep(60)"
    process = start("capture", "--out", tmp_path / "out", "--", sys.executable, "-c", body)
    wait_for((tmp_path / "up").exists)
    process.terminate()
    process.communicate(timeout=30)
    assert process.returncode == 128 + signal.SIGTERM


def test_bad_usage_is_refused_and_loses_nothing(captured, tmp_path):
    _, folder, _ = captured
    for arguments, words in {
        ("capture", "--out", folder, "--", "true"): "already holds a captured program",
        ("capture", "--out", tmp_path / "new", "--", "no-such-program"): "cannot run no-such-program",
        ("run", folder, "--shape", "5"): "the sizes that the program had",
        ("apply", tmp_path, "--", "true"): "holds no captured program",
    }.items():
        done = command(*arguments)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert len(kernels_in(folder)) == 2


def test_time_goes_where_the_programs_went_and_a_second_command_reaches_the_rest(oddities, monkeypatch):
    folder, clock, given = oddities[0], [0.0], {}
    monkeypatch.setattr(tuning.time, "monotonic", lambda: clock[0])

    async def search(task, options):
        given[task.name] = options.time
        clock[0] += options.time
        return Summary(task.name, task.metric, str(options.out), "time")

    def run(seconds):
        given.clear()
        work = tuning.tune_program(folder, Options(folder, time=seconds, began=clock[0]), search)
        with pytest.raises(StopIteration):
            work.send(None)
        return dict(given)

    seconds = {at.name: at.seconds for at in kernels_in(folder) if not at.obstacle}
    shares = {name: 10 + 260 * own / sum(seconds.values()) for name, own in seconds.items()}
    assert run(300) == pytest.approx(shares)
    assert set(run(25)) == set(list(seconds)[:2])
