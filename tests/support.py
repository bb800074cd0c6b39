"""Running the real command, and reading what it leaves."""

import os
import subprocess
import sys
import time
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend

from harness import load_task
from tests.gallery.exhibit import TASKS

ROOT = Path(__file__).parent.parent
RELU = TASKS / "relu"
SEED = load_task("rmsnorm").seed


def start(*arguments, **options):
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
