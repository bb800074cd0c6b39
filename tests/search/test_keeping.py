"""No verb loses a file of the user's, and a damaged run folder is met with a way out."""

import json
import os
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from harness import Status, UsageError, load_task
from search import load_trace
from search.export.exported import export
from search.offline.run import open_runs
from search.record.folder import RunFolder
from search.record.trace import Trace
from search.record.trial import Trial
from tests.gallery.case import edited
from tests.support import RELU, ROOT, SAVED, khone

TASK = load_task(RELU)
SEED = TASK.seed
MINE = "# Mine.\n"


def tuned(block):
    return "# relu, tuned by khone: timed on a card.\n\n" + SEED.replace("1024", str(block))


def append(path, text=MINE):
    path.write_bytes(whole := path.read_bytes() + text.encode())
    return whole


def run_relu(folder, *more):
    return khone("run", RELU, "--device", "cpu", "--trials", 1, "--out", folder, *more)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "mine.py").write_bytes(SAVED["CRLF"](SEED))
    assert run_relu(home / "run", "--kernel", home / "mine.py").returncode == 0
    return home


@pytest.fixture
def run(finished, tmp_path):
    """A run folder with a winner, and its seed beside it as `mine.py`."""
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    RunFolder(tmp_path / "run").write_best(tuned(2048))
    return tmp_path / "run"


@pytest.fixture
def earlier(tmp_path):
    """A run folder with a winner and no digests."""
    folder = shutil.copytree(ROOT / "tests/data/format-1-relu", tmp_path / "earlier")
    (folder / "best.py").write_text((folder / "best.py").read_text().replace("1024", "2048"))
    return folder


@pytest.mark.slow
def test_export_replaces_the_seed_and_its_own_exports_but_no_edit(run, tmp_path):
    mine, link = tmp_path / "mine.py", tmp_path / "link.py"
    mine.chmod(0o750)
    link.symlink_to(mine)
    for block in (2048, 4096):
        RunFolder(run).write_best(tuned(block))
        assert khone("export", run, "-o", link).returncode == 0
        assert (link.is_symlink(), mine.read_text(), mine.stat().st_mode & 0o777) == (True, tuned(block), 0o750)
    edit = append(mine)
    refused = khone("export", run, "-o", link)
    assert (refused.returncode, "--force" in refused.stderr, mine.read_bytes()) == (2, True, edit)
    assert (khone("export", run, "-o", link, "--force").returncode, mine.read_text()) == (0, tuned(4096))


def test_export_writes_to_an_empty_file_and_a_pipe(run, tmp_path):
    (tmp_path / "empty.py").touch()
    export(run).deliver(False, tmp_path / "empty.py")
    assert (tmp_path / "empty.py").read_text() == khone("export", run, "-o", "/dev/stdout").stdout == tuned(2048)


def test_a_patch_replaces_only_an_unedited_patch(run, tmp_path):
    diff = tmp_path / "tuned.diff"
    diff.write_bytes(export(run).deliver(True))
    RunFolder(run).write_best(tuned(4096))
    assert b"4096" in export(run).deliver(True, diff) == diff.read_bytes()
    append(diff)
    for path in (diff, tmp_path / "mine.py"):
        with pytest.raises(UsageError, match="--force"):
            export(run).deliver(True, path)


@pytest.mark.parametrize("as_patch", [False, True])
def test_an_earlier_releases_export_is_replaced_after_the_run_has_gone_on(earlier, tmp_path, as_patch):
    found, out = export(earlier), tmp_path / "out"
    old = found.patch() if as_patch else found.source.encode()
    assert found.is_stale
    RunFolder(earlier).write_best(tuned(4096))
    for edit in (old + MINE.encode(), old.replace(b"\n#", b"\n# Mine.\n#", 1).replace(b"\n+ ", b"\n+\t")):
        out.write_bytes(edit)
        with pytest.raises(UsageError, match="--force"):
            export(earlier).deliver(as_patch, out)
    out.write_bytes(old)
    export(earlier).deliver(as_patch, out)
    assert b"4096" in out.read_bytes()


def test_an_earlier_releases_export_of_a_former_leader_is_replaced(earlier, tmp_path):
    (tmp_path / "out.py").write_text(export(earlier).source.replace("2048", "1024"))
    assert export(earlier).deliver(False, tmp_path / "out.py") == (tmp_path / "out.py").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("verb", [("export", "-o"), ("report", "-o"), ("trace", "--steps"), ("trace", "--pairs")])
def test_no_verb_writes_over_a_file_of_the_users_or_of_the_run(run, tmp_path, verb):
    mine, seed = append(tmp_path / "mine.py"), (run / "seed.py").read_bytes()
    for given in ([tmp_path / "mine.py"], [run / "seed.py", "--force"], [run / "trace/new"]):
        done = khone(verb[0], run, verb[1], *given)
        assert (done.returncode, "choose another name" in done.stderr) == (2, True)
    assert ((tmp_path / "mine.py").read_bytes(), (run / "seed.py").read_bytes()) == (mine, seed)


