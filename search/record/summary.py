"""What `summary.json` holds."""

from dataclasses import asdict, dataclass, field
from typing import Any

from harness import Figures
from harness.verdict import Shape
from search.source.sites import Value


@dataclass(frozen=True)
class Standing:
    """One shape's result. After an interruption the figures are the trials' own, and the baselines are missing."""

    shape: Shape
    trial: int
    knobs: dict[str, Value]
    seed: Figures
    best: Figures
    eager: Figures | None = None
    ceiling: Figures | None = None

    @property
    def gain(self) -> float:
        """The seed's time over the winner's; by estimate if nothing was timed."""
        before, after = (figures.latency_us or figures.estimate for figures in (self.seed, self.best))
        return before / after if before and after else 1.0


@dataclass(frozen=True)
class Summary:
    task: str
    metric: str
    folder: str
    stopped: str
    """`trials`, `time`, `converged`, `interrupted` or `failed`."""
    device: str = ""
    timed: bool = False
    verified: bool = False
    """Whether `best.py` passed the full gate as one file."""
    status: str = "ok"
    reason: str = ""
    trials: int = 0
    statuses: dict[str, int] = field(default_factory=dict)
    elapsed_s: float = 0.0
    versions: dict[str, str] = field(default_factory=dict)
    shapes: tuple[Standing, ...] = ()
    improved: bool = False
    """Whether anything beat the seed beyond noise. If not, `best.py` is the seed."""
    notes: tuple[str, ...] = ()
    tolerance: float | None = None
    waive: tuple[str, ...] = ()
    """With `tolerance`: what would admit a seed that failed."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def standing_from(stored: dict[str, Any]) -> Standing:
    """From `summary.json`."""
    parts = {name: Figures(**part) for name in ("seed", "best", "eager", "ceiling") if (part := stored[name])}
    return Standing(tuple(stored["shape"]), stored["trial"], stored["knobs"], **parts)
