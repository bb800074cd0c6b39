"""Running the real command, and reading what it leaves."""

import os
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend

from harness import load_task
from search.evolve import Proposal
from tests.gallery.case import TASKS

ROOT = Path(__file__).parent.parent
RELU = TASKS / "relu"
SEED = load_task("rmsnorm").seed
SAVED = {
    "clean": str.encode,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "mixed endings": lambda text: text.replace("\n", "\r\n", 9).encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "non-ASCII": lambda text: text.replace(":\n", ":  # 行 ≤ µ\n").encode(),
    "coding line": lambda text: f"# -*- coding: latin-1 -*-\n# café\n{text}".encode("latin-1"),
    "reply": lambda text: f"Here it is:\n\n```python\n{text}```\n\nRun:\n```sh\npython k.py\n```\n".encode(),
    "reply in a list": lambda text: f"1. Save\r\n   ```py\n{textwrap.indent(text, '   ')}   ```\n".encode(),
    "old and new": lambda text: f"Old:\n```\n{text.replace('1024', '8')}```\nNew:\n```python\n{text}```".encode(),
    "in two blocks": lambda text: f"```python\n{text}```".replace("def run", "```\nThen:\n```\ndef run").encode(),
}
"""How people save a file: each gives the bytes for a text."""


def start(*arguments, drafts=False, **options):
    """Inductor takes seconds over a draft, so a run gets none unless its test is about them."""
    arguments = ("run", "--no-draft", *arguments[1:]) if arguments[:1] == ("run",) and not drafts else arguments
    options = {"cwd": ROOT, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([sys.executable, "-m", "search", *map(str, arguments)], **options)


def khone(*arguments, **options):
    process = start(*arguments, **options)
    stdout, stderr = process.communicate(timeout=600)
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def scripted_sampler(sources):
    """Proposes these, in order, as children of the seed."""

    class Script:
        def __init__(self, random, moves):
            self.left = list(sources)

        def observe(self, trial):
            pass

        def propose(self, shape):
            return Proposal(self.left.pop(0), shape, "script", (0,), 1) if self.left else None

    return Script


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def descendants(pid):
    parents = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        if fields := _stat(int(entry)):
            parents.setdefault(int(fields[1]), []).append(int(entry))
    found = list(parents.get(pid, []))
    for child in found:
        found += parents.get(child, [])
    return found


def is_running(pid):
    return bool(fields := _stat(pid)) and fields[0] != "Z"


def _stat(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None


def study_trials(folder):
    """Every study's trials, read by Optuna's own backend, in the order of the trace."""
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(folder / "study.journal")))
    studies = [optuna.load_study(study_name=name, storage=storage) for name in optuna.get_all_study_names(storage)]
    return sorted((trial for study in studies for trial in study.trials), key=lambda trial: trial.user_attrs["trial"])
