"""What the loop reads from every candidate before it is compiled.

Few candidates are ever read again, so this stays clear of the caches that the moves share. Each analysis in them has
some 20,000 objects, and with the caches full the garbage collector takes half of the time, in pauses of seconds.
"""

import time
from contextlib import suppress

from search.ir.kernel import launched_by, without_gluon
from search.sites.sites import Value, sites_of
from search.source.canonical import khash
from search.source.edits import Text
from search.source.program import Program
from search.source.scopes import parse
from search.spaces.limits import Pipeline, pipelines


def fingerprint(source: str) -> tuple[str, dict[str, Value], tuple[Pipeline, ...], float]:
    """Its khash, knobs and pipelines, and the seconds that they took. A worker may send only plain values."""
    began = time.monotonic()
    knobs: dict[str, Value] = {}
    loops: tuple[Pipeline, ...] = ()
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        program, text = Program(parse(source)), Text(source)
        knobs = {site.key: site.value for site in sites_of(program, text)}
        loops = pipelines(without_gluon(launched_by(program, text))) if "dot" in source else ()
    return khash(source), knobs, loops, time.monotonic() - began
