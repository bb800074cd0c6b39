"""A variant's grid as an expression over its tiles, so that the grid follows a tile that the search changes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from harness.values.captured import Sample


@dataclass(frozen=True)
class Axis:
    """The product of `cdiv(size, tile)` for each tile, and of a number that the program's own grid gives."""

    tiles: dict[str, str | None]
    """For each tile, the argument that holds its size. None where only the program's grid function knows."""
    is_whole: bool
    """Whether that number is always 1."""


def axes_of(samples: Sequence[Sample], free: Collection[str], by_program: Collection[str]) -> list[Axis]:
    """`free` are the tiles that the search may change."""
    first, axes = samples[0], []
    waiting = [name for name in first["static"] if name in free and name in by_program]
    for axis in range(len(first["grid"])):
        rests, tiles = [sample["grid"][axis] for sample in samples], dict[str, str | None]()
        for tile in (name for name in first["static"] if name in free):
            sizes = _extents(samples, axis, tile) if first["extents"] is not None else None
            if not sizes and tile in waiting and first["extents"] is None:
                sizes = _guessed(samples, tile, free, rests)
            if sizes:
                waiting = [name for name in waiting if name != tile]
                tiles[tile] = next((name for name in _integers(first, free) if _column(samples, name) == sizes), None)
                rests = [rest // count for rest, count in zip(rests, _counts(samples, sizes, tile), strict=True)]
        axes.append(Axis(tiles, set(rests) == {1}))
    return axes


def _extents(samples: Sequence[Sample], axis: int, tile: str) -> list[int] | None:
    sizes = [(sample["extents"] or [])[axis].get(tile, 1) for sample in samples]
    return sizes if set(sizes) != {1} else None


def _guessed(samples: Sequence[Sample], tile: str, free: Collection[str], rests: Sequence[int]) -> list[int] | None:
    """For a grid of plain numbers: an argument whose count of tiles goes into the axis in every launch.

    A wrong guess costs a few trials. A launch on which it does not hold is never served.
    """
    fitting = []
    for name in _integers(samples[0], free):
        counts = _counts(samples, sizes := _column(samples, name), tile)
        is_factor = min(counts) > 0 and all(rest % count == 0 for rest, count in zip(rests, counts, strict=True))
        # Constants are round numbers, and many a count of tiles would go into an axis by chance.
        if is_factor and max(counts) > 1 and (name not in samples[0]["static"] or counts == list(rests)):
            fitting.append((counts == list(rests), "stride" not in name, sum(counts), sizes))
    return max(fitting, key=lambda found: found[:3])[3] if fitting else None


def _integers(sample: Sample, but: Collection[str]) -> list[str]:
    """The arguments that may hold a size. One that is passed at run time comes first."""
    names = [name for name in sample["integers"] if name in sample["parameters"] or name in sample["static"]]
    return sorted((name for name in names if name not in but), key=lambda at: ("stride" in at, at in sample["static"]))


def _column(samples: Sequence[Sample], name: str) -> list[int]:
    return [sample["integers"][name] for sample in samples]


def _counts(samples: Sequence[Sample], sizes: Sequence[int], tile: str) -> list[int]:
    return [-(-size // step) for size, step in zip(sizes, _column(samples, tile), strict=True)]
