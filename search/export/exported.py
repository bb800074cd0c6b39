"""What `khone export` hands back from a run folder."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness import DiskFull, UsageError
from harness.client.solutions import as_json
from harness.disk.files import contents, write_atomically
from harness.disk.written import Written
from search.export import earlier
from search.export.best import with_header
from search.export.damage import whole_best
from search.export.header import gain_lines, split_header
from search.export.notebook import into_notebook
from search.export.patch import patch
from search.record.folder import RunFolder
from search.record.layout import BEST, SAVED, SEED, WRITE_AGAIN
from search.record.outputs import require_replaceable

# The names under which the run folder's log holds the digests of what was handed out.
_EXPORT, _PATCH = "export", "export --patch"


@dataclass(frozen=True)
class Export:
    source: str
    folder: RunFolder
    notes: tuple[str, ...] = ()

    @property
    def is_stale(self) -> bool:
        """Whether it is from a release whose winners had no domains."""
        return not Written(self.folder.path).knows(BEST)

    @property
    def header(self) -> tuple[str, ...]:
        return tuple(split_header(self.source)[0])

    @property
    def body(self) -> str:
        return split_header(self.source)[1]

    def patch(self) -> bytes:
        """The seed is named by its path from here if it lies below, and else by its name."""
        origin, saved = self.folder.origin()
        below = origin.is_relative_to(Path.cwd().resolve())
        return patch(saved, self.body, os.path.relpath(origin) if below else origin.name)

    def notebook(self) -> bytes:
        """The seed's notebook with the winners in its cells."""
        return into_notebook(self.folder.origin()[1].decode(errors="replace"), self.source).encode()

    def solution(self) -> bytes:
        if not (about := self.folder.solution()):
            raise UsageError(f"{self.folder.path} is no run of a definition.json, so it has no solution in JSON")
        return as_json(about, self.source).encode()

    def deliver(self, as_patch: bool, out: Path | None = None, force: bool = False, as_solution: bool = False) -> bytes:
        """The source or the patch, written to `out` if that loses nothing, and known from now on as this run's."""
        is_notebook = out and ".ipynb" in (out.suffix.lower(), Path(os.path.realpath(out)).suffix.lower())
        data = self.patch() if as_patch else self.notebook() if is_notebook else self.source.encode()
        if as_solution or (out and out.suffix.lower() == ".json" and not as_patch and self.folder.solution()):
            data = self.solution()
        if out and as_patch:
            why = "is no unedited patch from this run"
            require_replaceable(out, lambda path: self._is_patch(path.read_bytes(), data), why, force)
        elif out:
            why = "is neither this run's seed as it was saved nor an unedited export of the run"
            require_replaceable(out, lambda path: self._is_seed_or_export(path.read_bytes(), data), why, force)
        # A run folder that cannot be written to still exports.
        with suppress(UsageError, DiskFull):
            Written(self.folder.path).record(_PATCH if as_patch else _EXPORT, data)
        if out:
            write_atomically(out, data, keep_hard_links=True)
        return data

    def _is_seed_or_export(self, old: bytes, new: bytes) -> bool:
        run, written = self.folder.path, Written(self.folder.path)
        if old in (new, contents(run / SAVED), contents(run / SEED)):
            return True
        return written.ever_was(_EXPORT, old) or written.ever_was(BEST, old) or earlier.is_export(run, old)

    def _is_patch(self, old: bytes, new: bytes) -> bool:
        run = self.folder.path
        return old == new or Written(run).ever_was(_PATCH, old) or earlier.is_patch(run, self.folder.origin()[1], old)


def export(path: Path) -> Export:
    folder = RunFolder(path)
    folder.require_run()
    summary, notes = folder.last_summary(), []
    if summary and summary.stopped == "failed":
        raise UsageError(f"{path} has no winner: {summary.reason}")
    if not (folder.best.exists() or folder.summary.exists()):
        raise UsageError(f"{path} has no winner: its seed has not passed the gate")
    source = whole_best(folder)
    if not summary and folder.summary.exists():
        notes.append(f"{folder.summary} is damaged; {WRITE_AGAIN}.")
    if not Written(path).knows(BEST):
        header, body = split_header(source)
        if summary and len(header) == earlier.FIRST_HEADER_LINES:
            header += gain_lines([(s.shape, s.seed, s.best, s.trial) for s in summary.shapes], summary.verified)
            source = with_header(body, header)
    elif not folder.has_own_best():
        notes.append(f"{folder.best} was edited after khone wrote it, and the edit has not been checked or timed.")
    return Export(source, folder, tuple(notes))
