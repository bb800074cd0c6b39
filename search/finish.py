"""The end of a run: `best.py` through the full gate as one file, then timed beside the seed and the baselines."""

from dataclasses import asdict, dataclass, field
from typing import Any

from harness import Figures, Harness, Verdict
from harness.verdict import Shape, shape_name
from search.export.best import Winner, compose
from search.leaders import Leaders
from search.record.trial import Trial
from search.source.sites import Value

_ROUNDS = 30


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

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def best_source(harness: Harness, leaders: Leaders, seed: str) -> str:
    survey = harness.survey
    winners = [
        Winner(trial.source, survey.signatures[shape], f"{shape_name(shape)}: trial {trial.trial}")
        for shape, trial in leaders.best.items()
    ]
    how = f"timed on {survey.device}" if survey.timed else f"ranked by estimate for {survey.card.target}, not timed"
    header = [
        f"{harness.task.name}, tuned by khone: {how}.",
        f"torch {survey.torch_version}, Triton {survey.triton_version}.",
    ]
    if harness.task.is_model and winners:
        # It has one shape, and a class cannot be dispatched to as a function can.
        return compose(winners[0].source, [], harness.task.entry, header)
    return compose(seed, winners, harness.task.entry, header)


def standings(leaders: Leaders) -> list[Standing]:
    return [
        Standing(shape, trial.trial, trial.knobs, _figures(leaders.seeds[shape]), _figures(trial))
        for shape, trial in leaders.best.items()
    ]


async def confirm(harness: Harness, leaders: Leaders, best: str) -> list[Standing] | Verdict:
    """The standings with fresh, interleaved times, or the verdict that `best` failed with."""
    verdict = await harness.gate(best, full_timing=False)
    if not verdict.ok:
        return verdict
    if not harness.survey.timed:
        return standings(leaders)
    confirmed = []
    for standing in standings(leaders):
        race = await harness.race((leaders.seeds[standing.shape].source, best), standing.shape, _ROUNDS, baselines=True)
        if not race.ok:
            return race
        confirmed.append(Standing(standing.shape, standing.trial, standing.knobs, *race.shapes))
    return confirmed


def _figures(trial: Trial) -> Figures:
    return Figures(**{name: value for name, value in vars(trial).items() if name in Figures.__dataclass_fields__})
