"""A search loop for agent-written GPU kernels. Importing this imports no torch.

tuned = khone.tune("rms.py", (x, w), time=30)
verdict = khone.evaluate("rmsnorm", source)
"""

from typing import TYPE_CHECKING, Any

from khone.loading import load

if TYPE_CHECKING:
    from harness import DiskFull, Figures, Status, UsageError, Verdict, apply, evaluate
    from search import Example, Grader, SeedFailed, Tuned, canonical_src, khash, knobs, load_trace, tune

__version__ = "0.1.0"

__all__ = [
    "DiskFull",
    "Example",
    "Figures",
    "Grader",
    "SeedFailed",
    "Status",
    "Tuned",
    "UsageError",
    "Verdict",
    "apply",
    "canonical_src",
    "evaluate",
    "khash",
    "knobs",
    "load_trace",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'khone' has no attribute {name!r}")
    harness = load("harness")
    return getattr(harness if name in harness.__all__ else load("search"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
