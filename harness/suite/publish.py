"""A suite as a dataset: a readable tree with a card, and its upload to the Hugging Face Hub."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness.errors import UsageError
from harness.files import writing
from harness.suite.catalog import catalog, listing
from harness.suite.roofline import Peak
from harness.suite.suite import FILES, Suite

_MANIFEST = ".staged.json"
_CARD = """\
---
pretty_name: GPU kernel tasks
tags: [triton, gpu, kernels]
{licence}configs:
- config_name: tasks
  data_files: tasks.jsonl
{traces}---

# GPU kernel tasks

{count} tasks for [Triton](https://triton-lang.org) kernels, in khone's format. `tasks.jsonl` has a row for each.

| path | holds |
| --- | --- |
| `tasks/NAME/task.py` | the shapes, the inputs, the reference and the count of work |
| `tasks/NAME/task.toml` | the metric, the dtype and the tier |
| `tasks/NAME/kernel.py` | the seed, or an empty stub |
{more}
`khone check tasks/NAME --kernel mine.py` judges a kernel.

{listing}"""
_WINNERS = "| `winners/NAME/` | `best.py`, the fastest right kernel that a search found, and its figures |\n"
_TRACES = "| `traces/NAME/` | every trial of that search, as Parquet |\n"


def stage(suite: Suite, peak: Peak, out: Path, runs: Path | None, traces: bool, licence: str = "") -> list[str]:
    """Returns the tree's files. Only a task's own files go in, so a stray key or note stays behind."""
    files: dict[str, Path | str] = {}
    for entry in suite.entries:
        name = entry.folder.name
        files |= {f"tasks/{name}/{file}": entry.folder / file for file in FILES if (entry.folder / file).is_file()}
        files |= dict(_results(runs / entry.task.name, name, traces)) if runs else {}
    kinds = {path.partition("/")[0] for path in files}
    if runs and "winners" not in kinds:
        raise UsageError(f"{runs} holds no finished run of these tasks; it should hold a run folder named for each")
    rows = [entry.row(peak) for entry in suite.entries]
    files["CATALOG.json"] = catalog(suite, peak)["CATALOG.json"]
    files["tasks.jsonl"] = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    files["README.md"] = _CARD.format(
        licence=f"license: {json.dumps(licence)}\n" if licence else "",
        traces="- config_name: traces\n  data_files: traces/*/*.parquet\n" * ("traces" in kinds),
        count=len(rows),
        more=_WINNERS * ("winners" in kinds) + _TRACES * ("traces" in kinds),
        listing=listing(rows, peak, under="tasks/"),
    )
    with writing(out):
        _clear(out)
        (out / _MANIFEST).write_text(json.dumps(sorted(files)))
        for name, content in files.items():
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(content, out / name) if isinstance(content, Path) else (out / name).write_bytes(
                content.encode()
            )
    return sorted(files)


def upload(out: Path, files: list[str], repo: str, public: bool) -> str:
    """One commit to a dataset repository, which is made if need be. Returns the commit's address."""
    try:
        from huggingface_hub import CommitOperationAdd, HfApi
    except ImportError as error:
        raise UsageError(f"uploading needs `pip install 'khone[publish]'`; the tree is staged in {out}") from error
    api = HfApi()
    try:
        api.create_repo(repo, repo_type="dataset", private=not public, exist_ok=True)
        added = [CommitOperationAdd(name, out / name) for name in files]
        return str(api.create_commit(repo, added, commit_message="Publish the task suite", repo_type="dataset"))
    except Exception as error:  # Its HTTP library, and so its errors, change from release to release.
        raise UsageError(f"the upload to {repo} failed: {error}. The tree is staged in {out}") from error


def _results(run: Path, name: str, traces: bool) -> Iterator[tuple[str, Path | str]]:
    try:
        summary = json.loads((run / "summary.json").read_bytes())
    except (OSError, ValueError):
        return
    if summary.get("verified"):
        yield f"winners/{name}/best.py", run / "best.py"
        # The folder is a path on the publisher's machine.
        yield f"winners/{name}/summary.json", json.dumps(summary | {"folder": ""}, indent=2) + "\n"
        yield from ((f"traces/{name}/{part.name}", part) for part in sorted(run.glob("trace/*.parquet")) if traces)


def _clear(out: Path) -> None:
    """Only what an earlier staging wrote is removed."""
    out.mkdir(parents=True, exist_ok=True)
    known = {_MANIFEST, *json.loads((out / _MANIFEST).read_bytes())} if (out / _MANIFEST).exists() else set()
    found = [path for path in out.rglob("*") if not path.is_dir()]
    if strangers := [path for path in found if path.relative_to(out).as_posix() not in known]:
        raise UsageError(f"{strangers[0]} was not staged by khone; choose an empty --out")
    for path in out.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
