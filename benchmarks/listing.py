"""python -m benchmarks.listing: `khone tasks list` on a suite of 500 tasks, from starting the command."""

import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.task import BUILT_IN, built_in_tasks

_TASKS = 500


def main(root: Path) -> None:
    for number, name in zip(range(_TASKS), itertools.cycle(built_in_tasks())):
        (root / f"{name}_{number}").mkdir()
        for file in ("task.toml", "task.py", "kernel.py"):
            text = (BUILT_IN / name / file).read_text().replace(f'name = "{name}"', f'name = "{name}_{number}"')
            # No two files are equal, so no cache can help.
            (root / f"{name}_{number}" / file).write_text(f"{text}# {number}\n")
    command, seconds = [sys.executable, "-m", "search", "tasks", "list", "--root", str(root), "--json"], []
    for _ in range(5):
        began = time.monotonic()
        rows = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        seconds.append(time.monotonic() - began)
    known = sum(row["roofline_us"] is not None for row in rows)
    print(f"{len(rows)} tasks, {known} with a roofline, in a median of {statistics.median(seconds):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
