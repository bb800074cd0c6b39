"""What the loop reads from every candidate before it is compiled."""

import time

from search.sites.sites import Value, knob_values
from search.source.canonical import khash


def fingerprint(source: str) -> tuple[str, dict[str, Value], float]:
    """Its khash, its knobs, and the seconds that they took."""
    began = time.monotonic()
    return khash(source), knob_values(source), time.monotonic() - began
