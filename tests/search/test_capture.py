"""A whole program: `khone capture`, `run`, `apply` and `export`, on the package in `tests/package`."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import khone as library
from harness import Harness, UsageError
from harness.workers.environment import has_cuda_driver
from search.driver.options import Options
from search.program import tuning
from search.program.folder import kernels_in, task_of
from search.record.summary import Summary
from search.sites.sites import sites
from tests.gallery.case import edited
from tests.support import ROOT, khone, start, wait_for

PACKAGE = ROOT / "tests" / "package"
LENGTHS = (1000, 333, 2048)
ENVIRONMENT = {"PYTHONPATH": f"{ROOT}:{os.environ.get('PYTHONPATH', ROOT)}", "PYTHONDONTWRITEBYTECODE": "1"}


def environment(**more):
    return os.environ | ENVIRONMENT | ({} if has_cuda_driver() else {"TRITON_INTERPRET": "1"}) | more


def command(*arguments, cwd=PACKAGE):
    return khone(*arguments, cwd=cwd, env=os.environ | ENVIRONMENT)


def python(body, cwd=PACKAGE, **variables):
    """What the code's last line prints, as JSON, and its stderr."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(body)],
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]), done.stderr


@pytest.fixture(scope="module")
def oddities(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oddities") / "out"
    return folder, command("capture", "--out", folder, "--", sys.executable, "oddities.py")


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """A copy of the package, and the capture of three steps with it."""
    home = Path(shutil.copytree(PACKAGE, tmp_path_factory.mktemp("program") / "checkout"))
    done = command("capture", "--out", "../step", "--", sys.executable, "train.py", *LENGTHS, cwd=home)
    assert done.returncode == 0, done.stderr
    return home, home.parent / "step", json.loads(done.stdout)


@pytest.fixture(scope="module")
def tuned(captured):
    home, folder, _ = captured
    done = command("run", folder, "--trials", 4, "--json", cwd=home)
    assert done.returncode == 0, done.stderr
    return *captured, json.loads(done.stdout)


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


SERVING = """
import json, khone, train
from shop.maths import CountingTuner
"""


@pytest.mark.slow
@pytest.mark.internals
def test_apply_serves_its_domain_with_no_autotuning_and_can_be_undone(tuned):
    home, folder, before, ran = tuned
    body = f"""{SERVING}
with khone.apply({str(folder)!r}) as applied:
    steps = [train.step(length) for length in (*{LENGTHS}, 701)]
    inside = dict(applied.served), CountingTuner.benchmarks
    train.step(5000)
    outside = dict(applied.served), CountingTuner.benchmarks
train.step(1000)
print(json.dumps([steps, inside, outside, applied.served, train.step(701)]))
"""
    (steps, inside, outside, undone, unseen), _ = python(body, home)
    served = {"_forward": 4, "_backward": 4}
    assert (inside, outside, undone) == ([served, 0], [served, 4], served)
    assert steps == [pytest.approx(step, rel=1e-5) for step in (*before["steps"], unseen)]
    assert [at["run"]["verified"] for at in ran["kernels"]] == [True, True]


@pytest.mark.slow
def test_the_launcher_serves_a_program_that_is_not_edited_and_the_traces_lie_below(tuned):
    home, folder, _, _ = tuned
    done = command("apply", folder, "--", sys.executable, "train.py", 1000, cwd=home)
    assert (json.loads(done.stdout)["benchmarks"], done.stderr) == (0, "")
    assert "_backward" in command("trace", folder).stdout


@pytest.mark.slow
def test_apply_steps_aside_once_for_a_changed_helper_card_or_release(tuned, tmp_path):
    home, folder, _, _ = tuned
    changed = Path(shutil.copytree(home, tmp_path / "changed"))
    for name, old, new in (
        ("maths", "tl.sigmoid(x) *", "tl.sigmoid(-x) *"),
        ("gate", "def _backward", "# A remark.\ndef _backward"),
    ):
        (path := changed / "shop" / f"{name}.py").write_text(path.read_text().replace(old, new))
    body = f"""{SERVING}
import triton
def served(folder):
    with khone.apply(folder) as applied:
        train.step(1000), train.step(1000)
    return applied.served
found = [served({str(folder)!r}), served({str(tmp_path / "moved")!r})]
triton.__version__ = "9.0"
print(json.dumps([*found, served({str(folder)!r})]))
"""
    index = Path(shutil.copytree(folder, tmp_path / "moved")) / "served" / "index.json"
    index.write_text(json.dumps([at | {"card": "NVIDIA T4"} for at in json.loads(index.read_text())]))
    found, said = python(body, changed)
    assert found == [{"_backward": 2}, {}, {}]
    assert [said.count(words) for words in ("source has changed", "tuned on NVIDIA T4", "this is 9.0")] == [1, 1, 1]


@pytest.mark.slow
def test_the_patch_runs_without_khone(tuned, tmp_path):
    home, folder, before, _ = tuned
    patched = Path(shutil.copytree(home, tmp_path / "patched"))
    subprocess.run(
        ["git", "apply"],
        input=command("export", folder, "--patch", cwd=home).stdout,
        cwd=patched,
        text=True,
        check=True,
    )
    body = f"""
    import json, sys, train
    from shop.maths import CountingTuner
    steps = [train.step(length) for length in {LENGTHS}]
    print(json.dumps([steps, CountingTuner.benchmarks, "harness" in sys.modules]))
    """
    (steps, *rest), _ = python(body, patched, PYTHONPATH="")
    assert (steps, rest) == ([pytest.approx(step, rel=1e-5) for step in before["steps"]], [0, False])


@pytest.mark.slow
def test_configs_come_as_tritons_lists_and_as_vllms_tables(tuned, oddities):
    names = {}
    exec(command("export", tuned[1], "--configs", "triton").stdout, names)
    assert {config.kwargs["BLOCK"] for config in names["BACKWARD_CONFIGS"]} <= {2**power for power in range(4, 14)}
    folder = Path(shutil.copytree(oddities[0], tuned[0].parent / "experts"))
    manifest = json.loads((folder / "capture.json").read_text())
    (kept,) = (at for at in manifest["kernels"] if at["name"] == "_experts")
    (folder / "capture.json").write_text(json.dumps(manifest | {"kernels": [kept]}))
    assert command("run", folder, "--trials", 4, "--knobs-only").returncode == 0
    table = json.loads(command("export", folder, "--configs", "vllm").stdout)
    assert list(table) == ["20", "70"]
    assert all(set(at) == {"BM", "BN", "BK", "num_warps", "num_stages"} and at["BM"] == 16 for at in table.values())


@pytest.mark.slow
@pytest.mark.internals
def test_torch_compile_traces_the_winner_and_after_undo_the_original(tuned):
    """The graph is read and not run, so this needs no card."""
    home, folder, _, _ = tuned
    body = f"""
    import json, torch, triton, khone, torch.utils._triton
    torch.utils._triton.has_triton = lambda: True
    from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
    from shop import gate
    applied, homes = khone.apply({str(folder)!r}), []

    def backend(graph, inputs):
        for node in graph.graph.nodes:
            if "kernel_idx" in node.kwargs:
                kernel = kernel_side_table.get_kernel(node.kwargs["kernel_idx"])
                homes.append(getattr(kernel, "base_fn", kernel.fn).__module__.partition("_")[0])
        return lambda *inputs: []

    @torch.compile(backend=backend, fullgraph=True, dynamic=True)
    def backward(y, dy, total):
        n = y.numel()
        gate._backward[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](y, dy, dy, total, n)

    def call(length):
        device = "cuda" if torch.cuda.is_available() else "cpu"
        backward(*(torch.ones(size, device=device) for size in (length, length, 1)))

    call(1000), call(701), call(5000), applied.undo(), call(1000)
    print(json.dumps(homes))
    """
    assert python(body, home, TRITON_INTERPRET="0")[0] == ["khone", "shop.gate", "shop.gate"]


@pytest.mark.gpu
def test_winners_are_served_in_a_cuda_graph_and_by_inductor(tuned):
    home, folder, _, _ = tuned
    body = f"""{SERVING}
import torch, triton
from shop import gate
applied = khone.apply({str(folder)!r})
def backward(y, dy):
    dy, total, n = dy.clone(), y.new_zeros(1), y.numel()
    gate._backward[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](y, dy, dy, total, n)
    return dy
y, dy = torch.rand(2, 1000, device="cuda").clone().unbind()
y, dy, graph = y.clone(), dy.clone(), torch.cuda.CUDAGraph()
backward(y, dy)
with torch.cuda.graph(graph):
    replayed = backward(y, dy)
dy.normal_()
graph.replay()
results = replayed, torch.compile(backward, fullgraph=True)(y, dy)
errors = [float((at - dy * y * (1 - y / 1.5)).abs().max()) for at in results]
print(json.dumps([errors, applied.served, CountingTuner.benchmarks]))
"""
    (errors, served, benchmarks), _ = python(body, home)
    assert (max(errors) < 1e-5, served, benchmarks) == (True, {"_backward": 2}, 0)


@pytest.mark.slow
def test_tune_makes_the_class_itself_faster_in_both_passes():
    body = f"""{SERVING}
import torch
from shop.gate import Gate
x, bias = torch.randn(500, device=train.device), torch.ones(1, device=train.device)
tuned = khone.tune(Gate, [(x, bias), (x[:201], bias)], backward=True, trials=3)
right = torch.allclose(tuned(x, bias), 1.5 * torch.sigmoid(x + bias))
train.step(300)
print(json.dumps([right, x.grad, tuned.applied.served, CountingTuner.benchmarks, "_serve(_forward" in tuned.source]))
"""
    assert python(body)[0] == [True, None, {"_forward": 2, "_backward": 1}, 0, True]


@pytest.mark.slow
def test_tune_follows_a_wrapper_a_partial_and_a_module_into_the_package(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from shop.gate import gate\n\n\ndef wrapper(x, bias):\n    return gate(x, bias)\n"
    )
    body = f"""{SERVING}
import functools, sys, torch
sys.path.append({str(tmp_path)!r})
from mine import wrapper
class Layer(torch.nn.Module):
    forward = lambda self, x: wrapper(x, bias)
x, bias, found = torch.randn(100, device=train.device), torch.ones(1, device=train.device), []
for function, inputs in ((wrapper, (x, bias)), (functools.partial(wrapper, bias=bias), (x,)), (Layer(), (x,))):
    tuned = khone.tune(function, inputs, trials=2, out={str(tmp_path / "out")!r})
    tuned(*inputs)
    found.append(tuned.applied.served)
    tuned.applied.undo()
try:
    khone.tune(Layer(), (x,), torch.sigmoid)
except khone.SeedFailed as error:
    found.append(error.summary.status)
print(json.dumps(found))
"""
    assert python(body)[0] == [*[{"_forward": 1}] * 3, "wrong"]


def test_apply_needs_a_tuned_folder(oddities, tmp_path):
    shutil.copy(oddities[0] / "capture.json", tmp_path)
    with pytest.raises(UsageError, match="has not been tuned"):
        library.apply(tmp_path)
