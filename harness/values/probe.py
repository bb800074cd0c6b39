"""What the driver and the workers tell each other about calls."""

from dataclasses import dataclass, field
from enum import StrEnum

from harness.values.verdict import Shape, shape_name

PICKER = "_pick_winner"
"""Begins the name of an export's function that gives a call its winner, or None for the seed."""
NOT_COMPILING = "not torch.compiler.is_compiling()"
"""Goes before tests that `torch.compile` cannot follow."""
RUNNING_SEED = "running the seed"
AS_BUILT, TRAIN, EVAL = "as built", "train", "eval"
INTEGERS = ("shorter integers", "ragged integers", "larger integers")
"""The variations that change the values in integer tensors. No guard can see those without waiting for the GPU."""
TURNS = "turns between the seed and the winner"
OTHER_CARD, GRAPH = "another card", "a CUDA graph"


@dataclass(frozen=True)
class Operand:
    """One of a call's tensors."""

    path: str
    """The expression for it, over the entry point's parameters."""
    dtype: str
    rank: int
    is_contiguous: bool
    misalignment: int
    """Its address modulo 16."""
    is_written: bool
    storage: int
    """Equal for tensors that share memory."""


@dataclass(frozen=True)
class Signature:
    """All that host code can know of a call, as expressions over the entry point's parameters."""

    tests: tuple[str, ...] = ()
    """Those that hold of its containers and the types of its scalars. Each may rely on the ones before it."""
    operands: tuple[Operand, ...] = ()
    values: dict[str, str] = field(default_factory=dict)
    """A literal for each float."""
    numbers: dict[str, int] = field(default_factory=dict)
    """Each size, irregular stride and integer."""
    drawn: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Two values of each number that the task draws anew for every call."""
    passed: str = ""
    """The arguments, as the call spelt them."""
    state: tuple[str, ...] = ()
    """The tests that hold of the file's settings and of the module."""
    baked: tuple[str, ...] = ()
    """Further ones for a draft, which has written into its kernels what other host code reads in each call."""
    weights: tuple[tuple[str, str], ...] = ()
    """Each of the module's tensors, with its dtype, shape and strides."""
    training: dict[str, bool] = field(default_factory=dict)
    """The flag of the module and of each one inside it."""
    attributes: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each of the file's classes, a literal for each attribute that all its instances share."""
    keeps_state: bool = False
    """Whether a call leaves something behind for the next, such as a cached buffer."""
    heeds_autocast: bool = False
    obstacle: str = ""
    """Why no guard can be written, if none can."""
    layouts: bytes = b""
    work: float = 0.0
    input_bytes: int = 0


@dataclass(frozen=True)
class Probe:
    """A call like that of the timed shape `like`, at some size."""

    like: Shape
    shape: Shape
    variation: str = ""
    gradients: bool = False
    mode: str = AS_BUILT

    def __str__(self) -> str:
        ways = [self.variation, "gradients" * self.gradients, f"{self.mode} mode" * (self.mode != AS_BUILT)]
        return ", ".join([f"shape {shape_name(self.shape)}", *filter(None, ways)])


class Agreement(StrEnum):
    SAME = "same"
    DIFFERENT = "different"
    UNTESTED = "untested"
    """The seed itself cannot take the call."""


@dataclass(frozen=True)
class Comparison:
    agreement: Agreement
    reason: str = ""
    is_served: bool = False
    """Whether an export gave the call to a winner."""
    latency_us: float | None = None
    timed_out: bool = False


@dataclass(frozen=True)
class TracedLaunch:
    kernel: str
    variant: str
    """Equal for launches that share one compiled kernel."""
    integers: dict[str, int]
    constants: tuple[str, ...]
    """The parameters that are `constexpr`."""


@dataclass(frozen=True)
class Trace:
    """What host code does for a call, with nothing compiled or run."""

    digest: str | None
    """Equal for calls with the same launches and torch operators. None if the host code failed, or needs data."""
    is_served: bool
    launches: tuple[TracedLaunch, ...] = ()
