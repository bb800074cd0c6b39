"""Which shape gets the next trial, and when the gains have ended."""

from collections import Counter

from harness.task import Survey
from harness.values.verdict import Shape, Status
from search.evolve.sampler import AGENT, DRAFT
from search.record.trial import Trial

_GAIN = 0.995
# Judged trials without a gain. An estimate has far fewer optima to find.
_PATIENCE, _PATIENCE_AT_LIMIT, _PATIENCE_UNTIMED = 150, 40, 20
_DUPLICATE_COST = 0.25
_NEAR_A_COPY = 0.99
# A kernel that only reads gets to 1.06 of a copy. One that seems faster still does not move all the bytes that count.
_BEYOND_ANY = 1.15


class Schedule:
    def __init__(self, survey: Survey, metric: str) -> None:
        self._open, self._card = list(survey.timed_shapes), survey.card
        self._limit = _NEAR_A_COPY * survey.copied_bytes_per_s / 1e9 if metric == "GB/s" else None
        self._patience = dict.fromkeys(self._open, _PATIENCE if survey.timed else _PATIENCE_UNTIMED)
        # Shapes learn from each other's trials, so each of several needs fewer of its own.
        self._patience_at_limit = max(_PATIENCE_AT_LIMIT, _PATIENCE // len(self._open))
        self._started: Counter[Shape] = Counter()
        self._fruitless = dict.fromkeys(self._open, 0.0)
        self._bar: dict[Shape, float] = {}

    def observe(self, trial: Trial) -> None:
        bar, is_new = self._bar.get(trial.shape), trial.move in (AGENT, DRAFT) and trial.status is Status.OK
        if is_new and trial.shape not in self._open:
            self._open.append(trial.shape)
        if trial.leader and (bar is None or trial.cost < bar):
            self._bar[trial.shape], self._fruitless[trial.shape] = _GAIN * trial.cost, 0
        elif is_new:
            self._fruitless[trial.shape] = 0
        else:
            is_pruned = trial.status is Status.OUT_OF_RESOURCES and not trial.compile_s
            self._fruitless[trial.shape] += _DUPLICATE_COST if is_pruned or trial.status is Status.DUPLICATE else 1
        if trial.leader and self.is_at_limit(trial):
            self._patience[trial.shape] = self._patience_at_limit

    def is_at_limit(self, trial: Trial, share: float = 1.0) -> bool:
        """A short call's data stays in L2, which is faster than the memory."""
        rate = trial.throughput or 0
        is_near = bool(self._limit and share <= rate / self._limit <= _BEYOND_ANY)
        return is_near and not self._card.is_short(1e3 * rate * trial.cost, 0)

    def close(self, shape: Shape) -> None:
        """No move applies to this shape's candidates."""
        self._open.remove(shape)

    def gaining(self) -> list[Shape]:
        return [shape for shape in self._open if self._fruitless[shape] < self._patience[shape]]

    def next_shape(self, go_on: bool) -> Shape | None:
        """A shape that is still gaining. Once none is: any if `go_on`, else None. One at the limit gets fewer turns."""
        if not (choices := self.gaining() or (self._open if go_on else [])):
            return None
        shape = min(choices, key=self._started.__getitem__)
        self._started[shape] += _PATIENCE // self._patience[shape]
        return shape