@pytest.mark.slow
def test_a_report_and_training_data_replace_their_own_unless_edited(earlier, tmp_path):
    steps, page = tmp_path / "steps.jsonl", earlier / "report.html"
    for command, path in ((("trace", earlier, "--steps", steps), steps), (("report", earlier), page)):
        assert [khone(*command).returncode for _ in range(2)] == [0, 0]
        path.write_text(path.read_text().replace("<h1>", "<h1>My ").replace('{"run"', '{"mine": 1, "run"'))
        assert [khone(*command, *more).returncode for more in ([], ["--force"])] == [2, 0]
    page.write_text(page.read_text().rpartition("\n<!--")[0])
    assert khone("report", earlier).returncode == 0
    assert "one file" in khone("trace", earlier, "--steps", steps, "--pairs", steps).stderr


def test_spaces_writes_over_no_file_of_the_users(tmp_path):
    pytest.importorskip("tree_sitter_cpp")
    (mine := tmp_path / "reduce.yaml").write_text(MINE)
    for command in (("record", RELU, "--out", mine), ("extract", "--cccl-root", tmp_path, "--out", tmp_path)):
        done = khone("spaces", *command)
        assert (done.returncode, "--force" in done.stderr, mine.read_text()) == (2, True, MINE)


def test_resuming_keeps_what_was_edited_and_writes_what_was_damaged(run):
    best, profile = append(run / "best.py"), append(run / "profile.yaml")
    (run / "best.kept-1.py").write_text(MINE)
    (run / "summary.json").write_text('{"form')
    (run / "seed.py").write_text("import")
    assert not RunFolder(run).has_own_best()
    assert run_relu(run).returncode == 0
    assert [path.read_bytes() for path in sorted(run.glob("best.kept-*"))] == [MINE.encode(), best]
    assert ((run / "profile.yaml").read_bytes(), (run / "seed.py").read_text()) == (profile, SEED)
    assert (RunFolder(run).has_own_best(), RunFolder(run).last_summary().verified, export(run).notes) == (1, 1, ())


def test_a_best_py_with_no_digest_is_kept_once(earlier):
    old, folder = (earlier / "best.py").read_bytes(), RunFolder(earlier)
    assert not folder.has_own_best()
    for block in (64, 128):
        folder.write_best(tuned(block))
    assert [path.read_bytes() for path in earlier.glob("best.kept-*")] == [old]
    assert (folder.has_own_best(), ["best.kept-1.py" in note for note in folder.notes]) == (True, [True])
    (earlier / "best.py").write_text(tuned(64))
    assert not folder.has_own_best()


def test_a_best_py_that_links_to_the_users_file_is_not_written_through(run, tmp_path):
    (run / "best.py").unlink()
    (run / "best.py").symlink_to(tmp_path / "mine.py")
    RunFolder(run).write_best(tuned(64))
    assert ((tmp_path / "mine.py").read_bytes(), (run / "best.py").read_text()) == (SAVED["CRLF"](SEED), tuned(64))


def test_the_last_summary_is_typed_and_ignores_what_it_does_not_know(run):
    stored = json.loads((run / "summary.json").read_text()) | {"domains": ["any call"]}
    (run / "summary.json").write_text(json.dumps(stored))
    summary = RunFolder(run).last_summary()
    assert json.loads(json.dumps({"format": 1, **summary.to_dict()})) == stored
    assert (summary.domains, summary.shapes[0].best.shape) == (("any call",), (1 << 24,))
    for part in (stored, stored["shapes"][0], stored["shapes"][0]["best"]):
        part["new"] = 1
    (run / "summary.json").write_text(json.dumps(stored))
    assert RunFolder(run).last_summary() == summary
    for damaged in ([], {}, stored | {"shapes": [{}]}, stored | {"elapsed_s": None}):
        (run / "summary.json").write_text(json.dumps(damaged))
        assert RunFolder(run).last_summary() is None


@pytest.mark.parametrize("has_digests", [True, False])
def test_a_best_py_cut_anywhere_does_not_export(run, has_digests):
    if not has_digests:
        (run / "best.py").write_text(tuned(1024))
        (run / ".written").unlink()
    whole = (run / "best.py").read_bytes().rstrip()
    for data in (*(whole[:end] for end in range(0, len(whole), 1 if has_digests else 7)), b"\xff" + whole):
        (run / "best.py").write_bytes(data)
        with pytest.raises(UsageError, match=r"best\.py .*the same `khone run` command"):
            export(run)
    (run / "best.py").write_text("")
    assert khone("export", run).returncode == 2


