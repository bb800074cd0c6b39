"""Analysis of a trace whose answers are known, because the test wrote it."""

import json
import os
import re
import shutil
from html.parser import HTMLParser

import pyarrow.parquet as pq
import pytest

from harness import Status, UsageError
from search import load_trace
from search.offline import plots
from search.offline.report import report
from search.offline.run import Run
from search.record import compact
from search.record.trace import Trace
from search.record.trial import Trial
from tests.support import RELU, ROOT, khone

HOSTILE = "</pre><script>alert(1)</script> $\\frac$ [/red] \x1b[2J"
# parent, move, µs or status, leader, tile
HISTORY = [
    (None, "seed", 100, True, 64),
    (0, "tile", 50, True, 128),
    (0, "tile", 200, False, 32),
    (1, "hint", 50.5, False, 128),
    (1, "rows", 40, True, 128),
    (4, "rows", Status.WRONG, False, 128),
    (4, "rows", Status.WRONG, False, 128),
    (4, "hint", Status.DUPLICATE, False, 128),
    (0, "hint", 101, False, 64),
]


def write_run(folder, scale=1, rows_per_part=None, timed=True):
    folder.mkdir(parents=True)
    trace = Trace(folder / "trace", {})
    for number, (parent, move, outcome, leader, tile) in enumerate(HISTORY):
        is_ok, is_twin = not isinstance(outcome, Status), outcome is Status.DUPLICATE
        timing = {"latency_us": outcome * scale, "throughput": 1e3 / outcome, "spread": 0.001} if is_ok else {}
        timing = timing if timed else {"estimate": timing.get("latency_us")}
        trial = Trial(
            *(number, () if parent is None else (parent,), number, move, (8,), f"# {HOSTILE}\nx = {number}\n", ""),
            status=Status.OK if is_ok else outcome,
            reason="" if is_ok else f"{number} of 9 elements are off {HOSTILE}",
            knobs={"TILE": tile, HOSTILE: number % 2},
            flags=("tma",) if move == "rows" else (),
            **{"duplicate_of": 1, "duplicate_by": "binary"} if is_twin else {"judge_s": 2.0},
            **{"leader": leader, "task": HOSTILE, "metric": "GB/s", "device": "card", "elapsed_s": 1.0 + number},
            **timing,
        )
        trace.append(trial)
        trace.flush()
        if rows_per_part and (number + 1) % rows_per_part == 0:
            trace = Trace(folder / "trace", {})
    return folder


@pytest.fixture
def run(tmp_path):
    return write_run(tmp_path / "runs/a", rows_per_part=2)


