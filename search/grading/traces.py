"""Keeps a grader's verdicts as traces, one for each task, with the labels that a run's have."""

import json
from collections import deque
from dataclasses import replace
from pathlib import Path

import taxonomy
from harness import Figures, Task, Verdict
from harness.disk.files import writing
from harness.task import Survey
from search.record.trace import Trace
from search.record.trial import Trial, labelled
from search.source.canonical import khash

MOVE = "rollout"
_MOST_OPEN, _REMEMBERED = 16, 1024


class Traces:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: dict[Path, _Open] = {}

    def add(self, task: Task, survey: Survey, name: object, source: str, verdict: Verdict) -> None:
        """A row for each timed shape. It is on disk when this returns."""
        path = self._folder / f"{task.name}-{task.digest[:8]}"
        self._open[path] = own = self._open.pop(path, None) or _Open(path, survey)
        if len(self._open) > _MOST_OPEN:
            del self._open[next(iter(self._open))]
        rollout = name if isinstance(name, str) or name is None else json.dumps(name)
        source = source.encode(errors="replace").decode()
        # A command that was killed has traced some rollouts whose lines it never wrote.
        if rollout is not None and (rollout, hash(source)) in own.last:
            return
        facts = labelled(taxonomy.label_task(task.name, task.keywords, survey.operators))
        facts |= {"task": task.name, "metric": task.metric, "device": survey.device, "judge_s": verdict.seconds}
        facts |= {"reason": verdict.reason, "error": verdict.error}
        facts["rollout"] = rollout and rollout.encode(errors="replace").decode()
        blank = Trial(0, (), 0, MOVE, (), source, khash(source), verdict.status, **facts)
        for figures in verdict.shapes or (Figures(survey.timed_shapes[0]),):
            measured = {name: at for name, at in vars(figures).items() if name in Trial.__dataclass_fields__}
            own.trace.append(replace(blank, trial=own.count, **measured))
            own.count += 1
        own.trace.flush()


class _Open:
    def __init__(self, path: Path, survey: Survey) -> None:
        with writing(path):
            path.mkdir(parents=True, exist_ok=True)
        self.trace = Trace(path / "trace", {"torch": survey.torch_version, "triton": survey.triton_version})
        self.count, self.last = 0, deque[tuple[str | None, int]](maxlen=_REMEMBERED)
        for trial in self.trace.earlier():
            self.count += 1
            self.last.append((trial.rollout, hash(trial.source)))
