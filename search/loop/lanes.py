"""How many candidates to keep in flight.

Too few leave the GPU idle. Too many wait for it, and a gain then takes that much longer to become a parent.
"""

import math
import statistics
from collections import deque

from search.record.trial import Trial

_RECENT = 32
_SLACK = 1.5
# One is on the card, one waits in the worker's socket, and one is being proposed.
_AT_A_JUDGE = 3


class Lanes:
    def __init__(self) -> None:
        self._compiles_s: deque[float] = deque(maxlen=_RECENT)
        self._judgements_s: deque[float] = deque(maxlen=_RECENT)

    def observe(self, trial: Trial) -> None:
        self._compiles_s.append(trial.compile_s)
        if trial.judge_s:
            self._judgements_s.append(trial.judge_s)

    def count(self, builders: int, judges: int) -> int:
        """Enough for the compile workers, but no more than compile while each judge gets through as many."""
        most = max(2, builders * 3 // 2)
        if not self._judgements_s:
            return most
        compiling = statistics.fmean(self._compiles_s) / statistics.median(self._judgements_s)
        return min(most, judges * (_AT_A_JUDGE + math.ceil(_SLACK * compiling)))
