"""What the harness asks of whatever compiles and judges for it: this machine, or a cluster."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from harness.task import Survey
from harness.verdict import Verdict


@dataclass(frozen=True)
class Request:
    """A call to a method of the builder or of the judge."""

    method: str
    arguments: tuple[Any, ...]
    limit_s: float
    urgent: bool = False
    source: str = ""
    """The candidate that it runs, if any."""
    builds: tuple["Request", ...] = ()
    """What should be in the judge's cache first."""

    @property
    def any_card(self) -> bool:
        """Two cards of one model differ by more than a leader's margin, so all but trials go to one of them."""
        return self.method == "trial"


class Fleet(Protocol):
    notes: list[str]
    """For the user: workers that were refused or lost."""

    @property
    def parallelism(self) -> int:
        """How many candidates it can compile at once."""

    async def start(self, survey: Request) -> Survey | Verdict: ...

    async def warm_up(self, requests: Sequence[Request]) -> None:
        """Start every worker, and have every judge answer these."""

    async def compile(self, request: Request, is_wanted: Callable[[], bool] = lambda: True) -> Any:
        """None if it is no longer wanted when its turn comes."""

    async def judge(self, request: Request) -> Any: ...

    async def stop(self) -> None: ...


def platform(survey: Survey) -> str:
    """Times can be compared only where this is equal."""
    return f"{survey.device} with Triton {survey.triton_version}"


def commonest(surveys: Mapping[Any, Survey]) -> Survey:
    counts = Counter(map(platform, surveys.values()))
    return max(surveys.values(), key=lambda survey: counts[platform(survey)])
