"""The loop in this process, fed by a script instead of a sampler."""

import asyncio
import gc
from dataclasses import replace

import pytest

from benchmarks import driver
from harness import load_task
from harness.workers.wire import HEADER, pack, unpack
from search import load_trace
from search.driver.driver import Driver, Options
from search.loop.fingerprint import fingerprint
from search.moves import MOVES, Action, Move
from search.moves.move import Promise
from search.source.program import Program
from tests.gallery.case import edited
from tests.support import RELU, scripted_sampler

TASK = load_task(RELU)


def run_script(folder, sources, seed=TASK.seed, **options):
    chosen = Options(folder, trials=1 + len(sources), device="cpu", own_sampler=scripted_sampler(sources), **options)
    summary = asyncio.run(Driver(TASK, seed, chosen).run())
    by_source = {row["source"]: row for row in load_trace(folder).to_pylist()[1:]}
    return summary, [by_source[source] for source in sources]


@pytest.mark.parametrize("cores", [2, 5])
def test_both_kinds_of_duplicate_point_to_the_original_and_are_not_judged(tmp_path, monkeypatch, cores):
    # With cores to spare, hashing moves out of the driver.
    monkeypatch.setattr("harness.client.harness.cores", lambda: cores)
    renamed = TASK.seed.replace("x_ptr", "source") + "# a comment\n"
    staged = edited(TASK.seed, "BLOCK=1024", "BLOCK=1024, num_stages=5")
    other_grid = edited(TASK.seed, "1024),)", "1024) + 1,)")
    _, rows = run_script(tmp_path, [renamed, staged, other_grid])
    found = [(row["status"], row["duplicate_by"], row["duplicate_of"], row["judge_s"] > 0) for row in rows]
    assert found == [("duplicate", "khash", 0, False), ("duplicate", "binary", 0, False), ("ok", None, None, True)]


def test_a_fingerprint_can_leave_a_worker_and_keeps_no_analysis():
    source = load_task("matmul").seed + "# never read before\n"
    gc.collect()
    before = sum(type(at) is Program for at in gc.get_objects())
    _, knobs, pipelines, _ = unpack(pack(fingerprint(source))[HEADER.size :])
    gc.collect()
    assert sum(type(at) is Program for at in gc.get_objects()) == before
    assert knobs["BLOCK_K"] == 32 and [kernel for kernel, *_ in pipelines] == ["matmul_kernel"]


@pytest.mark.parametrize("part", ["plan", "take"])
def test_a_fault_in_a_move_is_reported_once_and_the_run_goes_on(tmp_path, monkeypatch, part):
    faulty = Move("faulty", "", lambda _: [Action("faulty", "relu_kernel")], str.format, weight=1e6, promise=Promise())
    monkeypatch.setattr("search.moves.MOVES", [*MOVES, replace(faulty, **{part: lambda *_: [][0]})])
    summary = asyncio.run(Driver(TASK, TASK.seed, Options(tmp_path, trials=4, device="cpu", no_draft=True)).run())
    assert (summary.verified, summary.trials) == (True, 4)
    assert ["IndexError" in note for note in summary.notes if "The move faulty" in note] == [True]


def test_failures_are_rows_and_the_run_goes_on(tmp_path):
    host = "    return y"
    sources = {
        "wrong": edited(TASK.seed, "x, 0.0", "x, 0.5"),
        "crash": edited(TASK.seed, host, "    __import__('os')._exit(1)"),
        "timeout": edited(TASK.seed, host, "    while True: pass"),
        "compile_error": "def run(:",
        "ok": TASK.seed.replace("1024", "2048"),
    }
    summary, rows = run_script(tmp_path, list(sources.values()), timeout=10)
    assert [row["status"] for row in rows] == list(sources)
    assert summary.verified


def test_a_candidate_that_passes_only_the_quick_gate_never_leads(tmp_path):
    cheat = edited(TASK.seed.replace("1024", "4096"), "tl.maximum(x, 0.0)", "x")
    summary, (row,) = run_script(tmp_path, [cheat], TASK.seed.replace("1024", "128"))
    assert row["estimate"] < summary.shapes[0].seed.estimate
    assert (row["status"], row["leader"], "signed inputs" in row["reason"]) == ("wrong", False, True)
    assert summary.shapes[0].trial == 0


def test_a_sampler_glimpses_each_challenger_before_its_verdict(tmp_path):
    cheat, slow = edited(TASK.seed.replace("1024", "4096"), "tl.maximum(x, 0.0)", "x"), TASK.seed.replace("1024", "32")
    told = {cheat: [], slow: []}

    class Watching(scripted_sampler([cheat, slow])):
        def glimpse(self, trial):
            told.setdefault(trial.source, []).append(trial.status)

        observe = glimpse

    options = Options(tmp_path, trials=3, device="cpu", own_sampler=Watching)
    asyncio.run(Driver(TASK, TASK.seed.replace("1024", "128"), options).run())
    assert (told[cheat], told[slow]) == (["ok", "wrong"], ["ok"])


def test_a_timed_run_only_ever_promotes_a_faster_candidate(tmp_path):
    driver.run(tmp_path, 40)
    leaders = [row for row in load_trace(tmp_path).to_pylist() if row["leader"]]
    assert len(leaders) > 5
    for shape in {row["shape"] for row in leaders}:
        times = [row["latency_us"] for row in leaders if row["shape"] == shape]
        assert times == sorted(set(times), reverse=True)
