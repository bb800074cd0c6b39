"""One Optuna study for each shape, with a trial for each row of the trace."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import optuna
from optuna.study import StudyDirection
from optuna.trial import TrialState

from harness.task import Survey
from harness.verdict import Shape, Status, shape_name
from search.record.journal import Journal
from search.record.trial import Trial

# A categorical's choices can never change within a study.
_HINTS = ("none", "evict_first", "evict_last", ".ca", ".cg", ".cv", ".wb", ".cs", ".wt")
_HIGHEST = {"num_warps": 32, "num_stages": 8}
_HIGHEST_TILE = 1 << 15


class _Chosen(optuna.samplers.BaseSampler):
    """Answers Optuna's questions with the values that khone's sampler chose."""

    def __init__(self) -> None:
        self.values: dict[str, object] = {}

    def infer_relative_search_space(self, study: object, trial: object) -> dict[str, Any]:
        return {}

    def sample_relative(self, study: object, trial: object, search_space: object) -> dict[str, Any]:
        return {}

    def sample_independent(self, study: object, trial: object, param_name: str, param_distribution: object) -> object:
        return self.values[param_name]


class Studies:
    def __init__(self, path: Path, task: str, metric: str, survey: Survey) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._journal, self._sampler, self._timed = Journal(path), _Chosen(), survey.timed
        self._storage = optuna.storages.JournalStorage(self._journal)
        self._studies: dict[Shape, optuna.Study] = {}
        self._known: dict[Shape, list[optuna.trial.FrozenTrial]] = {}
        self._rows: Counter[Shape] = Counter()
        existing = optuna.get_all_study_names(self._storage)
        for shape in survey.timed_shapes:
            name = f"{task} {shape_name(shape)}"
            if name not in existing:
                direction = StudyDirection.MAXIMIZE if survey.timed else StudyDirection.MINIMIZE
                optuna.create_study(storage=self._storage, study_name=name, direction=direction)
            study = optuna.load_study(storage=self._storage, study_name=name, sampler=self._sampler)
            for key, value in {"device": survey.device, "value": metric if survey.timed else "estimate, µs"}.items():
                if key not in study.user_attrs:
                    study.set_user_attr(key, value)
            self._studies[shape], self._known[shape] = study, list(study.get_trials(deepcopy=False))

    def record(self, trial: Trial) -> None:
        """Ask and tell, unless the study has this row already. Call it for every row, in order."""
        study, known, index = self._studies[trial.shape], self._known[trial.shape], self._rows[trial.shape]
        self._rows[trial.shape] += 1
        if index >= len(known):
            self._tell(study, study.ask(), trial)
        elif known[index].state is TrialState.RUNNING:
            # A kill cut the journal in the middle of this trial.
            self._tell(study, optuna.Trial(study, known[index]._trial_id), trial)

    def flush(self) -> None:
        self._journal.flush()

    def _tell(self, study: optuna.Study, asked: optuna.Trial, trial: Trial) -> None:
        for key, value in trial.knobs.items():
            name = re.sub(r".*\.|#\d+$", "", key)
            self._sampler.values = {key: value or "none"}
            if isinstance(value, int) and value > 0:
                asked.suggest_int(key, 1, max(value, _HIGHEST.get(name, _HIGHEST_TILE)), log=True)
            elif name.endswith("_hint") and (value or "none") in _HINTS:
                asked.suggest_categorical(key, _HINTS)
        for key in ("trial", "status", "move"):
            asked.set_user_attr(key, getattr(trial, key))
        if trial.status is Status.OK:
            study.tell(asked, trial.throughput if self._timed else trial.cost)
        else:
            study.tell(asked, state=TrialState.PRUNED if trial.status is Status.DUPLICATE else TrialState.FAIL)
