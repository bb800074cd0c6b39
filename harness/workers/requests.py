"""Everything that a worker can be asked. A request's fields are the arguments of the worker's method that answers it.

The reply is a value of the request's type, or a `Verdict` that says what went wrong instead.
"""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Generic, TypeVar

from harness.task import Survey, Task
from harness.values.build import Build
from harness.values.card import Card
from harness.values.draft import Draft, Holdings, Style
from harness.values.precision import Precision
from harness.values.probe import Comparison, Probe, Signature, Trace
from harness.values.verdict import Configs, Figures, Shape, Verdict

R = TypeVar("R")

DEFAULT_TIMEOUT_S = 120.0


@dataclass(frozen=True, kw_only=True)
class Request(Generic[R]):
    """These fields say how to deliver it, and are no arguments."""

    method: ClassVar[str]
    limit_s: float = DEFAULT_TIMEOUT_S
    urgent: bool = False
    builds: tuple["Compile", ...] = ()
    """What should be in a judge's cache first."""

    @property
    def arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if not field.kw_only}

    @property
    def suspect(self) -> str:
        """The candidate to blame if the worker's whole machine goes down."""
        return str(self.arguments.get("source", ""))


# To a judge.


@dataclass(frozen=True)
class LoadTask(Request[Survey | None]):
    """None if the judge needs a GPU and has none."""

    method = "survey"
    task: Task
    card: Card


@dataclass(frozen=True)
class Prepare(Request[None]):
    method = "prepare"
    task: Task
    shape: Shape


@dataclass(frozen=True)
class ReleaseMemory(Request[None]):
    method = "release"


@dataclass(frozen=True)
class _OfCandidate(Request[R]):
    task: Task
    card: Card
    source: str


@dataclass(frozen=True)
class RunTrial(_OfCandidate[Verdict]):
    """The only request that may go to any card: two of one model differ by more than a leader's margin."""

    method = "trial"
    shape: Shape
    to_beat_us: float | None


@dataclass(frozen=True)
class RunGate(_OfCandidate[Verdict]):
    method = "gate"
    shapes: tuple[Shape, ...]
    small: bool
    full: bool


@dataclass(frozen=True)
class CheckConfig(_OfCandidate[Verdict]):
    method = "config"
    number: int


@dataclass(frozen=True)
class AskOfficial(_OfCandidate[str]):
    method = "official"


@dataclass(frozen=True)
class MeasureErrors(_OfCandidate[dict[str, float]]):
    method = "errors"


@dataclass(frozen=True)
class FindPrecisions(_OfCandidate[tuple[Precision, ...]]):
    method = "precisions"


@dataclass(frozen=True)
class FindHoldings(_OfCandidate[Holdings]):
    method = "holdings"
    shape: Shape


@dataclass(frozen=True)
class DescribeCalls(_OfCandidate[dict[Shape, Signature]]):
    method = "signatures"
    like: Shape
    shapes: tuple[Shape, ...]


@dataclass(frozen=True)
class TryCheckShapes(Request[Verdict]):
    method = "at_check_shapes"
    task: Task
    source: str


@dataclass(frozen=True)
class Race(Request[Verdict]):
    method = "race"
    task: Task
    sources: tuple[str, ...]
    shape: Shape
    rounds: int
    baselines: bool

    @property
    def suspect(self) -> str:
        return self.sources[0]


@dataclass(frozen=True)
class Compare(Request[tuple[Comparison, ...]]):
    method = "compare"
    task: Task
    card: Card
    seed: str
    others: tuple[str, ...]
    probe: Probe
    rounds: int

    @property
    def suspect(self) -> str:
        return self.others[-1]


# To a compile worker.


@dataclass(frozen=True)
class Rehearse(Request[None]):
    method = "rehearse"


@dataclass(frozen=True)
class _OfHostCode(Request[R]):
    task: Task
    survey: Survey
    source: str


@dataclass(frozen=True)
class Compile(_OfHostCode[Build]):
    method = "build"
    shape: Shape
    part: tuple[int, int] = (0, 1)
    """An autotuner compiles only this part of its configs, of so many."""


@dataclass(frozen=True)
class CompileKernels(_OfHostCode[None]):
    """Only these go into the cache. The file's other launches are skipped."""

    method = "compile_kernels"
    shape: Shape
    names: frozenset[str]


@dataclass(frozen=True)
class ListConfigs(_OfHostCode[Configs]):
    method = "configs"


@dataclass(frozen=True)
class ListVariations(_OfHostCode[tuple[str, ...]]):
    method = "variations"
    shape: Shape


@dataclass(frozen=True)
class FollowCalls(_OfHostCode[dict[Probe, Trace]]):
    method = "traces"
    probes: tuple[Probe, ...]


@dataclass(frozen=True)
class WriteDraft(_OfHostCode[Draft]):
    """The source is the file that the draft goes into."""

    method = "draft"
    holdings: Holdings | None
    shape: Shape
    style: Style
    taken: frozenset[str]


@dataclass(frozen=True)
class AdoptOutput(_OfHostCode[Draft]):
    method = "adopt"
    output_code: str


@dataclass(frozen=True)
class MakePlain(Request[Draft]):
    method = "plain"
    card: Card
    output_code: str


# To the worker that times `torch.compile`.


@dataclass(frozen=True)
class CompileReference(Request[None]):
    method = "compile"
    task: Task
    shapes: tuple[Shape, ...]


@dataclass(frozen=True)
class TimeReference(Request[tuple[Figures, ...] | None]):
    method = "time"


# To a helper.


@dataclass(frozen=True)
class Apply(Request[object]):
    """The function goes by its name, since pickling it would import its package, which a user's module may shadow."""

    method = "apply"
    module: str
    function: str
    argument: object


# To the inspector of a suite's tasks.


@dataclass(frozen=True)
class ProbeTask(Request[list[str]]):
    method = "probe"
    name: str
    task: Task


@dataclass(frozen=True)
class CountWork(Request[dict[Shape, float]]):
    method = "work"
    task: Task


@dataclass(frozen=True)
class CountCosts(Request[dict[Shape, tuple[int, int]]]):
    method = "count"
    task: Task


@dataclass(frozen=True)
class FindCheckShapes(Request[list[Shape]]):
    method = "check_shapes"
    task: Task


@dataclass(frozen=True)
class DescribeModel(Request[dict[str, Any]]):
    method = "model"
    task: Task


@dataclass(frozen=True)
class MeasurePeak(Request[tuple[str, float, float]]):
    method = "peak"
