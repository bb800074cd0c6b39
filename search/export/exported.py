"""What `khone export` hands back from a run folder."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from harness import UsageError
from harness.source import read_source
from search.export.best import with_header
from search.export.header import gain_lines, split_header
from search.export.patch import patch
from search.record.folder import RunFolder
from search.record.summary import standing_from


@dataclass(frozen=True)
class Export:
    header: tuple[str, ...]
    body: str
    folder: RunFolder

    @property
    def source(self) -> str:
        return with_header(self.body, self.header)

    def patch(self) -> bytes:
        """The seed is named by its path from here if it lies below, and else by its name."""
        origin, saved = self.folder.origin()
        below = origin.is_relative_to(Path.cwd().resolve())
        return patch(saved, self.body, os.path.relpath(origin) if below else origin.name)


def export(path: Path) -> Export:
    folder = RunFolder(path)
    folder.require_run()
    summary = json.loads(read_source(folder.summary)) if folder.summary.exists() else {}
    if summary.get("stopped") == "failed" or not folder.best.exists():
        raise UsageError(f"{path} has no winner: {summary.get('reason') or 'its seed has not passed the gate'}")
    header, body = split_header(folder.best.read_text(encoding="utf-8"))
    if summary and "improved" not in summary:
        # The first release wrote no gains in the header.
        standings = list(map(standing_from, summary["shapes"]))
        header += gain_lines([(s.shape, s.seed, s.best, s.trial) for s in standings], summary["verified"])
    return Export(tuple(header), body, folder)
