"""More than one judge: several local ones, a real Dask cluster on 127.0.0.1, and studies in a real PostgreSQL."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import optuna
import pytest

from harness import Harness, Status, UsageError, load_task
from harness.cluster.executor import DaskExecutor
from harness.workers import cards
from harness.workers.local import LocalExecutor
from search import Grader, load_trace
from tests.gallery.case import edited
from tests.support import RELU, ROOT, descendants, free_port, is_running, khone, start, study_trials, wait_for

TASK = load_task(RELU)
OTHER_TRITON = """
from dataclasses import replace
from harness.workers.local import LocalExecutor
def dask_setup(worker, start=LocalExecutor.start):
    async def other(self, request):
        return replace(await start(self, request), triton_version="0.1")
    LocalExecutor.start = other
"""


def rows(folder):
    return load_trace(folder).to_pylist() if list(folder.glob("trace/*")) else []


def test_trials_go_to_every_judge_and_leaders_to_one():
    tell = edited(TASK.seed, "    return y", "    raise ValueError(f\"pid {__import__('os').getpid()}\")")

    async def judges():
        with Harness(TASK, "cpu", executor=LocalExecutor("cpu", gpus=(0, 1))) as harness:
            await harness.start()
            shape = harness.survey.timed_shapes[0]
            build = await harness.build(TASK.seed, shape)
            trials = await asyncio.gather(*(harness.trial(tell, shape, build) for _ in range(4)))
            gates = await asyncio.gather(*(harness.gate(tell) for _ in range(4)))
            return [len({verdict.reason.partition("pid ")[2].split()[0] for verdict in at}) for at in (trials, gates)]

    assert asyncio.run(judges()) == [2, 1]


def test_cards_are_chosen_among_the_visible_ones(monkeypatch):
    monkeypatch.setattr(cards, "card_ids", lambda: ["a", "b"])
    assert (cards.chosen_cards("ALL"), cards.chosen_cards("1, 0,1")) == ((0, 1), (1, 0))
    for spec in ("2", "", "-1", "0;1"):
        with pytest.raises(UsageError):
            cards.chosen_cards(spec)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    cards.pin_cards([1])
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "7"


def test_a_cluster_driver_starts_its_helpers_before_it_connects(monkeypatch, tmp_path):
    monkeypatch.setattr("harness.client.harness.cores", lambda: 2)
    mark, executor = {"MARK": str(tmp_path)}, DaskExecutor(f"tcp://127.0.0.1:{free_port()}", "cpu", "early")

    def is_marked(pid):
        with suppress(OSError):
            return f"MARK={tmp_path}".encode() in Path(f"/proc/{pid}/environ").read_bytes()

    with Harness(TASK, "cpu", executor=executor, env=mark):
        wait_for(lambda: any(map(is_marked, descendants(os.getpid()))), 10)


@pytest.fixture
def dask(tmp_path):
    """The scheduler's address, and a function that starts a worker with a cache of its own."""
    address, processes = f"tcp://127.0.0.1:{free_port()}", []
    local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")

    def launch(*arguments):
        own = tmp_path / f"dask-{len(processes)}"
        own.mkdir()
        environment = os.environ | {"TRITON_CACHE_DIR": str(own), "PYTHONPATH": str(ROOT)}
        with open(own / "log", "w") as log:
            command = [sys.executable, "-m", "dask", *arguments, *local]
            processes.append(subprocess.Popen(command, cwd=own, env=environment, stderr=log))
        wait_for(lambda: any(word in (own / "log").read_text() for word in ("Registered to", "Scheduler at")))
        return processes[-1]

    launch("scheduler", "--port", address.rpartition(":")[2])
    yield address, lambda *more: launch("worker", address, "--nthreads", "1", "--no-nanny", *more)
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.slow
def test_a_run_survives_a_killed_worker_and_refuses_an_unlike_one(dask, tmp_path):
    address, worker = dask
    (tmp_path / "other.py").write_text(OTHER_TRITON)
    workers, out = [worker(), worker(), worker("--preload", str(tmp_path / "other.py"))], tmp_path / "run"
    process = start("run", RELU, "--device", "cpu", "--cluster", address, "--trials", 30, "--out", out, "--json")
    wait_for(lambda: len(rows(out)) >= 10 or process.poll() is not None)
    assert all(list(tmp_path.glob(f"dask-{number}/khone/*")) for number in (1, 2))
    orphans = descendants(workers[0].pid)
    workers[0].kill()
    stdout, stderr = process.communicate(timeout=300)
    summary = json.loads(stdout)
    assert summary["verified"], stderr
    assert [row["trial"] for row in rows(out)] == list(range(30))
    assert {row["status"] for row in rows(out)} <= {"ok", "duplicate"}
    assert len(study_trials(out)) == 30
    notes = " ".join(summary["notes"])
    assert (notes.count("was lost"), notes.count("with Triton 0.1")) == (1, 1)
    wait_for(lambda: not any(map(is_running, orphans)), 10)