def test_an_edited_best_py_exports_and_it_is_said(run):
    edit = append(run / "best.py")
    done = khone("export", run)
    assert (done.returncode, done.stdout.encode(), "was edited" in done.stderr) == (0, edit, True)


@pytest.mark.parametrize("verb", ["export", "trace", "report"])
def test_a_cut_summary_is_named_and_the_verb_goes_on(run, verb):
    os.truncate(run / "summary.json", 100)
    done = khone(verb, run)
    assert (done.returncode, "summary.json is damaged" in done.stderr, "`khone run`" in done.stderr) == (0, True, True)


def test_a_damaged_manifest_or_seed_is_named(run):
    os.truncate(run / "seed.saved", 100)
    with pytest.raises(UsageError, match=r"seed\.saved is .*damaged"):
        export(run).patch()
    manifest = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(manifest | {"card": {}}))
    done = khone("report", run)
    assert (done.returncode, "run.json is damaged" in done.stderr) == (0, True)


@pytest.mark.slow
def test_after_a_seed_fails_the_same_command_with_the_fixed_file_runs(tmp_path):
    folder, kernel, wrong = tmp_path / "runs/relu", tmp_path / "mine.py", edited(SEED, "x, 0.0", "x, 0.5")
    kernel.write_text(wrong)
    assert run_relu(folder, "--kernel", kernel).returncode == 1
    kernel.write_text(SEED)
    assert run_relu(folder, "--kernel", kernel, "--profile", folder / "profile.yaml").returncode == 0
    for place, source in ((folder, SEED), (folder / "failed-1", wrong)):
        assert [(place / "seed.py").read_text()] == load_trace(place)["source"].to_pylist() == [source]
    assert [at.folder.resolve() for at in open_runs([folder.parent])] == [folder]
    assert "another task" in run_relu(folder, "--tolerance", 0.01).stderr


@pytest.mark.slow
def test_a_resumed_run_may_waive_more_but_not_less(finished, tmp_path):
    folder = shutil.copytree(finished / "run", tmp_path / "run")
    assert run_relu(folder, "--waive", "masked", "--waive", "tiny").returncode == 0
    assert (len(load_trace(folder)), (folder / "failed-1").exists()) == (1, False)
    assert "another task" in run_relu(folder, "--waive", "masked").stderr


def attempt(path, task=TASK, seed=SEED, shapes=((1,), (2,)), passes=()):
    """What the driver does with a folder, for a seed that passes or fails on each shape in turn."""
    with RunFolder(path) as folder:
        folder.require_same_inputs(task, seed)
        folder.begin(SimpleNamespace(device="a card", triton_version="3", timed_shapes=shapes), seed)
        trace = Trace(folder.trace, {})
        for number, (shape, ok) in enumerate(zip(shapes, passes, strict=False)):
            trace.append(Trial(number, (), 0, "seed", shape, seed, "", Status.OK if ok else Status.WRONG, leader=ok))
        trace.flush()
    return folder


CHANGES = [{"seed": SEED + MINE}, {"task": replace(TASK, entry="other")}, {"shapes": ((1,),)}]


@pytest.mark.parametrize("change", CHANGES, ids=["seed", "task", "shapes"])
@pytest.mark.parametrize("passes", [(), (False,), (True, False)], ids=str)
def test_an_attempt_that_never_searched_makes_way(tmp_path, change, passes):
    first = attempt(tmp_path, passes=passes)
    first.replies.write_text("paid for")
    second = attempt(tmp_path, **change)
    assert (len(load_trace(tmp_path)), len(load_trace(tmp_path / "failed-1"))) == (0, len(passes))
    assert ((tmp_path / "failed-1/replies.jsonl").read_text(), second.replies.exists()) == ("paid for", False)
    assert (second.run_id != first.run_id, ["failed-1" in note for note in second.notes]) == (True, [True])
    assert attempt(tmp_path, **change).notes == []


@pytest.mark.parametrize("change", CHANGES, ids=["seed", "task", "shapes"])
@pytest.mark.parametrize("is_damaged", [False, True])
def test_results_never_make_way(tmp_path, change, is_damaged):
    attempt(tmp_path, passes=(True, True))
    if is_damaged:
        os.truncate(tmp_path / "trace/part-000000.parquet", 100)
    with pytest.raises(UsageError, match="holds a run with another"):
        attempt(tmp_path, **change)


def test_a_seed_that_was_fixed_in_the_run_folder_stays_there(tmp_path):
    attempt(tmp_path, passes=(False,))
    fixed = append(tmp_path / "seed.py")
    with RunFolder(tmp_path) as folder:
        folder.require_same_inputs(TASK, fixed.decode())
    assert ((tmp_path / "seed.py").read_bytes(), folder.trace.exists()) == (fixed, False)
