"""The search loop, and the source analysis it stands on. Importing this imports no torch."""

from search.source.canonical import canonical_src, khash
from search.source.knobs import knobs

__all__ = ["canonical_src", "khash", "knobs"]
