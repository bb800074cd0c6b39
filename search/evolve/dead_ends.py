"""Tiles that only look like knobs, such as the block size of a quantised format: every other value is wrong."""

from collections import Counter

from harness.values.verdict import Status
from search.record.trial import Trial
from search.sites.sites import sites_by_key

_WRONG_TRIES = 4
_FAILURES = (Status.WRONG, Status.CRASH, Status.COMPILE_ERROR)


class DeadEnds:
    def __init__(self) -> None:
        self.keys: set[str] = set()
        self._suspects: Counter[str] = Counter()
        self._cleared: set[str] = set()

    def observe(self, trial: Trial) -> None:
        changed = trial.action.knobs.keys() if trial.action else set()
        if trial.status is Status.OK:
            self._cleared |= changed
            self.keys -= changed
        elif trial.status in _FAILURES and changed and self.keys.isdisjoint(changed):
            known = sites_by_key(trial.source)
            self._suspects.update(key for key in changed if key in known and known[key].kind == "tile")
            # A trial changes several knobs, and only the one that is in all the wrong ones is to blame.
            match [pair for pair in self._suspects.most_common() if pair[0] not in self._cleared]:
                case [(key, count), *others] if count >= _WRONG_TRIES and all(count > at for _, at in others):
                    self.keys.add(key)
                    self._suspects.clear()
