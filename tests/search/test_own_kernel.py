"""Files as agents write them, from the command line to the patch."""

import json
import shutil
import subprocess
from random import Random

import pytest

from harness import Status, evaluate
from harness.values.verdict import Launch
from search import load_trace
from search.evolve import SAMPLERS
from search.moves import allowed
from search.record.trial import Trial
from search.sites.sites import knob_values
from tests.gallery.case import edited
from tests.support import RELU, ROOT, SAVED, khone, study_trials

AGENTS = """\
import torch
import triton
import triton.language as tl


def configs():
    return [triton.Config({"TILE": tile}, num_warps=tile // 32) for tile in (32, 64, 256)]


@triton.autotune(configs=configs(), key=["n"])
@triton.jit
def relu_kernel(x_ptr, y_ptr, n, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)  # one tile for each program
    tl.store(y_ptr + at, tl.maximum(tl.load(x_ptr + at, at < n), 0.0), at < n)


@triton.jit
def copy_kernel(x_ptr, y_ptr, n, SPAN: tl.constexpr):
    at = tl.program_id(0) * SPAN + tl.arange(0, SPAN)
    tl.store(y_ptr + at, tl.load(x_ptr + at, at < n), at < n)


def fast_relu(x):
    y = torch.empty_like(x)
    if not x.dtype.is_signed:
        copy_kernel[(triton.cdiv(x.numel(), 512),)](x, y, x.numel(), 512)
    else:
        relu_kernel[lambda meta: (triton.cdiv(x.numel(), meta["TILE"]),)](x, y, x.numel())
    return y


x = torch.randn(1 << 30, device="cuda")
assert torch.equal(fast_relu(x), x.relu())
"""


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def tuned(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("an agent's folder")
    (home / "reply.md").write_bytes(SAVED["reply"](AGENTS).replace(b"\n", b"\r\n"))
    options = ("--device", request.param, "--trials", 16, "--out", home / "run", "--json")
    run = khone("run", RELU, "--kernel", home / "reply.md", *options)
    assert json.loads(run.stdout)["improved"] or request.param == "cuda", run.stderr
    return home, request.param


@pytest.mark.internals
def test_computed_configs_are_the_first_population_and_no_trial_goes_to_an_idle_kernel(tuned):
    rows = load_trace(tuned[0] / "run").to_pylist()
    knobs = [json.loads(row["knobs"]) for row in rows if row["move"] == "pin_config"]
    assert sorted((at["TILE"], at["relu_kernel.num_warps"]) for at in knobs) == [(32, 1), (64, 2), (256, 8)]
    assert "cccl" in {row["move"] for row in rows}
    pins = [row["trial"] for row in rows if row["move"] == "pin_config"]
    assert all(row["trial"] > max(pins) for row in rows if row["generation"] > 1)
    idle = AGENTS[AGENTS.index("def copy_kernel") : AGENTS.index("def fast_relu")]
    for row in rows[1:]:
        assert "@triton.autotune" not in row["source"]
        assert idle in row["source"]
        assert "(x, y, x.numel(), 512)" in row["source"]


def test_the_export_keeps_interface_and_comments_and_its_patch_applies(tuned):
    home, device = tuned
    exported = khone("export", home / "run").stdout
    for part in ("def fast_relu(x):", "# one tile for each program", "assert torch.equal", "Triton 3."):
        assert part in exported
    assert evaluate(RELU, exported, device=device).ok
    if "Nothing beat the seed" not in exported:
        assert "gain" in exported
        assert (exported.count("@triton.autotune"), "relu_kernel_1[" in exported) == (1, True)
        khone("export", home / "run", "--patch", "-o", home / "tuned.diff")
        subprocess.run(["git", "apply", "tuned.diff"], cwd=home, check=True)
        code = exported.partition("\n\n")[2]
        assert (home / "reply.md").read_bytes() == SAVED["reply"](code).replace(b"\n", b"\r\n")


def with_a_short_config(picked, error):
    """Its tile of 32 leaves half of the output unwritten. The autotuner always picks the same config."""
    return edited(
        AGENTS,
        'key=["n"]',
        f'key=["n"], prune_configs_by={{"early_config_prune": lambda configs, *_, **__: [configs[{picked}]]}}',
        'meta["TILE"]),',
        'max(meta["TILE"], 64)),',
        "at < n), 0.0)",
        f"at < n), 0.0) * {1 + error}",
    )


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("picked", [0, 2], ids=["picked", "passed over"])
def test_a_wrong_config_is_named_and_spoils_neither_the_advice_nor_the_run(tmp_path, device, picked):
    def run(name, *options):
        given = ("--kernel", tmp_path / "kernel.py", "--device", device, "--trials", 5, "--out", tmp_path / name)
        return json.loads(khone("run", RELU, *given, *options, "--json").stdout)

    (tmp_path / "kernel.py").write_text(with_a_short_config(picked, 0.004))
    refused = run("refused")
    assert (refused["status"], refused["waive"]) == ("wrong", [])
    admitted = run("admitted", "--tolerance", refused["tolerance"])
    assert admitted["verified"]
    assert any("pin_config cures it" in note for note in admitted["notes"]) == (picked == 0)
    pins = [row for row in load_trace(tmp_path / "admitted").to_pylist() if row["move"] == "pin_config"]
    (wrong,) = [row for row in pins if json.loads(row["knobs"])["TILE"] == 32]
    assert wrong["status"] in ("wrong", "duplicate")
    assert any(note.endswith(f"see trial {wrong['trial']}.") for note in admitted["notes"])


@pytest.mark.slow
def test_with_no_gain_the_seed_comes_back_and_it_is_said(tmp_path):
    run = khone("run", RELU, "--device", "cpu", "--trials", 1, "--out", tmp_path)
    assert "Nothing beat the seed" in run.stdout
    assert khone("export", tmp_path).stdout.endswith("so this is the seed.\n\n" + (RELU / "kernel.py").read_text())
    assert khone("export", tmp_path, "--patch").stdout == ""


@pytest.mark.slow
def test_a_released_run_folder_whose_task_is_elsewhere_exports_as_stored_and_resumes(tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/format-1-relu", tmp_path / "run")
    before = load_trace(folder).to_pylist()
    refused, stored = khone("export", folder), khone("export", folder, "--as-stored")
    assert ("tuned by khone" in stored.stdout, "its task was not found" in refused.stderr) == (True, True)
    assert (refused.returncode, refused.stdout) == (2, "")
    # It was made with one Triton, and this test runs with others.
    manifest = json.loads((folder / "run.json").read_text())
    manifest["identity"].pop("Triton version")
    (folder / "run.json").write_text(json.dumps(manifest))
    assert khone("run", RELU, "--device", "cpu", "--trials", 13, "--out", folder).returncode == 0
    after = load_trace(folder).to_pylist()
    assert after[:10] == before
    assert len(after) == len(study_trials(folder)) == 13


TWO = """\
import triton
import triton.language as tl

@triton.jit
def heavy(x, BIG: tl.constexpr):
    tl.store(x + tl.program_id(0) * BIG + tl.arange(0, BIG), 0)

@triton.jit
def light(x, SMALL: tl.constexpr):
    tl.store(x + tl.program_id(0) * SMALL + tl.arange(0, SMALL), 0)

def run(x):
    if len(x) < 99:
        size = 128
    else:
        size = 1024
    heavy[(len(x) // size,)](x, size)
    light[(len(x) // 64,)](x, 64)
"""


def test_trials_go_where_the_time_goes_and_not_to_a_branch_that_is_not_taken():
    options = {"num_warps": 4, "num_stages": 3}
    launches = (
        Launch("heavy", 17, {"BIG": 1024, **options}, 1, 980),
        Launch("light", 18, {"SMALL": 64, **options}, 1, 20),
    )
    changed = []
    for seed in range(60):
        sampler = SAMPLERS["evolve"](Random(seed), allowed(structural=False))
        sampler.observe(Trial(0, (), 0, "seed", (1,), TWO, "", Status.OK, leader=True, latency_us=1, launches=launches))
        values = knob_values(sampler.propose((1,)).source)
        changed += [key for key, value in knob_values(TWO).items() if values[key] != value]
    assert "heavy.BIG" not in changed
    assert "heavy.BIG#2" in changed
    assert sum(key.startswith(("light", "SMALL")) for key in changed) < len(changed) / 8


def test_a_new_rewrite_goes_to_the_fastest_tuning():
    seed = (RELU / "kernel.py").read_text()
    for number in range(20):
        sampler = SAMPLERS["evolve"](Random(number), [move for move in allowed() if move.name == "constexpr"])
        for trial, us in enumerate((3, 1, 2)):
            source = seed.replace("1024", str(128 << trial))
            sampler.observe(Trial(trial, (), 0, "seed", (1,), source, "", Status.OK, latency_us=us))
        proposals = (sampler.propose((1,)) for _ in range(50))
        assert next(at for at in proposals if at.move == "constexpr").parents == (1,)
