import importlib.metadata
import json
import os
import re
import subprocess
import sys
import zipfile

import pytest

from search import knobs
from tests.gallery.case import edited
from tests.support import RELU, ROOT, SEED, khone


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["run", "no_such_task"], "rmsnorm"),
        (["run"], "--all"),
        (["run", "--all", "--shape", "4x4"], "one task"),
        (["run", "rmsnorm", "--shape", "4x0"], "--shape"),
        (["run", "rmsnorm", "--sampler", "best"], "evolve"),
        (["run", "rmsnorm", "--time", "nan"], "--time"),
        (["run", "rmsnorm", "--trials", "0"], "--trials"),
        (["run", "rmsnorm", "--out", "README.md"], "README.md"),
        (["check", "rmsnorm", "--kernel", "missing.py"], "missing.py"),
        (["check", "rmsnorm", "--device", "tpu"], "cuda"),
        (["check", "rmsnorm", "--target", "sm_1"], "sm_90"),
        (["knobs", "Makefile"], "Makefile: line 1"),
    ],
)
def test_bad_usage_names_its_cause(arguments, says):
    run = khone(*arguments)
    assert (run.returncode, run.stdout) == (2, "")
    assert says in run.stderr
    assert "Traceback" not in run.stderr


@pytest.mark.slow
def test_check_prints_one_document_whatever_the_kernel_prints(tmp_path):
    (tmp_path / "k.py").write_text("print('noise')\n" + edited((RELU / "kernel.py").read_text(), "x, 0.0", "x, 0.5"))
    wrong = khone("check", RELU, "--kernel", tmp_path / "k.py", "--device", "cpu", "--json")
    assert (wrong.returncode, json.loads(wrong.stdout)["status"], json.loads(wrong.stdout)["reward"]) == (1, "wrong", 0)
    right = khone("check", RELU, "--device", "cpu", "--json")
    assert (right.returncode, json.loads(right.stdout)["shapes"][0]["throughput"]) == (0, None)


def test_knobs_and_moves_run_neither_the_file_nor_torch(tmp_path):
    source = f"{SEED}\nraise SystemExit(9)\n"
    (tmp_path / "k.py").write_text(source)
    traced = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    runs = [khone(*verb, env=traced) for verb in [(v, tmp_path / "k.py", "--json") for v in ("knobs", "moves")]]
    runs.append(khone("--help", env=traced))
    for run in runs:
        assert (run.returncode, "typer" in run.stderr, bool(re.search(r"\btorch\b", run.stderr))) == (0, True, False)
    assert json.loads(runs[0].stdout) == knobs(source)
    applies = {move["name"]: move["applies"] for move in json.loads(runs[1].stdout)}
    assert (applies["tile"], applies["pin_config"]) == (True, False)


@pytest.mark.slow
def test_the_wheel_runs_from_a_folder_with_modules_of_the_same_names(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("khone-*.whl")
    assert not any(name.startswith("tests") for name in zipfile.ZipFile(wheel).namelist())
    site, work = tmp_path / "site", tmp_path / "work"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, wheel], check=True)
    work.mkdir()
    for name in ("search", "harness", "taxonomy"):
        (work / f"{name}.py").write_text("raise SystemExit('shadowed')")
    command = [site / "bin/khone", "run", "rmsnorm", "--device", "cpu", "--trials", "6"]
    subprocess.run(command, cwd=work, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    assert json.loads((work / "runs/rmsnorm/summary.json").read_text())["verified"]


def test_the_version_comes_with_triton_s():
    assert f"triton {importlib.metadata.version('triton')}\n" in khone("--version").stdout


def test_an_ascii_locale_gets_its_table():
    done = khone("check", RELU, "--device", "cpu", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "?s" in done.stdout) == (0, True), done.stderr
