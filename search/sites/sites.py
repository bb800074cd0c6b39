"""A site is one place where a file can be tuned: its value now, the values it can take, and how to write one."""

import ast
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Literal

from search.ir.origins import heuristic, origins
from search.ir.tiles import Tile
from search.sites.counts import counts
from search.sites.sharing import Change, Sharing
from search.source.edits import Edit, Text
from search.source.program import FALLBACK, TL, LaunchCall, Program, argument, program_of

Value = int | str | None
Write = Callable[[Value], list[Edit]]
Kind = Literal["tile", "num_warps", "num_stages", "hint", "count"]

OPTIONS: dict[Kind, tuple[int, ...]] = {"num_warps": (1, 2, 4, 8, 16, 32), "num_stages": (1, 2, 3, 4, 5, 6)}
TRITON_DEFAULTS: dict[Kind, int] = {"num_warps": 4, "num_stages": 3}
# ptxas refuses a cache modifier and an eviction policy on one access, so the two share a knob.
_HINTS: dict[str, tuple[Value, ...]] = {
    "load": (None, "evict_first", "evict_last", ".ca", ".cg"),
    # `evict_last` on a store reads 1 to 2% faster only because more of the output is still in L2 when the clock stops.
    "store": (None, "evict_first", ".cg", ".cs", ".wt"),
}
_SMALLEST_BLOCK = 16
_HINT_KEYWORDS = ("eviction_policy", "cache_modifier")


@dataclass(frozen=True)
class Site:
    name: str
    value: Value
    """None where the file leaves it out, or computes it."""
    kernel: str
    line: int
    kind: Kind
    choices: tuple[Value, ...]
    """Empty where no other value could be right, as for a tile that must cover its axis."""
    write: Write = field(repr=False, compare=False)
    key: str = ""
    """The name, made unique in the file."""
    last_axis: bool = False
    is_side: bool = False
    """Whether it is one of several sizes of its kernel's tiles."""
    covers: bool = False
    """Whether the tile must cover an axis. A smaller one is then right for fewer sizes than the author's was."""
    is_tied: bool = False
    """Whether the file chooses this tile, but more than the grid depends on it."""
    breadth: int = 1
    """The tile's size along the sides that the kernel computes, which have no site. 1 where that is not known."""
    is_square: bool = False
    """Whether it is two sides of one tile."""


