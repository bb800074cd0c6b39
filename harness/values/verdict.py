"""What the harness says about a candidate."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from statistics import geometric_mean
from typing import Any

Shape = tuple[int, ...]
Configs = dict[str, list[dict[str, object] | None]]
"""For each kernel with an autotuner: each config as keywords for a launch, or None where it is more than that."""


def shape_name(shape: Shape) -> str:
    return "x".join(map(str, shape))


def shape_from(name: str) -> Shape:
    return tuple(int(size) for size in name.split("x") if size)


NAN_HINT = " (unwritten output and reads outside a tensor show as NaN)"
"""Follows a NaN in a reason, unless its cause is known."""
NO_LAUNCH = "no Triton kernel was launched; the work must be done in Triton"
OWN_CHECK = "the benchmark's own check fails"
PASSES = "passes"
LONG_US = 2_000
"""A longer call reads steadily, and its samples are most of a trial's cost, so it gets fewer."""


class Status(StrEnum):
    OK = "ok"
    WRONG = "wrong"
    REJECTED = "rejected"
    COMPILE_ERROR = "compile_error"
    OUT_OF_RESOURCES = "out_of_resources"
    CRASH = "crash"
    TIMEOUT = "timeout"
    DUPLICATE = "duplicate"
    UNSUPPORTED = "unsupported"
    TASK_ERROR = "task_error"


@dataclass(frozen=True)
class Launch:
    """One launch of a kernel. A compile worker knows where it is made and with what, and a GPU how long it takes."""

    kernel: str
    line: int = 0
    constants: dict[str, int] = field(default_factory=dict)
    """The integer `constexpr` arguments, with `num_warps` and `num_stages`."""
    estimate: float | None = None
    latency_us: float | None = None
    programs_per_sm: float | None = None
    count: int = 1
    """How often a call makes it, as in a loop over layers. Its times are those of all."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The other integer arguments of a kernel with a product, which say how much there is for its tiles to cover."""


@dataclass(frozen=True)
class Figures:
    """One shape's numbers. Without a GPU the timed ones are None."""

    shape: Shape
    latency_us: float | None = None
    throughput: float | None = None
    spread: float | None = None
    """The interquartile range of the samples, as a fraction of their median."""
    samples: int = 0
    estimate: float | None = None
    """Microseconds, from a static model. It ranks candidates where nothing can be timed."""
    registers: int | None = None
    spills: int | None = None
    shared_bytes: int | None = None
    triton_share: float | None = None
    """For a KernelBench solution: the part of its time that goes to Triton kernels, not torch's."""
    speedup: float | None = None
    """For a KernelBench solution: the problem's own time over its time."""
    kernel_us: tuple[tuple[str, float], ...] = ()
    """Each kernel's time, where a call is more than one kernel."""
    torch_us: tuple[tuple[str, float], ...] = ()
    """The same for each of torch's operators that the host code calls."""


@dataclass(frozen=True)
class Verdict:
    status: Status
    reason: str = ""
    error: str = ""
    """The compiler's or Python's whole message, where there is one."""
    shapes: tuple[Figures, ...] = ()
    metric: str = ""
    device: str = ""
    seconds: float = 0.0
    """How long a worker took over it, not counting the wait for one."""
    weights: str = ""
    """For a KernelBench solution: where its weights came from."""
    note: str = ""
    """A limit of a kernel that passed."""
    tolerance: float | None = None
    waive: tuple[str, ...] = ()
    """With `tolerance`: the options under which a wrong kernel was seen to pass."""
    official: str = ""
    """For a benchmark's problem: `passes`, or what that benchmark's own check has against it."""
    roofline: float | None = None
    speedup: float | None = None
    """From a `Grader` on a GPU: the share of the card's roofline, and the speed over the reference in torch."""

    @property
    def ok(self) -> bool:
        return self.status is Status.OK

    @property
    def reward(self) -> float | None:
        """0 unless right; then the geometric mean of the throughputs, or None if nothing was timed."""
        if not self.ok:
            return 0.0
        throughputs = [figures.throughput for figures in self.shapes if figures.throughput]
        return geometric_mean(throughputs) if throughputs else None

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "status": self.status.value, "reward": self.reward}


class Refusal(Exception):
    """Carries a failing verdict up from deep in a worker. It never leaves the worker."""

    def __init__(self, status: Status, reason: str, error: str = "", retire: bool = False) -> None:
        super().__init__(reason)
        self.retire = retire
        """Set where the candidate left something that no reset is sure to undo, such as a thread."""
        self.verdict = Verdict(status, _printable(reason, 1_000), _printable(error, 4_000))


def _printable(text: str, limit: int) -> str:
    """Exception text is the candidate's to choose: any length, and not always valid UTF-8."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} … {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode()
