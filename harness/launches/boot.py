"""The start of each Python process under `khone capture` or `khone apply`."""

import os
from pathlib import Path

from harness.launches.applying import apply
from harness.launches.importing import when_imported
from harness.values.captured import APPLY_VARIABLE, CAPTURE_VARIABLE, DISK_VARIABLE


def start() -> None:
    if folder := os.environ.get(APPLY_VARIABLE):
        apply(folder)
    if os.environ.get(CAPTURE_VARIABLE):
        when_imported("triton", _record)


def _record() -> None:
    from harness.hooks.repairs import repair_if_interpreting
    from harness.launches.recorder import Recorder

    repair_if_interpreting()
    Recorder(Path(os.environ[CAPTURE_VARIABLE]), int(os.environ[DISK_VARIABLE]))
