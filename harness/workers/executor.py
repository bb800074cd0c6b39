"""What the harness asks of whatever compiles and judges for it: this machine, or a cluster."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from harness.task import Survey
from harness.values.verdict import Figures, Verdict
from harness.workers.requests import CompileReference, LoadTask, Prepare, R, Request


class Executor(Protocol):
    notes: list[str]
    """For the user: workers that were refused or lost."""

    @property
    def parallelism(self) -> int:
        """How many candidates it can compile at once."""

    @property
    def judges(self) -> int:
        """How many trials it can judge at once."""

    async def start(self, survey: LoadTask) -> Survey | Verdict: ...

    async def warm_up(self, requests: Sequence[Prepare]) -> None:
        """Start every worker, and have every judge answer these."""

    async def compile(self, request: Request[R], is_wanted: Callable[[], bool] = lambda: True) -> R | Verdict | None:
        """None if it is no longer wanted when its turn comes."""

    async def judge(self, request: Request[R]) -> R | Verdict: ...

    async def baseline(self, request: CompileReference) -> tuple[Figures, ...] | Verdict:
        """The times of `torch.compile` on the first judge's card."""

    async def stop(self) -> None: ...


def platform(survey: Survey) -> str:
    """Times can be compared only where this is equal."""
    return f"{survey.device} with Triton {survey.triton_version}"


def commonest(surveys: Mapping[Any, Survey]) -> Survey:
    counts = Counter(map(platform, surveys.values()))
    return max(surveys.values(), key=lambda survey: counts[platform(survey)])
