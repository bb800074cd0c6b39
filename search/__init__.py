"""The search loop, and the source analysis it stands on. Importing this imports no torch."""

import os
from typing import Any

from search.source.canonical import canonical_src, khash
from search.source.knobs import knobs

__all__ = ["canonical_src", "khash", "knobs", "load_trace"]


def load_trace(folder: str | os.PathLike[str]) -> Any:
    """The trace of a run folder, finished or still running, as an Arrow table."""
    from search.record import trace  # Arrow is slow to import, and most callers never need it.

    return trace.load_trace(folder)