def document(*arguments):
    done = khone("trace", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_summary(run):
    found = document(run)
    assert [(row["trial"], row["gain"], row["changed"][:14]) for row in found["lineage"]][:2] == [
        (0, None, ""),
        (1, 2, "TILE 64 -> 128"),
    ]
    assert (found["winners"][0]["winner"], found["winners"][0]["gain"]) == (4, 2.5)
    moves = {row["move"]: row for row in found["moves"]}
    assert (moves["rows"]["success_rate"], moves["tile"]["mean_gain"]) == (pytest.approx(1 / 3), pytest.approx(1))
    assert [(row["knob"], row["importance"] > 0.9) for row in found["knobs"]] == [("TILE", True), (HOSTILE, False)]
    assert [(row["status"], row["trials"]) for row in found["failures"]] == [("wrong", 2)]
    assert [(row["trials"], row["worker_seconds_saved"]) for row in found["duplicates"]] == [(0, 0), (1, 2)]
    assert {row["stage"]: row["seconds"] for row in found["time"]}["judge"] == 16


def test_many_runs_are_grouped_and_two_compared(run):
    other = write_run(run.parent / "b", scale=0.5)
    assert [(row["flag"], row["trials"]) for row in document(run.parent, "--by", "flag")["groups"]] == [("tma", 6)]
    (row,) = document(run, other, "--compare")["compared"]
    assert (row["second_speedup"], row["first_near_at_s"], row["second_near_at_s"]) == (2, 5, 2)


def test_a_trials_source_and_diff(run):
    assert khone("trace", run, "--trial", 4).stdout.endswith("x = 4\n")
    assert khone("trace", run, "--trial", 4, "--diff").stdout.endswith("-x = 1\n+x = 4\n")
    missing = khone("trace", run, "--trial", 99)
    assert (missing.returncode, "no trial 99" in missing.stderr) == (2, True)


def test_training_data(run, tmp_path):
    assert document(run, "--steps", tmp_path / "s", "--pairs", tmp_path / "p") == {"steps": 8, "pairs": 3}
    steps, pairs = ([json.loads(line) for line in (tmp_path / name).read_text().splitlines()] for name in "sp")
    assert [step["reward"] for step in steps if step["parent_trial"] == 4] == [0, 0, 20]
    assert (steps[0]["parent"][-6:], steps[0]["move"], steps[0]["child"][-6:]) == ("x = 0\n", "tile", "x = 1\n")
    assert [(pair["faster_trial"], pair["slower_trial"]) for pair in pairs] == [(1, 0), (0, 2), (4, 1)]


def test_users_text_stays_text_and_no_torch_is_imported(run):
    traced = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    printed, written = khone("trace", run, env=traced), khone("report", run, env=traced)
    assert ("[/red]" in printed.stdout, "\x1b" in printed.stdout) == (True, False)
    assert not re.search(r"\| +torch$", printed.stderr + written.stderr, re.M)
    tags, page = [], (run / "report.html").read_text()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(page)
    assert (tags.count("svg"), "script" in tags, "http:" in page, "alert(1)" in page) == (2, False, False, True)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_estimates_are_never_headed_as_measurements(run):
    guessed = write_run(run.parent / "b", timed=False)
    alone, mixed = report([Run(guessed)]), report([Run(run), Run(guessed)])
    headings = re.findall(r"<th>([^<]*(?:µs|gain|faster|throughput)[^<]*)</th>", alone)
    assert {heading.endswith(" (estimated)") for heading in headings} == {True}
    assert ">µs<" not in alone
    for part in ("<td>2.500×</td>", "<td>2.500× (estimated)</td>", "<th>mean gain (partly estimated)</th>"):
        assert part in mixed
    assert "estimate" not in report([Run(run)])
    assert not re.search(r"(µs|gain)(?! \(estimated\)) {2}", khone("trace", guessed).stdout)
    assert re.search(r"first µs +second µs \(estimated\)", khone("trace", run, guessed, "--compare").stdout)


@pytest.mark.parametrize("timed", [True, False])
def test_no_legend_lies_over_a_plot(tmp_path, monkeypatch, timed):
    run, figures = Run(write_run(tmp_path / "a", timed=timed)), []
    run.manifest = {"card": {"bytes_per_s": 1e9, "flops_per_s": 1e10}, "work": {"8": 1e3}, "operations_per_work": 1}
    monkeypatch.setattr(plots, "_svg", lambda figure: figure.draw_without_rendering() or figures.append(figure))
    next(plots.shape_plots(run, "8"))
    plots.roofline(run)
    assert len(figures) == 2
    for figure in figures:
        (legend,) = figure.legends
        assert not any(at.get_legend() or legend.get_window_extent().overlaps(at.get_tightbbox()) for at in figure.axes)


def test_a_damaged_part_is_named_and_the_rest_analysed(run):
    (run / "trace/part-000001.parquet").write_bytes(b"PAR1")
    found = document(run)
    assert (found["trials"], found["winners"][0]["gain"], "part-000001" in found["damaged"][0]) == (7, 2.5, True)
    assert khone("report", run).returncode == 0
    with pytest.raises(UsageError, match="part-000001"):
        load_trace(run)
    with pytest.warns(match="part-000001"):
        assert len(load_trace(run, ["trial"], strict=False)) == 7


@pytest.mark.parametrize("can_swap", [True, False])
def test_compaction_keeps_every_row_once_at_every_step(run, tmp_path, monkeypatch, can_swap):
    """Each copy is what a kill just after that step would leave."""
    before, copies = load_trace(run).to_pylist(), []

    def copying(step):
        def wrapped(*arguments, **options):
            result = step(*arguments, **options)
            copies.append(shutil.copytree(run, tmp_path / str(len(copies))))
            return result

        return wrapped

    with monkeypatch.context() as patch:
        patch.setattr(compact, "_exchange", copying(compact._exchange) if can_swap else lambda *_: False)
        for name in ("rename", "fsync", "unlink"):
            patch.setattr(os, name, copying(getattr(os, name)))
        Trace(run / "trace", {}).compact()
    assert (len(list((run / "trace").iterdir())), len(copies) > 5) == (1, True)
    for folder in (run, *copies):
        assert load_trace(folder).to_pylist() == before
        assert len(list(Trace(folder / "trace", {}).earlier())) == len(pq.read_table(folder / "trace")) == len(before)
        assert [path.name for path in folder.iterdir()] == ["trace"]


def test_a_real_run_is_labelled_and_reported_and_the_docs_examples_work(tmp_path, monkeypatch):
    folder = tmp_path / "runs/rmsnorm"
    assert khone("run", RELU, "--device", "cpu", "--trials", 8, "--out", folder).returncode == 0
    for row in load_trace(folder).to_pylist():
        assert (row["ops"], row["label_source"], sum(row["l2_multihot"])) == (["activation_relu"], "aten", 1)
        has_row_mask = "row_mask" in row["source"] and "row_count % ROWS == 0" not in row["source"]
        masks_fold_away = "n % BLOCK == 0" in row["source"] and not has_row_mask
        assert (row["l1_multihot"].index(1), "masked" in row["flags"]) == (2, not masks_fold_away)
    khone("report", folder)
    assert "operations for each byte" in (folder / "report.html").read_text()
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/traces.md").read_text()
    assert not [name for name in load_trace(folder).column_names if f"`{name}`" not in page]
    examples = re.findall(r"```python\n(.*?)```", page, re.S)
    assert len(examples) == 2
    for example in examples:
        exec(example, names := {})
        assert len(names["result"]) > 0
