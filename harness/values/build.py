"""What compiling a candidate for one shape tells the driver."""

from dataclasses import dataclass, replace

from harness.values.verdict import Figures, Launch, Verdict

FIRST_CONFIG = (0, 1 << 30)
"""The part of an autotuner's configs that holds only the first."""


@dataclass(frozen=True)
class Build:
    """All empty where the host code could not run without real data; the judge then compiles it."""

    binary_hash: str | None = None
    """Equal for candidates with the same binaries, launch geometry and host work."""
    estimate: float | None = None
    registers: int | None = None
    spills: int | None = None
    shared_bytes: int | None = None
    flags: tuple[str, ...] = ()
    seconds: float = 0.0
    broken_rule: Verdict | None = None
    """Set where torch, or nothing, does the work on this shape. Without a GPU only a build sees the timed shapes."""
    miscompiled: str = ""
    """A fault that ptxas has put into one of the kernels."""
    launches: tuple[Launch, ...] = ()
    torch_ops: tuple[Launch, ...] = ()
    """Those that read or write data, each with the estimate of all its calls."""
    spatial_state: str | None = None
    """That of the heaviest launch."""
    moved_bytes: int | None = None
    """The size of the inputs and outputs."""

    def added_to(self, figures: Figures) -> Figures:
        facts = {name: getattr(self, name) for name in ("estimate", "registers", "spills", "shared_bytes")}
        return replace(figures, **facts)
