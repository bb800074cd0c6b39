"""What the tensor cores ask of a product's tiles, warps and stages. It gives the search its first guesses.

These knobs pay only together, and a poor setting can be 50 times as slow and take seconds to compile. The numbers are
rough, and come from recorded spaces of a matrix product and of attention on an H100.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from harness.values.verdict import Launch
from search.evolve.recombine import Changes
from search.ir.errors import NotApplicable
from search.ir.function import Branch, Region
from search.ir.kernel import Kernel, kernels, multiplying
from search.ir.operations import LOADS
from search.ir.value import Value
from search.record.trial import Trial
from search.sites import sites
from search.sites.assertions import number

Sizes = Mapping[str, int]
Setting = Mapping[str, sites.Value]

_ROWS_A_WARP, _WARPS_A_GROUP = 16, 4
# Accumulators for each thread. With fewer it mostly waits, and with more its 255 registers run out.
_FEW, _MANY, _SPILLING = 32, 128, 192
_SHALLOW = {1: 1.5, 2: 1.15}
_USUAL: dict[str, Sequence[int]] = {"tile": (32, 64, 128, 256), "num_warps": (4, 8), "num_stages": (2, 3, 4)}
_MOST_TILES = 4
_WORTH_A_TRY = math.log(1.15)


class Products:
    """One kernel's, as one of its launches has them. Raises `NotApplicable` where their sizes are unknown."""

    def __init__(self, kernel: Kernel, launch: Launch, open_sites: Sequence[sites.Site], room: float) -> None:
        """`room` is the number of elements that fit in shared memory."""
        self.name, self._room, self._programs_per_sm = kernel.name, room, launch.programs_per_sm or math.inf
        own = [at for at in open_sites if at.kernel == kernel.name and at.kind in _USUAL]
        self._own = {str(kind): usual for kind, usual in sites.TRITON_DEFAULTS.items()} | launch.constants
        self._own |= {at.name: at.value for at in own if isinstance(at.value, int) and at.name not in launch.constants}
        dots = _reached_products(kernel, self._own)
        self._shapes = list(map(_shape_of, dots))
        if not (sides := self._sides(self._own)):
            raise NotApplicable("no product is reached")
        own = [at for at in own if at.name in self._own]
        self._knobs = [at for at in own if at.kind != "tile" or self._sides(self._own | {at.name: 1024}) != sides]
        operands = dict.fromkeys(at for dot in dots for at in dot.inputs[:2])
        results = [at for at in operands if kernel.follows(at, "dot")]
        self._loaded = [at for at in operands if at not in results and kernel.follows(at, *sorted(LOADS))]
        self._is_chained, self._is_looped = bool(results), any(dot.loops for dot in dots)
        self._spread = {side for shape in self._shapes for side in shape[:2]} - {shape[2] for shape in self._shapes}
        """The sides that the grid divides by."""
        self._extents = _extents(kernel, launch.sizes | self._own)

    def strain(self, setting: Setting) -> float:
        """The logarithm of a guess at the time, up to a constant."""
        sizes = self._sizes(setting)
        sides, warps = self._sides(sizes), sizes["num_warps"]
        time = sum(m * n * k * (1 + 48 / m + 64 / n) * (1 + 8 / k) for m, n, k in sides) / sum(map(math.prod, sides))
        rows, held = min(m for m, _, _ in sides), sum(m * n for m, n, _ in sides) / (32 * warps)
        time *= 1.6 if min(rows / _ROWS_A_WARP, warps) < _WARPS_A_GROUP else 1
        time *= max(_FEW / held, 1) ** 0.5 * (1.25 if held > _MANY else 1) * max(held / _SPILLING, 1) ** 3
        # Warps that share rows have to exchange one product's result before the next can take it.
        time *= max(warps * _ROWS_A_WARP / rows, 1) ** (1 if self._is_chained else 0.2)
        time *= _SHALLOW.get(sizes["num_stages"], 1) if self._is_looped else 1
        time *= max(self._staged(sizes) / self._room, 1) ** 4
        time *= sum(map(math.prod, sides)) / sum(self._useful(shape, sizes) for shape in self._shapes)
        fewer = math.prod(self._covered(side, sizes) / self._covered(side, self._own) for side in self._spread)
        return math.log(time / min(self._programs_per_sm / fewer, 1))

    def guesses(self) -> Iterator[Changes]:
        """The settings with the least `strain`, each with other tiles.

        The best comes first, then the best that leaves room for a second program on the SM. A tile may be tied to the
        data's format or cover its axis already, so each then stays put in one guess.
        """
        own = {site.key: self._own[site.name] for site in self._knobs}
        if len(tiles := [site.key for site in self._knobs if site.kind == "tile"]) > _MOST_TILES:
            return
        choices = [[at for at in site.choices if at in (*_USUAL[site.kind], own[site.key])] for site in self._knobs]
        every = (dict(zip(own, values, strict=True)) for values in itertools.product(*choices))
        fitting = ((self.strain(at), at) for at in every if self._staged(self._sizes(at)) <= self._room)
        most = self.strain(own) + _WORTH_A_TRY
        ranked = [at for strain, at in sorted(fitting, key=lambda pair: pair[0]) if strain < most]
        small = (at for at in ranked if self._is_one_of_two(self._sizes(at)))
        held = (next((at for at in ranked if at[key] == own[key]), own) for key in tiles)
        distinct: dict[object, Setting] = {}
        for pick in (*ranked[:1], next(small, own), *held, *ranked):
            if pick != own:
                distinct.setdefault(tuple(pick[key] for key in tiles), pick)
        yield from ({key: value for key, value in at.items() if value != own[key]} for at in distinct.values())

    def _sizes(self, setting: Setting) -> Sizes:
        return self._own | {at.name: value for at in self._knobs if isinstance(value := setting.get(at.key), int)}

    def _sides(self, sizes: Sizes) -> list[tuple[int, int, int]]:
        return [(_size(m, sizes), _size(n, sizes), _size(k, sizes)) for m, n, k in self._shapes]

    def _covered(self, side: Value, sizes: Sizes) -> float:
        """How much of its axis a tile covers on average. The rest of it is masked."""
        size, extent = _size(side, sizes), self._extents.get(side)
        return extent / math.ceil(extent / size) if extent else size

    def _useful(self, shape: Sequence[Value], sizes: Sizes) -> float:
        return math.prod(self._covered(side, sizes) for side in shape)

    def _staged(self, sizes: Sizes) -> float:
        tiles = ((math.prod(_size(side, sizes) for side in at.shape or ()), at.loops) for at in self._loaded)
        return sum(elements * (sizes["num_stages"] if loops else 1) for elements, loops in tiles)

    def _is_one_of_two(self, sizes: Sizes) -> bool:
        return sizes["num_warps"] == _WARPS_A_GROUP and 2 * self._staged(sizes) < self._room


