"""`khone run`, as a process."""

import json
import os
import pty
import resource
import signal
import time
from contextlib import suppress

import pyarrow.parquet as pq
import pytest

from harness import evaluate
from search import khash
from search.moves import MOVES
from tests.gallery.case import edited
from tests.support import RELU, SEED, descendants, is_running, khone, start, study_trials, wait_for


def rows(folder):
    return pq.read_table(folder / "trace").to_pylist() if list(folder.glob("trace/*")) else []


def relu(folder, *more):
    return ("run", RELU, "--device", "cpu", "--out", folder, *more)


def assert_study_agrees(folder):
    told = [(trial.user_attrs["trial"], trial.user_attrs["status"]) for trial in study_trials(folder)]
    assert told == [(row["trial"], row["status"]) for row in rows(folder)]
    assert all(trial.state.is_finished() for trial in study_trials(folder))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    shapes = ("--shape", "32768x4096", "--shape", "1048576x128")
    run = khone("run", "rmsnorm", "--device", "cpu", *shapes, "--trials", 40, "--out", folder, "--json")
    assert run.returncode == 0, run.stderr
    return folder, run


@pytest.mark.slow
def test_a_run_without_a_gpu_ranks_by_estimate(finished):
    folder, run = finished
    summary = json.loads(run.stdout)
    assert (summary["trials"], summary["verified"], summary["timed"]) == (40, True, False)
    assert json.loads((folder / "summary.json").read_text()) == {"format": 1, **summary}
    assert any(shape["best"]["estimate"] < shape["seed"]["estimate"] for shape in summary["shapes"])
    assert "Nothing was timed" in run.stderr
    assert "\x1b" not in run.stderr
    assert all(row["throughput"] is None for row in rows(folder))
    assert_study_agrees(folder)


@pytest.mark.slow
def test_rows_hold_their_lineage_and_facts(finished):
    trace = rows(finished[0])
    assert [row["trial"] for row in trace] == list(range(40))
    assert [(row["move"], row["source"]) for row in trace[:2]] == [("seed", SEED)] * 2
    for row in trace[2:]:
        assert row["khash"] == khash(row["source"])
        assert row["generation"] == 1 + max(trace[parent]["generation"] for parent in row["parents"])
    assert all(row["registers"] and row["binary_hash"] for row in trace if row["status"] == "ok")


@pytest.mark.slow
def test_best_py_is_right_and_needs_no_khone(finished):
    best = (finished[0] / "best.py").read_text()
    imports = {line.split()[1].partition(".")[0] for line in best.splitlines() if line.startswith(("import", "from"))}
    assert imports == {"torch", "triton"}
    assert evaluate("rmsnorm", best, device="cpu").ok


@pytest.mark.slow
def test_the_dashboard_opens_the_journal(finished):
    dashboard = pytest.importorskip("optuna_dashboard")
    from optuna_dashboard._storage_url import get_storage

    app = dashboard.wsgi(get_storage(str(finished[0] / "study.journal")))
    body = b"".join(app({"REQUEST_METHOD": "GET", "PATH_INFO": "/api/studies/0"}, lambda *_: None))
    assert len(json.loads(body)["trials"]) == sum(row["shape"] == "32768x4096" for row in rows(finished[0]))


@pytest.mark.slow
def test_resuming_with_other_inputs_is_refused(finished, tmp_path):
    folder, before = finished[0], rows(finished[0])
    (tmp_path / "other.py").write_text(edited(SEED, "1024", "512"))
    for arguments, says in [((RELU,), "another task"), (("rmsnorm", "--kernel", tmp_path / "other.py"), "seed file")]:
        run = khone("run", *arguments, "--out", folder)
        assert (run.returncode, says in run.stderr, "--out" in run.stderr) == (2, True, True)
    assert rows(folder) == before


