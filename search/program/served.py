"""A tuned kernel as a server takes it: its run's `best.py`, and a table that says which launches it is for."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from harness.disk.files import write_atomically, writing
from harness.source.text import read_source
from harness.values.captured import INDEX, SERVED
from harness.values.probe import PICKER
from search.export.header import is_confirmed
from search.program.folder import Captured, kernels_in, run_folder
from search.record.folder import RunFolder
from search.record.summary import Summary

RUNTIME = ("reach", "calls", "server")
_TABLE = """

# The launches that this file is for. In "form", `...` stands for each of the first arguments of `run`.
_LAUNCH = {{
{}}}
"""


@dataclass(frozen=True)
class Served:
    entry: Captured
    summary: Summary
    source: str

    @property
    def module(self) -> str:
        """No kernel's may be that of a module that serves it."""
        return self.entry.name.replace("-", "__") + "_kernel" * (self.entry.name in RUNTIME)


def served_in(folder: Path) -> list[Served]:
    """The kernels whose runs have confirmed winners."""
    found = []
    for entry in (entry for entry in kernels_in(folder) if not entry.obstacle):
        run = RunFolder(run_folder(folder, entry))
        if (summary := run.last_summary()) and summary.verified and summary.domains and run.has_own_best():
            best = read_source(run.best)
            found += [Served(entry, summary, best + _table(entry, summary, best))] * is_confirmed(best)
    return found


def publish(folder: Path) -> None:
    """For `khone.apply`, which reads nothing else. The index is written last, so a reader sees whole files."""
    with writing(folder / SERVED):
        (folder / SERVED).mkdir(exist_ok=True)
    index = []
    for at in served_in(folder):
        write_atomically(folder / SERVED / f"{at.module}.py", at.source.encode())
        where = {"module": f"{at.module}.py", "kernel": at.entry.kernel, "file": os.path.basename(at.entry.file)}
        index.append(where | _conditions(at.entry, at.summary))
    write_atomically(folder / SERVED / INDEX, json.dumps(index, indent=1).encode())


def _conditions(entry: Captured, summary: Summary) -> dict[str, str]:
    card = summary.device if summary.timed else "cpu"
    return {"identity": entry.serving["identity"], "card": card, "triton": summary.versions["triton"]}


def _table(entry: Captured, summary: Summary, best: str) -> str:
    serving = entry.serving
    rows = {name: repr(value) for name, value in _conditions(entry, summary).items()}
    for name in ("form", "config"):
        rows[name] = "{\n" + "".join(f"        {key!r}: {text},\n" for key, text in serving[name].items()) + "    }"
    rows |= {name: repr(serving[name]) for name in ("static", "fixed", "grid", "shared")}
    rows["pick"] = re.findall(rf"(?m)^def ({PICKER}_*)\(", best)[-1]
    return _TABLE.format("".join(f"    {name!r}: {text},\n" for name, text in rows.items()))
