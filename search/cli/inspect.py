"""`khone knobs` and `khone moves`. Neither runs the file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from harness import UsageError
from harness.source.text import inspect_source, read_source
from search.cli import options
from search.cli.tables import plain, print_rows
from search.evolve.recombine import SUMMARIES
from search.moves import MOVES, Action, Move
from search.moves.knob import set_knobs, setting, tunable
from search.sites.knobs import is_left_out, obstacles
from search.sites.knobs import knobs as read_knobs
from search.sites.sites import TRITON_DEFAULTS, Kind, Site, sites
from search.source.program import program_of

_OFF = "it gives up accuracy; --allow-lossy turns it on"
_MINOR: dict[Kind, str] = {"count": "Loop and grid settings", "hint": "Cache hints"}


def knobs(file: options.File, json: options.Json = False) -> None:
    """List what can be tuned in a file, without running it.

    Tile sizes, warps and stages come first, then loop settings and cache hints, then why anything cannot be tuned.
    """
    source = _read(file)
    if json:
        options.print_json(read_knobs(source))
        return
    found = sites(source)
    if main := [site for site in found if site.kind not in _MINOR]:
        rows = [(site.name, _value(site), _choices(site), site.kernel, site.line) for site in main]
        print_rows(("knob", "value", "can be", "kernel", "line"), rows)
    elif not found:
        print("Nothing to tune.")
    for paragraph in filter(None, ("\n".join(_minor_lines(found)), "\n".join(dict.fromkeys(obstacles(source))))):
        print("\n" * bool(main) + plain(paragraph))


def moves(file: options.File, lossy: options.Lossy = False, json: options.Json = False) -> None:
    """List which rewrites apply to a file, and why the others do not.

    A move is one change that `khone run` can try: a knob's next value, or a rewrite of the kernel. The file is not run.
    """
    source = _read(file)
    # These need no more than a knob to set.
    recombining = [Move(name, summary, partial(_any_knob, name), set_knobs) for name, summary in SUMMARIES.items()]
    reasons = [(move, move.why_not(source)) for move in MOVES + recombining]
    reasons = [(move, why or _OFF * (move.lossy and not lossy)) for move, why in reasons]
    rows = [{"name": move.name, "applies": not reason, "reason": reason or move.summary} for move, reason in reasons]
    if json:
        options.print_json(rows)
    elif not program_of(source).kernels and all(why for _, why in reasons):
        # Each move's own reason would speak of a kernel that is not there.
        print("No move applies.", *map(plain, obstacles(source)), sep="\n")
    else:
        if applying := [(move.name, move.summary) for move, why in reasons if not why]:
            print_rows(("applies", "what it does"), applying)
            print()
        print_rows(("does not apply", "why"), [(move.name, why) for move, why in reasons if why])


def _any_knob(move: str, source: str) -> Iterator[Action]:
    return (setting(move, source, {site.key: site.value}) for site in tunable(source))


def _value(site: Site) -> str:
    if site.value is not None:
        return str(site.value)
    return f"unset ({TRITON_DEFAULTS[site.kind]})" if is_left_out(site) else "not a constant"


def _choices(site: Site) -> str:
    return f"{site.choices[0]} to {site.choices[-1]}" if site.choices else "fixed"


def _minor_lines(found: Sequence[Site]) -> Iterator[str]:
    for kind, title in _MINOR.items():
        kernels: dict[str, list[str]] = defaultdict(list)
        for site in (site for site in found if site.kind == kind):
            value = "" if site.value is None else f"={site.value}"
            kernels[site.kernel].append(site.name + value + " (fixed)" * (not site.choices))
        yield from (f"{title} in {kernel}: {', '.join(names)}" for kernel, names in kernels.items())


def _read(file: Path) -> str:
    source = read_source(file)
    if refused := inspect_source(source):
        raise UsageError(f"{file}: {refused.reason}")
    return source