@pytest.mark.slow
def test_a_kill_loses_nothing_and_leaves_nobody(tmp_path):
    kept = []
    for goal in (1, 8, 20):
        driver = start(*relu(tmp_path, "--trials", 5000))
        wait_for(lambda goal=goal: len(rows(tmp_path)) >= len(kept) + goal)  # noqa: B023
        workers = descendants(driver.pid)
        driver.kill()
        driver.communicate()
        assert len(workers) >= 3
        wait_for(lambda workers=workers: not any(map(is_running, workers)), 20)
        assert rows(tmp_path)[: len(kept)] == kept
        kept = rows(tmp_path)
    assert khone(*relu(tmp_path, "--trials", len(kept) + 5)).returncode == 0
    trace = rows(tmp_path)
    assert (trace[: len(kept)], len(trace)) == (kept, len(kept) + 5)
    measured = [row["khash"] for row in trace if row["status"] != "duplicate"]
    assert len(measured) == len(set(measured))
    assert_study_agrees(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_run_with_best_py_written(tmp_path, number):
    driver = start(*relu(tmp_path, "--trials", 5000))
    wait_for(lambda: len(rows(tmp_path)) > 3)
    second = khone(*relu(tmp_path))
    assert (second.returncode, "another khone is running" in second.stderr) == (2, True)
    driver.send_signal(number)
    driver.communicate(timeout=60)
    assert driver.returncode == 130
    assert json.loads((tmp_path / "summary.json").read_text())["trials"] == len(rows(tmp_path))
    assert evaluate(RELU, (tmp_path / "best.py").read_text(), device="cpu").ok
    assert_study_agrees(tmp_path)


@pytest.mark.slow
def test_a_full_disk_stops_the_run_resumably(tmp_path):
    driver = start(*relu(tmp_path, "--trials", 5000))
    wait_for(lambda: len(rows(tmp_path)) > 3)
    # The workers are already running, so the limit falls on the driver's own files.
    resource.prlimit(driver.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    _, stderr = driver.communicate(timeout=120)
    assert (driver.returncode, "the disk is full" in stderr, "Traceback" in stderr) == (2, True, False)
    count = len(rows(tmp_path))
    assert khone(*relu(tmp_path, "--trials", count + 2)).returncode == 0
    assert len(rows(tmp_path)) == count + 2
    assert_study_agrees(tmp_path)


@pytest.mark.slow
def test_it_stops_by_itself_and_a_terminal_gets_a_live_view(tmp_path):
    ours, theirs = pty.openpty()
    driver = start(*relu(tmp_path, "--json"), stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    screen = b""
    with suppress(OSError):
        while chunk := os.read(ours, 1 << 16):
            screen += chunk
    assert json.loads(driver.communicate()[0])["stopped"] == "converged"
    assert b"\x1b[2K" in screen
    assert b" ok" in screen


@pytest.mark.slow
def test_time_is_a_limit(tmp_path):
    began = time.monotonic()
    run = khone(*relu(tmp_path, "--time", 0.01, "--json"))
    assert (json.loads(run.stdout)["stopped"], len(rows(tmp_path))) == ("time", 1)
    assert json.loads(run.stdout)["elapsed_s"] <= time.monotonic() - began


@pytest.mark.slow
def test_a_wrong_seed_fails_the_run_with_the_reason(tmp_path):
    (tmp_path / "k.py").write_text(edited((RELU / "kernel.py").read_text(), "tl.maximum(x, 0.0)", "x"))
    run = khone(*relu(tmp_path / "out", "--kernel", tmp_path / "k.py"))
    assert (run.returncode, "signed inputs" in run.stderr) == (1, True)
    assert not (tmp_path / "out/best.py").exists()


@pytest.mark.gpu
def test_a_run_on_a_gpu_times_every_trial_beside_the_baselines(tmp_path):
    run = khone(
        "run", "rmsnorm", "--device", "cuda", "--shape", "8192x4096", "--trials", 40, "--out", tmp_path, "--json"
    )
    (standing,) = json.loads(run.stdout)["shapes"]
    assert all(standing[name]["samples"] >= 30 for name in ("seed", "best", "eager", "ceiling"))
    for row in rows(tmp_path):
        if row["status"] == "ok":
            assert row["throughput"] == pytest.approx(2 * (2 * 8192 + 1) * 4096 / row["latency_us"] / 1e3)
    assert_study_agrees(tmp_path)


@pytest.mark.slow
def test_several_tasks_each_get_a_run_folder(tmp_path):
    run = khone("run", "rope", RELU, "--device", "cpu", "--trials", 12, "--knobs-only", "--out", tmp_path, "--json")
    assert [(summary["task"], summary["trials"]) for summary in json.loads(run.stdout)] == [("rope", 12), ("relu", 12)]
    assert {row["move"] for row in rows(tmp_path / "rope")}.isdisjoint(m.name for m in MOVES if m.structural)


@pytest.mark.gpu
def test_a_seed_that_overflows_gets_wider_offsets(tmp_path):
    (tmp_path / "k.py").write_text(edited((RELU.parent / "invert/kernel.py").read_text(), ".to(tl.int64)", ""))
    run = khone("run", RELU.parent / "invert", "--kernel", tmp_path / "k.py", "--trials", 2, "--out", tmp_path / "out")
    assert run.returncode == 0, run.stderr
    assert [(row["move"], row["leader"]) for row in rows(tmp_path / "out")] == [("seed", False), ("int64", True)]
