"""A run's settings, which the flags of `khone run`, the arguments of `tune` and a profile's `run` section fill in."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from harness import UsageError
from harness.client.harness import DEFAULT_TARGET, DEVICES
from harness.source.outline import DEFAULT_ENTRY
from harness.task import Survey
from harness.values.card import TYPICAL
from harness.values.leniency import WAIVABLE
from harness.workers.requests import DEFAULT_TIMEOUT_S
from search.evolve import SAMPLERS
from search.moves import Move, allowed
from search.profiles.checks import FLAG, TEXT, Check, each, integer, one_of, positive
from search.spaces.priors import PRIORS


def _shape(value: Any) -> str:
    # YAML takes [4,096] for a list of two.
    if isinstance(value, str) and re.match(r"0\d\d(?!\d)", value):
        return "written without thousands separators, since a comma in a list starts another shape"
    return TEXT(value) and integer()(value) and "a shape such as 4096x1024"


def _setting(default: object, check: Check) -> Any:
    return field(default=default, metadata={"check": check})


@dataclass(frozen=True, kw_only=True)
class Settings:
    trials: int | None = _setting(None, integer())
    time: float | None = _setting(None, positive())
    device: str = _setting("auto", one_of(DEVICES))
    target: str = _setting(DEFAULT_TARGET, one_of(card.target for card in TYPICAL))
    timeout: float = _setting(DEFAULT_TIMEOUT_S, positive())
    priors: str = _setting("auto", one_of(PRIORS))
    seed: int = _setting(0, integer(-math.inf))
    sampler: str = _setting("evolve", one_of(SAMPLERS))
    knobs_only: bool = _setting(False, FLAG)
    no_draft: bool = _setting(False, FLAG)
    allow_lossy: bool = _setting(False, FLAG)
    warm_start: Sequence[str] = _setting((), each(TEXT))
    # These four describe the task. A run reads them from its `Task`, which is made from them.
    entry: str = _setting(DEFAULT_ENTRY, TEXT)
    shapes: Sequence[str] = _setting((), each(_shape))
    tolerance: float | None = _setting(None, positive(1))
    waive: Sequence[str] = _setting((), each(one_of(WAIVABLE)))

    def __post_init__(self) -> None:
        for setting in fields(Settings):
            value = getattr(self, setting.name)
            if value is not setting.default and (wanted := setting.metadata["check"](value)):
                flag = setting.name.replace("_", "-").replace("shapes", "shape")
                raise UsageError(f"--{flag} is {value!r}, and must be {wanted}")

    def moves(self, survey: Survey) -> tuple[Move, ...]:
        return allowed(not self.knobs_only, self.allow_lossy, survey.card.capability if survey.timed else None)

    @property
    def uses_cccl(self) -> bool:
        """Unless told, only the default sampler does, since the others are baselines."""
        return self.priors == "cccl" or (self.priors == "auto" and self.sampler == "evolve")

    @property
    def drafts_beside_seed(self) -> bool:
        """A draft is another structure, and only the default sampler breeds from more than the seed."""
        return not (self.no_draft or self.knobs_only) and self.sampler == "evolve"

    def section(self) -> dict[str, Any]:
        """As a profile's `run` section holds them."""
        values = {setting.name: getattr(self, setting.name) for setting in fields(Settings)}
        plain = {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
        return {name: value for name, value in plain.items() if value not in (None, [])}


def normalised(values: Mapping[str, Any]) -> dict[str, Any]:
    """A setting that takes several values may be given one, or none."""
    several = {setting.name for setting in fields(Settings) if setting.default == ()}
    return {name: _texts(value) if name in several else value for name, value in values.items()}


def _texts(value: object) -> tuple[str, ...]:
    return tuple(map(str, value if isinstance(value, list | tuple) else [value] if value else []))
