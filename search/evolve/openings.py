"""Candidates that are tried before the sampler is asked, such as the seed pinned to each config of its autotuner."""

from collections import deque
from collections.abc import Iterator, Sequence

from harness.values.verdict import Configs, Shape, Status
from search.evolve.sampler import Proposal
from search.ir.errors import NotApplicable
from search.ir.kernel import launched
from search.moves.pin_config import PIN_CONFIG, pinned
from search.record.trial import Trial

MOST = 32
_STAND_INS = 4


class Openings:
    def __init__(self) -> None:
        self._waiting: deque[Proposal] = deque()
        self._tried: set[int] = set()
        self._first: set[tuple[Shape, str]] = set()
        self._wrong: set[int] = set()
        self._failed: set[int] = set()
        self.wrong_sources: set[str] = set()
        """The pinned seeds that gave wrong results or crashed, on any shape."""
        self.wrong_config: int | None = None
        """The first trial in which one of the autotuner's own configs gave wrong results."""

    def add(self, proposals: Sequence[Proposal], first: bool = False) -> None:
        """`first` holds the sampler back until all of these are judged, or it would breed from the earliest alone."""
        fresh = [proposal for proposal in proposals if hash((proposal.shape, proposal.source)) not in self._tried]
        self._waiting += fresh
        self._first |= {(proposal.shape, proposal.source) for proposal in fresh if first}

    def observe(self, trial: Trial) -> None:
        self._tried.add(hash((trial.shape, trial.source)))
        self._first.discard((trial.shape, trial.source))
        if trial.status is Status.WRONG:
            self._wrong.add(trial.trial)
        if trial.status in (Status.WRONG, Status.CRASH):
            self._failed.add(trial.trial)
        if trial.move == PIN_CONFIG.name and not self._failed.isdisjoint((trial.trial, trial.duplicate_of)):
            self.wrong_sources.add(trial.source)
        # An autotuner that is pruned to one config is the same program as that config.
        is_wrong = trial.trial in self._wrong or trial.duplicate_of in self._wrong
        if is_wrong and trial.move == PIN_CONFIG.name and self.wrong_config is None:
            self.wrong_config = trial.trial

    def next(self) -> Proposal | None:
        return self._waiting.popleft() if self._waiting else None

    @property
    def awaited(self) -> bool:
        return bool(self._first)


def pinned_seeds(seed: str, configs: Configs, most: int = MOST) -> list[str]:
    """Every autotuner goes in each. With several, the first has all their first configs, and so on."""
    return list(dict.fromkeys(pins(seed, configs, most).values()))


def pins(seed: str, configs: Configs, most: int = MOST) -> dict[int, str]:
    """The pinned seeds by number. In each, a kernel has the config at that place in its list, counting round."""
    count = max(map(len, configs.values()), default=0)
    return {at: source for at in _evenly(count, most) for source in _pin_all(seed, configs, at)}


def stand_ins(pinned: Sequence[str]) -> list[str]:
    """The pinned seeds that may speak for the seed. One is too few, since that config may be wrong."""
    return [pinned[at] for at in _evenly(len(pinned), _STAND_INS)]


def _evenly(count: int, most: int) -> list[int]:
    """Neighbours in a list of configs tend to be alike."""
    return [number * count // min(count, most) for number in range(min(count, most))]


def _pin_all(seed: str, configs: Configs, number: int) -> Iterator[str]:
    source = seed
    for name, listed in configs.items():
        try:
            for kernel in (kernel for kernel in launched(source) if kernel.name == name and listed):
                source = pinned(kernel, number % len(listed), listed[number % len(listed)])
        except NotApplicable:
            continue
    # Those that importing did not show, such as one inside a function.
    while actions := PIN_CONFIG.actions(source):
        source = PIN_CONFIG.take(source, actions[number % len(actions)])
    if source != seed:
        yield source