@lru_cache(maxsize=256)
def sites(source: str) -> tuple[Site, ...]:
    """Every site of a file; none if it does not parse."""
    try:
        return sites_of(program_of(source), Text(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ()


def sites_of(program: Program, text: Text) -> tuple[Site, ...]:
    found = list(_Finder(program, text).find())
    names = Counter(site.name for site in found)
    used: Counter[str] = Counter()
    for index, site in enumerate(found):
        key = site.name if names[site.name] == 1 else f"{site.kernel}.{site.name}"
        used[key] += 1
        found[index] = replace(site, key=key if used[key] == 1 else f"{key}#{used[key]}")
    return tuple(found)


@lru_cache(maxsize=256)
def sites_by_key(source: str) -> dict[str, Site]:
    return {site.key: site for site in sites(source)}


def knob_values(source: str) -> dict[str, Value]:
    return {site.key: site.value for site in sites(source)}


def with_knobs(source: str, values: Mapping[str, Value]) -> str:
    """The source with these sites set, by key. Comments and layout stay."""
    known = sites_by_key(source)
    if unknown := values.keys() - known.keys():
        raise KeyError(f"no knob called {', '.join(sorted(unknown))}; this file has {', '.join(known) or 'none'}")
    changed = [(known[key], value) for key, value in values.items() if value != known[key].value]
    return Text(source).apply(edit for site, value in changed for edit in site.write(value))


class _Finder:
    def __init__(self, program: Program, text: Text) -> None:
        self.program = program
        self.text = text
        self.sharing = Sharing(program, text)
        self.claimed: set[ast.AST] = set()

    def find(self) -> Iterator[Site]:
        program = self.program
        helpers = {program.definition(node) for kernel in program.kernels for node in program.bodies(kernel)}
        for kernel in program.tuned_kernels:
            launches = [launch for launch in program.launches if launch.kernel is kernel]
            if launches or kernel not in helpers:
                found = self.sharing.tiles(kernel)
                for tile in found:
                    yield from self._tile_sites(kernel, launches, tile, len(found) + len(tile.widths) + tile.is_square)
            if launches and program.is_gluon(kernel):
                yield from self._block_sites(kernel, launches)
            for option in OPTIONS:
                yield from self._option_sites(kernel, launches, option)
            yield from self._count_sites(kernel, launches)
            yield from self._hint_sites(kernel)

    def _unclaimed(self, values: list[ast.expr]) -> list[ast.expr]:
        found = dict.fromkeys(origin for value in values for origin in origins(self.program, value))
        fresh = [origin for origin in found if origin not in self.claimed]
        self.claimed.update(fresh)
        return fresh

    def _tile_sites(self, kernel: ast.FunctionDef, launches: list[LaunchCall], tile: Tile, axes: int) -> Iterator[Site]:
        program, sharing = self.program, self.sharing
        given = [size for launch in launches or (None,) for size in sharing.sizes(kernel, launch, tile)]
        blank = Site(tile.name, None, kernel.name, tile.root.lineno, "tile", (), lambda value: [], covers=tile.covers)
        blank = replace(blank, last_axis=tile.last_axis, is_side=axes > 1, breadth=self._breadth(launches, tile))
        blank = replace(blank, is_square=tile.is_square)
        if not given:
            # A decorator or a caller in another file gives it. Pinning an autotuner brings the value into this one.
            yield blank

        def site(decided: list[ast.expr], sizes: list[ast.expr], write: Write | None, covers: bool) -> Site:
            first, *others = decided
            value = None if others else program.constant(first)
            is_free = all(self._is_choice(kernel, origin, sizes, covers) for origin in decided)
            found = replace(blank, value=value, line=first.lineno, write=write or _refuse, covers=covers)
            if is_free and write and not (covers and others):
                return replace(found, choices=_tile_choices(value, axes, self._has_dot(kernel)))
            return replace(found, is_tied=is_free and not write)

        apart: dict[LaunchCall, None] = {}
        for origin in self._unclaimed(given):
            own = [launch for launch in launches if origin in sharing.origins(launch, tile)]
            # The values in an autotuner's configs are one site.
            configured = sharing.configured(kernel, tile.name) if isinstance(tile.root, ast.arg) else []
            places = dict.fromkeys(configured or [origin, *tile.copies], 0)
            places |= {at: offset for launch in own for at, offset in sharing.copies(launch, origin).items()}
            if sharing.change(own, tile, {origin, *places}) is Change.AT_LAUNCH:
                self.claimed.remove(origin)
                apart |= dict.fromkeys(own)
                continue
            covers = tile.covers or any(sharing.is_covered_by(launch, places) for launch in program.launches)
            yield site([origin], given, partial(_write_all, [self._number(*place) for place in places.items()]), covers)
        for launch in apart:
            sizes, grid = sharing.sizes(kernel, launch, tile), sharing.own_grid(launch, tile)
            write = None if grid is None else partial(self._at_launch, launch, tile.name, grid)
            yield replace(site(sharing.origins(launch, tile), sizes, write, tile.covers), line=launch.call.lineno)

    def _breadth(self, launches: list[LaunchCall], tile: Tile) -> int:
        def width(name: str) -> int:
            given = (self.program.constant(at) for launch in launches for at in self.sharing.given(launch, name))
            return 1 << (max([1, *filter(None, given)]) - 1).bit_length()

        return math.prod(map(width, tile.widths))

    def _block_sites(self, kernel: ast.FunctionDef, launches: list[LaunchCall]) -> Iterator[Site]:
        """A Gluon kernel often reads its tiles off the descriptors that the host has made. Only a name ties them."""
        program = self.program
        for call in (at for at in program.reach(*(at.call for at in launches)) if isinstance(at, ast.Call)):
            path = program.called(call).split(".")
            block = argument(call, "block_shape", 1 if path[-1] == "from_tensor" else 3)
            lists = program.values(block) if block and "TensorDescriptor" in path[-2:] else ()
            for size in (at for listed in lists for at in getattr(listed, "elts", ()) if isinstance(at, ast.Name)):
                for origin in self._unclaimed([size]):
                    if (value := program.constant(origin)) and value >= _SMALLEST_BLOCK:
                        write, choices = partial(_write_all, [self._number(origin)]), _tile_choices(value, 2, True)
                        yield Site(size.id, value, kernel.name, origin.lineno, "tile", choices, write, is_side=True)

    def _is_choice(self, kernel: ast.FunctionDef, origin: ast.expr, sizes: list[ast.expr], covers: bool) -> bool:
        """A name with no assignment behind it is a size from the caller's data, and so is a tile fitted to one."""
        program = self.program
        if program.constant(origin) is None:
            has_fallback = any(other.name.startswith(kernel.name + FALLBACK) for other in program.kernels)
            is_whole_row = has_fallback and ".bit_length()" in self.text.of(origin)
            is_given = isinstance(origin, ast.Name | ast.Attribute | ast.Subscript) or _is_measured(origin)
            return not (covers or is_whole_row or is_given)
        bounds = (at for at in program.reach(*sizes) if program.called(at) in ("builtins.min", "builtins.max"))
        return not (covers and any(origin in origins(program, at) for at in bounds if isinstance(at, ast.Call)))

    def _at_launch(self, launch: LaunchCall, name: str, grid: list[Edit], value: Value) -> list[Edit]:
        given = self.sharing.passed(launch, name)
        return [
            *grid,
            *_write_all([self._number(given) if given else partial(self._keyword, launch.call, name)], value),
        ]

    def _has_dot(self, kernel: ast.FunctionDef) -> bool:
        return self.sharing.kernel(kernel).multiplies

    def _number(self, node: ast.expr, offset: int = 0) -> Callable[[Value], Edit]:
        return lambda value: self.text.replace(node, str(int(value or 0) + offset))

    def _option_sites(self, kernel: ast.FunctionDef, launches: list[LaunchCall], name: Kind) -> Iterator[Site]:
        def site(value: Value, line: int, calls: list[ast.Call]) -> Site:
            edits = [partial(self._keyword, call, name) for call in calls]
            return Site(name, value, kernel.name, line, name, OPTIONS[name], partial(_write_all, edits))

        if configs := self.program.configs(kernel):
            position = 1 + list(OPTIONS).index(name)
            given = argument(configs[0], name, position)
            value = self.program.constant(origins(self.program, given)[0]) if given else None
            if all(len(config.args) <= position for config in configs):
                yield site(value, (given or configs[0]).lineno, configs)
            return
        for launch in launches:
            values = self.sharing.given(launch, name) or heuristic(self.program, kernel, name)
            for origin in self._unclaimed(values):
                write = partial(_write_all, [self._number(origin)])
                choices = OPTIONS[name] if self.sharing.is_contained([launch], name, origin) else ()
                yield Site(name, self.program.constant(origin), kernel.name, origin.lineno, name, choices, write)
            if not values and launch.call not in self.claimed:
                yield site(None, launch.call.lineno, [launch.call])
        if name == list(OPTIONS)[-1]:
            self.claimed.update(launch.call for launch in launches)

    def _keyword(self, call: ast.Call, name: str, value: Value) -> Edit:
        return self.text.set_keyword(call, name, str(value))

    def _count_sites(self, kernel: ast.FunctionDef, launches: list[LaunchCall]) -> Iterator[Site]:
        for name, holder, choices in counts(self.sharing.kernel(kernel)):
            given = (
                [holder]
                if isinstance(holder, ast.expr)
                else [v for at in launches for v in self.sharing.given(at, name)]
            )
            for origin in self._unclaimed(given):
                if (value := self.program.constant(origin)) is not None:
                    write = partial(_write_all, [self._number(origin)])
                    free = sorted({*choices, value}) if self.sharing.is_contained(launches, name, origin) else ()
                    yield Site(name, value, kernel.name, origin.lineno, "count", tuple(free), write)

    def _hint_sites(self, kernel: ast.FunctionDef) -> Iterator[Site]:
        numbers: Counter[str] = Counter()
        calls = [node for node in self.program.under(kernel) if isinstance(node, ast.Call)]
        for call in sorted(calls, key=lambda call: (call.lineno, call.col_offset)):
            access = self.program.called(call).removeprefix(TL)
            if access not in _HINTS:
                continue
            numbers[access] += 1
            given = [keyword.value for keyword in call.keywords if keyword.arg in _HINT_KEYWORDS]
            literals = [node.value for node in given if isinstance(node, ast.Constant)]
            if len(literals) == len(given) and len(call.args) <= 3 and not argument(call, "volatile"):
                value = next((str(literal) for literal in literals if literal), None)
                name = f"{access}{numbers[access]}_hint"
                yield Site(name, value, kernel.name, call.lineno, "hint", _HINTS[access], partial(self._hint, call))

    def _hint(self, call: ast.Call, value: Value) -> list[Edit]:
        wanted = value and _HINT_KEYWORDS[str(value).startswith(".")]
        others = [keyword for keyword in call.keywords if keyword.arg in _HINT_KEYWORDS and keyword.arg != wanted]
        edits = [self.text.drop_keyword(call, keyword, '""') for keyword in others]
        return [*edits, self.text.set_keyword(call, str(wanted), f'"{value}"')] if wanted else edits


def _is_measured(node: ast.expr) -> bool:
    match node:
        case ast.Call(ast.Attribute(attr="size" | "stride" | "numel") | ast.Name("len")):
            return True
    return False


def _refuse(value: Value) -> list[Edit]:
    raise ValueError("this tile cannot change: a launch that shares it would not follow")


def _write_all(edits: Sequence[Callable[[Value], Edit]], value: Value) -> list[Edit]:
    if not isinstance(value, int):
        raise ValueError(f"this knob takes an integer, not {value!r}")
    return [edit(value) for edit in edits]


def _tile_choices(value: int | None, axes: int, has_dot: bool) -> tuple[Value, ...]:
    # `tl.dot` needs 16 a side, and a 256×256 accumulator already fills an SM's registers.
    low, high = (4, 8) if has_dot else (5, 15) if axes == 1 else (0, 14)
    return tuple(sorted({2**power for power in range(low, high + 1)} | ({value} if value else set())))
