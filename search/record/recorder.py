"""Numbers and labels each trial, and keeps the trace and the study in step."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import taxonomy
from harness.task import Survey, Task
from search.record.folder import RunFolder
from search.record.study import Studies
from search.record.trace import Trace
from search.record.trial import Trial, labelled
from search.source.canonical import khash
from taxonomy.aten import Operator


class Recorder:
    def __init__(
        self, folder: RunFolder, task: Task, survey: Survey, began: float, operators: Sequence[Operator] = ()
    ) -> None:
        self._trace = Trace(folder.trace, {"torch": survey.torch_version, "triton": survey.triton_version})
        self._studies = Studies(folder.journal, task.name, task.metric, survey)
        self._began = began
        self._common = labelled(taxonomy.label_task(task.name, task.keywords, operators))
        self._common |= {"task": task.name, "metric": task.metric, "device": survey.device}
        self._earlier_s = 0.0
        self.observers: list[Callable[[Trial], None]] = []
        self.on_flush: list[Callable[[], None]] = []
        self.statuses: Counter[str] = Counter()
        self.count = 0

    @property
    def elapsed_s(self) -> float:
        """Since the command started, plus the time that earlier commands spent on this run."""
        return self._earlier_s + time.monotonic() - self._began

    def resume(self) -> None:
        """Show the observers every earlier trial, and give the study those that a kill kept from it."""
        is_outdated = False
        for trial in self._trace.earlier():
            # Another release may hash this program otherwise. Hashing every row is slow, so the seed decides.
            is_outdated = is_outdated or (trial.trial == 0 and trial.khash != khash(trial.source))
            self._earlier_s = trial.elapsed_s
            self._note(replace(trial, khash=khash(trial.source)) if is_outdated else trial)
        self.flush()

    def record(self, trial: Trial) -> Trial:
        trial = replace(trial, trial=self.count, elapsed_s=self.elapsed_s, **self._common)
        self._trace.append(trial)
        self._note(trial)
        return trial

    def flush(self) -> None:
        # In this order the study is never ahead of the trace, so resuming can always make them agree.
        self._trace.flush()
        self._studies.flush()
        for follow in self.on_flush:
            follow()

    def compact(self) -> None:
        self.flush()
        self._trace.compact()

    def _note(self, trial: Trial) -> None:
        self.count += 1
        self.statuses[trial.status.value] += 1
        self._studies.record(trial)
        for observer in self.observers:
            observer(trial)
