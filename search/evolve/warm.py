"""Warm start: the winners of earlier runs suggest first candidates. None is trusted; each is measured again."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.values.verdict import Shape, shape_from
from search.evolve.focus import Focus
from search.moves import MOVES, Action, Move, NotApplicable
from search.moves.knob import fits
from search.record.trial import Trial
from search.sites.sites import Site, Value, sites, with_knobs
from search.source.canonical import khash
from search.source.interface import interface
from taxonomy.vocabulary import UNKNOWN, Label

_MOST = 4
_STRUCTURAL = {move.name for move in MOVES if move.structural}


@dataclass(frozen=True)
class Lesson:
    """An earlier winner on one shape."""

    seed_khash: str
    l1: str
    l2: str
    shape: Shape
    source: str
    rewrites: tuple[Action, ...] = ()
    """The structural moves in its lineage, in order. Release 0.1 recorded their names alone."""
    interface: tuple[str, ...] = ()
    """Its seed's. Under other names, its source would take a caller's keywords differently."""


def lessons_in(folders: Sequence[Path]) -> list[Lesson]:
    from search.offline.run import open_runs  # Arrow is slow to import.

    found = []
    for run in open_runs(folders):
        chains = [run.ancestry(row) for shape in run.shapes if (row := run.winner(shape)) is not None]
        rows = run.whole(sorted({int(run.trial[row]) for chain in chains for row in chain}))
        for chain in (chain for chain in chains if len(chain) > 1):
            first, *steps = (rows[int(run.trial[row])] for row in chain)
            rewrites = tuple(_action(step) for step in steps if step["move"] in _STRUCTURAL)
            shape = shape_from(steps[-1]["shape"])
            label = _unless_by_name(first["l1"], first["l2"], first["label_source"])
            # The stored hash is that of the release that wrote the run.
            seed = first["source"]
            found.append(Lesson(khash(seed), *label, shape, steps[-1]["source"], rewrites, interface(seed)))
    return found


def suggestions(lessons: Sequence[Lesson], seed: Trial, moves: Sequence[Move]) -> list[str]:
    """From the same kernel first, then from the same class; and among those from the most alike shapes."""
    by_name = {move.name: move for move in moves}
    l1, l2 = _unless_by_name(seed.l1, seed.l2, seed.label_source)
    kin = [at for at in lessons if at.seed_khash == seed.khash or at.l1 == l1 != "other"]
    kin.sort(key=lambda at: (at.seed_khash != seed.khash, at.l2 != l2, _distance(at.shape, seed.shape)))
    found: dict[str, None] = {}
    for lesson in kin[: 2 * _MOST]:
        is_same = lesson.seed_khash == seed.khash and lesson.interface == interface(seed.source)
        is_whole = is_same and by_name.keys() >= {action.move for action in lesson.rewrites}
        found[lesson.source if is_whole else _imitation(lesson, seed, by_name)] = None
    return [source for source in found if source != seed.source][:_MOST]


def _action(row: Mapping[str, Any]) -> Action:
    return Action.from_json(row["action"]) if row["action"] else Action(row["move"])


def _unless_by_name(l1: str, l2: str, label_source: str) -> Label:
    return UNKNOWN if label_source == "name" else (l1, l2)


def _imitation(lesson: Lesson, seed: Trial, moves: dict[str, Move]) -> str:
    """The lesson's rewrites where they apply, then its sizes: by name, or else by their order in the kernel."""
    source = seed.source
    for wanted in (action for action in lesson.rewrites if action.move in moves):
        move, focus = moves[wanted.move], Focus(source, seed.launches)
        likeness = {
            at: (at == wanted, focus.of_action(at), at.target == wanted.target, at.arguments == wanted.arguments)
            for at in move.actions(source)
        }
        with suppress(NotApplicable):
            source = move.take(source, max(likeness, key=likeness.__getitem__)) if likeness else source
    values: dict[str, Value] = {}
    share = Focus(source, seed.launches).of_site
    for kind in ("tile", "num_warps", "num_stages", "count"):
        ours, theirs = ([site for site in sites(text) if site.kind == kind] for text in (source, lesson.source))
        for site, by_order in zip(ours, theirs if len(theirs) == len(ours) else [None] * len(ours), strict=True):
            twin: Site | None = next((other for other in theirs if other.name == site.name), by_order)
            if twin and twin.value is not None and twin.value in site.choices and share(site):
                values[site.key] = twin.value
    return with_knobs(source, values) if fits(source, values) else source


def _distance(first: Shape, second: Shape) -> tuple[float, ...]:
    """The last axis decides most about a tile."""
    pairs = [(math.prod(first[-1:]), math.prod(second[-1:])), (math.prod(first), math.prod(second))]
    return tuple(abs(math.log2(max(one, 1) / max(other, 1))) for one, other in pairs)
