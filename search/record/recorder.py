"""Numbers and labels each trial, and keeps the trace and the study in step."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import taxonomy
from harness.task import Survey, Task
from search.record.folder import RunFolder
from search.record.study import Studies
from search.record.trace import Trace
from search.record.trial import Trial


class Recorder:
    def __init__(self, folder: RunFolder, task: Task, survey: Survey, began: float) -> None:
        self._trace = Trace(folder.trace, {"torch": survey.torch_version, "triton": survey.triton_version})
        self._studies = Studies(folder.journal, task.name, task.metric, survey)
        self._task, self._device, self._began = task, survey.device, began
        labels = [taxonomy.infer_from_filename_l2(name) for name in (task.name, *task.keywords)]
        self._l1, self._l2 = next((label for label in labels if label[1] != "other_misc"), labels[0])
        self._earlier_s = 0.0
        self.observers: list[Callable[[Trial], None]] = []
        self.statuses: Counter[str] = Counter()
        self.count = 0

    @property
    def elapsed_s(self) -> float:
        """Since the command started, plus the time that earlier commands spent on this run."""
        return self._earlier_s + time.monotonic() - self._began

    def resume(self) -> None:
        """Show the observers every earlier trial, and give the study those that a kill kept from it."""
        for trial in self._trace.earlier():
            self._earlier_s = trial.elapsed_s
            self._note(trial)
        self.flush()

    def record(self, trial: Trial) -> Trial:
        labels = {"task": self._task.name, "metric": self._task.metric, "l1": self._l1, "l2": self._l2}
        trial = replace(trial, trial=self.count, device=self._device, elapsed_s=self.elapsed_s, **labels)  # type: ignore[arg-type]
        self._trace.append(trial)
        self._note(trial)
        return trial

    def flush(self) -> None:
        # In this order the study is never ahead of the trace, so resuming can always make them agree.
        self._trace.flush()
        self._studies.flush()

    def _note(self, trial: Trial) -> None:
        self.count += 1
        self.statuses[trial.status.value] += 1
        self._studies.record(trial)
        for observer in self.observers:
            observer(trial)
