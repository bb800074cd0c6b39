"""Which shape gets the next trial, and when the gains have ended."""

from collections import Counter

from harness.verdict import Shape, Status
from search.record.trial import Trial

_GAIN = 0.995
_PATIENCE = {True: 80, False: 20}
"""Judged trials without a gain, by whether they are timed. An estimate has far fewer optima to find."""
_DUPLICATE_COST = 0.25


class Schedule:
    def __init__(self, shapes: tuple[Shape, ...], timed: bool) -> None:
        self._open = list(shapes)
        self._patience = _PATIENCE[timed]
        self._started: Counter[Shape] = Counter()
        self._fruitless = dict.fromkeys(shapes, 0.0)
        self._bar: dict[Shape, float] = {}

    def observe(self, trial: Trial) -> None:
        bar = self._bar.get(trial.shape)
        if trial.leader and (bar is None or trial.cost < bar):
            self._bar[trial.shape], self._fruitless[trial.shape] = _GAIN * trial.cost, 0
        else:
            self._fruitless[trial.shape] += _DUPLICATE_COST if trial.status is Status.DUPLICATE else 1

    def close(self, shape: Shape) -> None:
        """No move applies to this shape's candidates."""
        self._open.remove(shape)

    def next_shape(self, go_on: bool) -> Shape | None:
        """The least tried shape that is still gaining. Once none is: any if `go_on`, else None."""
        gaining = [shape for shape in self._open if self._fruitless[shape] < self._patience]
        if not (choices := gaining or (self._open if go_on else [])):
            return None
        shape = min(choices, key=self._started.__getitem__)
        self._started[shape] += 1
        return shape
