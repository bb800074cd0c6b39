"""A captured program's winners: `khone apply`, `export`, and `tune` in place."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import khone as library
from harness import Figures, UsageError
from search.domains.finish import is_slower
from search.record.summary import Standing
from tests.capturing import LENGTHS, capture_oddities, capture_steps, command, python

oddities = pytest.fixture(capture_oddities, scope="module", name="oddities")
captured = pytest.fixture(capture_steps, scope="module", name="captured")


@pytest.fixture(scope="module")
def tuned(captured):
    home, folder, _ = captured
    done = command("run", folder, "--trials", 4, "--json", cwd=home)
    assert done.returncode == 0, done.stderr
    return *captured, json.loads(done.stdout)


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
    assert [said.count(words) for words in ("source differs", "tuned on NVIDIA T4", "this is 9.0")] == [1, 1, 1]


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
def test_kernels_from_a_factory_are_served_by_their_closures_and_namesakes_stay_apart(tmp_path):
    done = command("capture", "--out", tmp_path, "--", sys.executable, "factories.py")
    assert done.returncode == 0, done.stderr
    assert command("run", tmp_path, "--trials", 6, "--knobs-only").returncode == 0
    body = f"""
    import json, sys, khone, factories
    def after_a_step():
        factories.step()
        return applied.served["kernel"], sum(name.startswith("khone_served") for name in sys.modules)
    applied = khone.apply({str(tmp_path)!r})
    print(json.dumps([after_a_step(), after_a_step()]))
    """
    (launches, modules), later = python(body)[0]
    assert launches >= 2 and later == [2 * launches, modules]
    body = f"""
    import gc, json, torch, khone, factories
    kind = type(factories.Negation.kernel)
    def alive_after(launches):
        for _ in range(launches):
            factories.pooled(torch.ones(1, 1, device=factories.device), True)
        gc.collect()
        return sum(type(at) is kind and at.fn.__name__ == "kernel" for at in gc.get_objects())
    khone.apply({str(tmp_path)!r})
    print(json.dumps([alive_after(520), alive_after(10)]))
    """
    alive, later = python(body)[0]
    assert 0 < later <= alive
    names = {}
    exec(command("export", tmp_path, "--configs", "triton").stdout, names)
    lists = [names[f"KERNEL{number}_CONFIGS"] for number in ("", "_2", "_3")]
    assert sorted([*{name for config in at for name in config.kwargs}] for at in lists) == [
        ["BLOCK"],
        ["BLOCK"],
        ["TILE"],
    ]
    done = command("export", tmp_path, "--patch")
    assert (done.returncode, done.stdout, done.stderr.count("no global")) == (2, "", 1)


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


@pytest.mark.parametrize(
    ("seed_us", "best_us", "slower"),
    [(1.82, 1.91, False), (1.82, 1.95, True), (200, 201, False), (200, 204, True), (None, None, False)],
)
def test_a_config_gives_way_to_its_autotuner_only_beyond_noise(seed_us, best_us, slower):
    seed, best = (Figures((8,), us, spread=0.0003) for us in (seed_us, best_us))
    assert is_slower(Standing((8,), 1, {}, seed, best)) is slower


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


@pytest.mark.gpu
def test_a_captured_kernels_first_config_is_not_reported_as_torch(tuned):
    summaries = [json.loads(path.read_bytes()) for path in tuned[1].glob("runs/*/summary.json")]
    shapes = [at for summary in summaries if summary["verified"] for at in summary["shapes"]]
    assert {(at["eager"], at["seed"]["latency_us"] > 0) for at in shapes} == {(None, True)}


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