def products_in(trial: Trial, open_sites: Sequence[sites.Site], room: float) -> list[Products]:
    found, launches = [], {launch.kernel: launch for launch in reversed(trial.launches)}
    for kernel in (at for at in (kernels(trial.source) if multiplying(trial.source) else ()) if at.name in launches):
        with suppress(NotApplicable):
            found.append(Products(kernel, launches[kernel.name], open_sites, room))
    return found


def _reached_products(kernel: Kernel, sizes: Sizes) -> list[Value]:
    function = kernel.function
    places = ((at, region) for at, region in zip(function.trace, function.regions, strict=True) if at.op == "dot")
    return list(dict.fromkeys(at for at, region in places if not region or _may_run(region, sizes)))


def _extents(kernel: Kernel, sizes: Sizes) -> dict[Value, int]:
    """The length of the axis that each side of a tile runs along: the largest bound that a mask sets on it alone."""
    bounds: dict[Value, list[int]] = defaultdict(list)
    for index, bound in (test.inputs[:2] for test in kernel.values("lt")):
        if len(sides := [side for side in index.shape or () if side.integer != 1]) == 1:
            bounds[sides[0]].append(number(bound, sizes) or 0)
    # One that is not known may be the largest.
    return {side: max(own) for side, own in bounds.items() if min(own) > 0}


def _may_run(region: Region, sizes: Sizes) -> bool:
    return all(number(at.test, sizes) != 0 for at in region.outwards() if isinstance(at, Branch))


def _shape_of(dot: Value) -> tuple[Value, Value, Value]:
    """Rows, columns and depth. Where a constant picks an operand's orientation, its shape may be the other one."""
    first, second = (operand.shape or () for operand in dot.inputs[:2])
    if (len(first), len(second)) != (2, 2):
        raise NotApplicable("a product's tiles have no known shape")
    turns = [(a, b) for a in (first, first[::-1]) for b in (second, second[::-1]) if a[1] is b[0]]
    (rows, depth), (_, columns) = next(iter(turns), (first, second))
    return rows, columns, depth


def _size(side: Value, sizes: Sizes) -> int:
    if (size := number(side, sizes)) is None and (size := side.integer) is None:
        raise NotApplicable("a product's tile has no known size")
    return max(size, 1)
