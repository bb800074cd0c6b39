"""Tasks, and the verdict on a candidate. Candidate code runs only in workers, so importing this imports no torch."""

from harness.client.evaluation import evaluate, fast_p
from harness.client.harness import Harness
from harness.errors import DiskFull, UsageError
from harness.launches.applying import apply
from harness.task import Task, load_task
from harness.values.verdict import Figures, Status, Verdict

__all__ = [
    "DiskFull",
    "Figures",
    "Harness",
    "Status",
    "Task",
    "UsageError",
    "Verdict",
    "apply",
    "evaluate",
    "fast_p",
    "load_task",
]