@pytest.mark.slow
def test_a_candidate_that_kills_workers_meets_only_two(dask, monkeypatch):
    # Only an unconfined one can stand in for a kernel that takes its machine down.
    monkeypatch.setenv("KHONE_UNCONFINED", "1")
    address, worker = dask
    workers = [worker() for _ in range(3)]
    # The judge's grandparent is the Dask worker that this test started.
    kill = "os.kill(int(open(f'/proc/{os.getppid()}/stat').read().rpartition(')')[2].split()[1]), 9)"
    killer = edited(TASK.seed, "    return y", f"    import os, time\n    {kill}\n    time.sleep(60)")

    async def verdicts():
        with Harness(TASK, "cpu", executor=DaskExecutor(address, "cpu", "first")) as harness:
            try:
                assert await harness.start() is None
                rival = Harness(TASK, "cpu", executor=DaskExecutor(address, "cpu", "second", patience_s=0))
                with pytest.raises(UsageError, match="another run is using it"):
                    await rival.start()
                await rival.executor.stop()
                return [(await harness.gate(source)).status for source in (killer, killer, TASK.seed)]
            finally:
                await harness.executor.stop()

    assert asyncio.run(verdicts()) == [Status.CRASH, Status.CRASH, Status.OK]
    assert sorted(process.poll() is None for process in workers) == [False, False, True]


@contextmanager
def postgres():
    """A server of this test's own. It refuses to run as root."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    assert found[0], "this test needs PostgreSQL's initdb and postgres on the PATH"
    programs, user, port = Path(found[0]).resolve().parent, "nobody" if os.geteuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory() as folder:
        password = Path(folder, "password")
        password.write_text("a-test-password")
        for path in (folder, password) if user else ():
            shutil.chown(path, user)
        options = {"user": user, "cwd": folder}
        initdb = [programs / "initdb", "-D", "data", "-U", "khone", "-A", "md5", "-E", "UTF8", "--no-sync"]
        subprocess.run([*initdb, f"--pwfile={password}"], check=True, capture_output=True, **options)
        serve = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        server = subprocess.Popen(serve, **options)
        try:
            ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            wait_for(lambda: subprocess.run(ready).returncode == 0)
            yield f"postgresql://khone:a-test-password@127.0.0.1:{port}/postgres"
        finally:
            server.send_signal(2)
            server.wait()


@pytest.mark.slow
def test_storage_keeps_each_runs_studies_in_step_with_its_trace(tmp_path):
    def run(out, trials, *more):
        return khone("run", RELU, "--device", "cpu", "--trials", trials, "--out", tmp_path / out, *more)

    with postgres() as url:
        assert run("a", 3, "--storage", url).returncode == run("a", 5).returncode == 0
        assert run("a", 7, "--storage", url).returncode == run("b", 2, "--storage", url).returncode == 0
        storage = optuna.storages.RDBStorage(url.replace("postgresql", "postgresql+psycopg"))
        studies = [optuna.load_study(study_name=at, storage=storage) for at in optuna.get_all_study_names(storage)]
        stored = sorted(
            ([(t.user_attrs, t.params, t.state, t.value) for t in study.trials] for study in studies), key=len
        )
        storage.engine.dispose()
        refused = run("c", 2, "--storage", url.replace("a-test", "a-wrong"))
    assert stored == [[(t.user_attrs, t.params, t.state, t.value) for t in study_trials(tmp_path / at)] for at in "ba"]
    assert (refused.returncode, "password authentication failed" in refused.stderr) == (2, True)
    assert not any(b"a-test-password" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.slow
def test_a_grader_shares_its_rollouts_among_a_clusters_workers(dask, tmp_path):
    address, worker = dask
    worker(), worker()
    sources = [edited(TASK.seed, "x, 0.0)", f"x, {floor}.0)") for floor in range(6)]
    with Grader(device="cpu", cluster=address) as grader:
        assert [at.status for at in grader.map((TASK, source) for source in sources)] == ["ok", *["wrong"] * 5]
    assert all(list(tmp_path.glob(f"dask-{number}/khone/*")) for number in (1, 2))
