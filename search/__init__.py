"""The search loop, and the source analysis it stands on. Importing this imports no torch."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from search.sites.knobs import knobs
from search.source.canonical import canonical_src, khash

if TYPE_CHECKING:
    from search.grading.grader import Grader
    from search.tuning.tune import Example, SeedFailed, Tuned, tune

__all__ = ["Example", "Grader", "SeedFailed", "Tuned", "canonical_src", "khash", "knobs", "load_trace", "tune"]


def __getattr__(name: str) -> Any:
    """These bring the workers' code, or the whole driver, with them."""
    if name not in __all__:
        raise AttributeError(f"module 'search' has no attribute {name!r}")
    if name == "Grader":
        from search.grading.grader import Grader

        return Grader
    from search.tuning import tune as module

    return getattr(module, name)


def load_trace(folder: str | os.PathLike[str], columns: Sequence[str] | None = None, strict: bool = True) -> Any:
    """The trace of a run folder, finished or still running, as an Arrow table.

    A damaged part is an error; with `strict` off it is a warning, and its rows are left out.
    """
    from search.record import trace  # Arrow is slow to import, and most callers never need it.

    return trace.load_trace(folder, columns, strict)
