import ast
import asyncio
import gc
import json
import subprocess
import threading
import tracemalloc
from random import Random

import pytest

import khone as library
from harness import Status, UsageError, Verdict, load_task
from search.grading import bench
from tests.gallery import GROUPS
from tests.gallery.case import edited
from tests.support import RELU, ROOT, khone, start, wait_for

SEED = load_task(RELU).seed
WRONG = edited(SEED, "tl.maximum(x, 0.0)", "x + 1")
PROBLEM, SOLUTION = ((ROOT / "examples" / name).read_text() for name in ("problem.py", "solution.py"))


@pytest.fixture(scope="module")
def grader():
    with library.Grader(device="cpu") as grader:
        yield grader


def line(name, source, **more):
    return json.dumps({"id": name, "task": str(RELU), "source": source} | more) + "\n"


def test_verdicts_come_in_order_and_equal_kernels_are_judged_once(grader):
    before, renamed = grader.judged, "# The same.\n" + SEED.replace("x_ptr", "source")
    rollouts = [(RELU, SEED), (RELU, WRONG), {"task": RELU, "source": renamed}, (RELU, "def run(:"), (RELU, WRONG)]
    assert [at.status for at in grader.map(rollouts)] == ["ok", "wrong", "ok", "compile_error", "wrong"]
    assert grader.judged - before == 2


def test_an_equal_kernel_is_told_its_own_line(grader):
    broken = edited(SEED, "tl.maximum(x, 0.0)", "tl.nothing(x)")
    first, second = (int(grader.grade(RELU, "\n" * blank + broken).reason.split()[1].strip(":,")) for blank in (0, 5))
    assert second == first + 5


def test_any_event_loop_can_await_it(grader):
    async def both():
        return await asyncio.gather(grader.agrade(RELU, WRONG, tolerance=0.01), grader.agrade(RELU, SEED))

    assert [at.reward for at in asyncio.run(both())] == [0, None]


def test_bad_arguments_raise(grader):
    for arguments in ({}, {"task": RELU, "problem": PROBLEM}, {"task": "nothing"}, {"problem": "x = 1"}):
        with pytest.raises(UsageError):
            grader.grade(source=SEED, **arguments)


@pytest.mark.slow
def test_a_batch_answers_every_line_and_keeps_a_trace(tmp_path):
    lines = ["\ufeff" + line("a", SEED), "\n", "{oops\n", line(2, WRONG), line("c", 3), line("d", SEED, task="nothing")]
    lines += [line("e", SOLUTION, task=None, problem=PROBLEM), line("f", "def run(:").rstrip()]
    (tmp_path / "in.jsonl").write_bytes("".join(lines).replace("}\n", "}\r\n").encode())
    done = khone("check", "--batch", tmp_path / "in.jsonl", "--trace", tmp_path / "traces", "--device", "cpu")
    rows = sorted(map(json.loads, done.stdout.splitlines()), key=lambda row: row["line"])
    assert [(at["id"], at["line"], at["status"]) for at in rows] == [
        ("a", 1, "ok"),
        (None, 3, "bad_line"),
        (2, 4, "wrong"),
        ("c", 5, "bad_line"),
        ("d", 6, "bad_line"),
        ("e", 7, "ok"),
        ("f", 8, "compile_error"),
    ]
    assert (done.returncode, "7 verdicts" in done.stderr) == (0, True)
    (folder,) = (tmp_path / "traces").glob("relu-*")
    traced = {at["rollout"]: (at["status"], at["l1"], at["source"]) for at in library.load_trace(folder).to_pylist()}
    assert traced["a"] == ("ok", "activation", SEED) and traced.keys() == {"a", "2", "f"}
    assert khone("trace", tmp_path / "traces", "--by", "status").returncode == 0


@pytest.mark.slow
def test_a_batch_streams_from_a_pipe_and_resumes_after_a_kill(tmp_path):
    out, lines = tmp_path / "out.jsonl", [line(n, edited(SEED, "x, 0.0)", f"x, {n}.0)")) for n in range(4)]
    arguments = "check", "--batch", "-", "--out", out, "--trace", tmp_path / "traces", "--device", "cpu"
    process = start(*arguments, stdin=subprocess.PIPE)
    print(*lines[:2], sep="", end="", file=process.stdin, flush=True)
    wait_for(lambda: out.exists() and out.read_text().count("\n") == 2)
    process.kill()
    process.communicate()
    whole = out.read_text()
    out.write_text(whole[:-30])
    stderr = start(*arguments, stdin=subprocess.PIPE).communicate("".join(lines))[1]
    assert "3 verdicts" in stderr and "1 from before" in stderr
    assert sorted(json.loads(at)["id"] for at in out.read_text().splitlines()) == [0, 1, 2, 3]
    assert len(library.load_trace(next((tmp_path / "traces").glob("relu-*")))) == 4


@pytest.mark.parametrize("text", ["my notes", line("a", SEED), line("a", SEED).rstrip()])
def test_a_file_of_other_things_is_not_written_to(tmp_path, text):
    (out := tmp_path / "mine").write_text(text)
    done = khone("check", "--batch", "/dev/null", "--out", out)
    assert (done.returncode, "no verdict of khone's" in done.stderr, out.read_text()) == (2, True, text)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_gallery_shuffled_into_one_batch_gets_its_own_verdicts(device):
    """A hang is left out, since it needs a short limit that the honest cases must not have."""
    cases = [
        at for group in GROUPS.values() for at in group if at.timeout == 120 and (device == "cuda" or not at.gpu_only)
    ]
    Random(0).shuffle(cases)
    with library.Grader(device=device) as grader:
        verdicts = list(grader.map((case.task, case.source) for case in cases))
    assert {at.name: got.reason for at, got in zip(cases, verdicts, strict=True) if got.status is not at.status} == {}


@pytest.mark.slow
def test_the_drivers_memory_stays_flat(grader, monkeypatch):
    """The workers are replaced every so many calls, so only this process could grow. They are left out here."""

    async def admit(harness, source, explains):
        return Verdict(Status.WRONG, source * 20)

    def held_after(numbers):
        rollouts = ((task, f"def run(x):\n    return x + {number}\n") for number in numbers)
        assert sum(1 for _ in grader.map(rollouts)) == len(numbers)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    monkeypatch.setattr(bench, "admit", admit)
    task = load_task(RELU)
    tracemalloc.start()
    try:
        half, whole = held_after(range(5000)), held_after(range(5000, 10_000))
    finally:
        tracemalloc.stop()
    assert whole < 1.05 * half


@pytest.mark.gpu
def test_a_timed_verdict_has_figures_that_compare_across_tasks():
    with library.Grader() as grader:
        verdict = grader.grade("rmsnorm", load_task("rmsnorm").seed)
    assert 0 < verdict.roofline <= 1 and verdict.speedup > 0


def test_only_the_graders_own_thread_parses_and_a_callback_may_submit(grader, monkeypatch):
    threads, parse, later, is_submitted = set(), ast.parse, [], threading.Event()
    monkeypatch.setattr(
        ast, "parse", lambda *args, **kwargs: threads.add(threading.get_ident()) or parse(*args, **kwargs)
    )
    first = grader.submit(RELU, edited(SEED, "tl.maximum(x, 0.0)", "x + 77"))
    first.add_done_callback(lambda _: (later.append(grader.submit(RELU, "def run(:")), is_submitted.set()))
    assert is_submitted.wait(60) and later[0].result().status is Status.COMPILE_ERROR
    assert len(threads) == 1 and threading.get_ident() not in threads
