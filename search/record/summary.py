"""What `summary.json` holds."""

import json
from dataclasses import asdict, dataclass, field, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from harness import Figures
from harness.values.verdict import Shape
from search.sites.sites import Value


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
    compiled: Figures | None = None
    """`torch.compile` of the reference, with TF32 products where the seed's are no more accurate."""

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
    domains: tuple[str, ...] = ()
    """A line for each winner, saying which calls it serves."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def read_summary(path: Path) -> Summary | None:
    """None if the file is missing or damaged."""
    try:
        summary: Summary = _typed(Summary, json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        return None
    return summary


def _typed(kind: Any, value: Any) -> Any:
    """A JSON value as the annotation describes it. Unknown keys are left out, so that other releases' files open."""
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (UnionType, Union):
        others = [part for part in parts if part is not type(None)]
        is_absent = value is None and len(others) < len(parts)
        return _typed(others[0], value) if len(others) == 1 and not is_absent else value
    stored_as: dict[Any, Any] = {tuple: list | tuple, float: int | float, **{at: at for at in (dict, str, int, bool)}}
    if not isinstance(value, dict if is_dataclass(origin) else stored_as.get(origin, object)):
        raise TypeError(f"{value!r} is no {kind}")
    if is_dataclass(origin):
        hints = get_type_hints(origin)
        return kind(**{name: _typed(hints[name], item) for name, item in value.items() if name in hints})
    if origin is tuple:
        kinds = parts[:1] * len(value) if parts[-1] is ... else parts
        return tuple(_typed(*pair) for pair in zip(kinds, value, strict=True))
    return {key: _typed(parts[1], item) for key, item in value.items()} if origin is dict else value
