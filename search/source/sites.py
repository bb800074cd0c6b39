"""A site is one place where a file can be tuned: its value now, the values it can take, and how to write one."""

import ast
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Literal

from search.source.counts import counts
from search.source.edits import Edit, Text
from search.source.origins import entries, origins
from search.source.program import TL, Launch, Program, argument, passed, program_of
from search.source.scopes import default_of
from search.source.tiles import Tile, tiles

Value = int | str | None
Kind = Literal["tile", "num_warps", "num_stages", "hint", "count"]

OPTIONS: dict[Kind, tuple[int, ...]] = {"num_warps": (1, 2, 4, 8, 16, 32), "num_stages": (1, 2, 3, 4, 5, 6)}
TRITON_DEFAULTS: dict[Kind, int] = {"num_warps": 4, "num_stages": 3}
# ptxas refuses a cache modifier and an eviction policy on one access, so the two share a knob.
_HINTS: dict[str, tuple[Value, ...]] = {
    "load": (None, "evict_first", "evict_last", ".ca", ".cg"),
    # `evict_last` on a store reads 1 to 2% faster only because more of the output is still in L2 when the clock stops.
    "store": (None, "evict_first", ".cg", ".cs", ".wt"),
}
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
    write: Callable[[Value], list[Edit]] = field(repr=False, compare=False)
    key: str = ""
    """The name, made unique in the file."""
    last_axis: bool = False
    is_side: bool = False
    """Whether it is one of several sizes of its kernel's tiles."""


@lru_cache(maxsize=256)
def sites(source: str) -> tuple[Site, ...]:
    """Every site of a file; none if it does not parse."""
    try:
        found = list(_Finder(program_of(source), Text(source)).find())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ()
    names = Counter(site.name for site in found)
    used: Counter[str] = Counter()
    for index, site in enumerate(found):
        key = site.name if names[site.name] == 1 else f"{site.kernel}.{site.name}"
        used[key] += 1
        found[index] = replace(site, key=key if used[key] == 1 else f"{key}#{used[key]}")
    return tuple(found)


def knob_values(source: str) -> dict[str, Value]:
    return {site.key: site.value for site in sites(source)}


def with_knobs(source: str, values: Mapping[str, Value]) -> str:
    """The source with these sites set, by key. Comments and layout stay."""
    known = {site.key: site for site in sites(source)}
    if unknown := values.keys() - known.keys():
        raise KeyError(f"no knob called {', '.join(sorted(unknown))}; this file has {', '.join(known) or 'none'}")
    changed = [(known[key], value) for key, value in values.items() if value != known[key].value]
    return Text(source).apply(edit for site, value in changed for edit in site.write(value))


class _Finder:
    def __init__(self, program: Program, text: Text) -> None:
        self.program = program
        self.text = text
        self.claimed: set[ast.AST] = set()

    def find(self) -> Iterator[Site]:
        program = self.program
        helpers = {program.definition(node) for kernel in program.kernels for node in program.bodies(kernel)}
        for kernel in program.tuned_kernels:
            launches = [launch for launch in program.launches if launch.kernel is kernel]
            if launches or kernel not in helpers:
                found = tiles(program, kernel)
                for tile in found:
                    yield from self._tile_sites(kernel, launches, tile, len(found))
            for option in OPTIONS:
                yield from self._option_sites(kernel, launches, option)
            yield from self._count_sites(kernel, launches)
            yield from self._hint_sites(kernel)

    def _configured(self, kernel: ast.FunctionDef, name: str) -> list[ast.expr]:
        tables = filter(None, (argument(config, "kwargs", 0) for config in self.program.configs(kernel)))
        return [value for table in tables for value in entries(self.program, table, name)]

    def _given(self, launch: Launch, name: str) -> list[ast.expr]:
        if value := passed(launch.call, launch.kernel, name):
            return [value]
        tables = [keyword.value for keyword in launch.call.keywords if keyword.arg is None]
        return [value for table in tables for value in entries(self.program, table, name)]

    def _heuristic(self, kernel: ast.FunctionDef, name: str) -> list[ast.expr]:
        decorator = self.program.wrapper(kernel, "heuristics")
        table = decorator and argument(decorator, "values", 0)
        rules = entries(self.program, table, name) if table else []
        return [rule.body for rule in rules if isinstance(rule, ast.Lambda)]

    def _unclaimed(self, values: list[ast.expr]) -> list[ast.expr]:
        found = dict.fromkeys(origin for value in values for origin in origins(self.program, value))
        fresh = [origin for origin in found if origin not in self.claimed]
        self.claimed.update(fresh)
        return fresh

    def _tile_sites(self, kernel: ast.FunctionDef, launches: list[Launch], tile: Tile, axes: int) -> Iterator[Site]:
        program, root = self.program, tile.root
        configured = self._configured(kernel, tile.name) if isinstance(root, ast.arg) else []
        if isinstance(root, ast.arg):
            given = [value for launch in launches for value in self._given(launch, root.arg)]
            given = given or self._heuristic(kernel, root.arg) or list(filter(None, [default_of(kernel, root)]))
        else:
            given = [root]
        if not (configured or given):
            # A decorator or a caller in another file gives it. Pinning an autotuner brings the value into this one.
            yield Site(
                tile.name, None, kernel.name, root.lineno, "tile", (), lambda value: [], last_axis=tile.last_axis
            )
        # The values in an autotuner's configs are one site, and the first speaks for it.
        for origin in self._unclaimed(configured[:1] or given):
            value = program.constant(origin)
            places = configured or [origin, *tile.copies]
            edits = [self._number(place) for place in places]
            edits += [edit for launch in launches for edit in self._grid_copies(launch, origin, value)]
            # A name with no assignment behind it is a size from the caller's data, not a choice.
            is_choice = value is not None or not isinstance(origin, ast.Name | ast.Attribute | ast.Subscript)
            free = is_choice and (tile.stepped or value is not None)
            choices = _tile_choices(value, axes, self._has_dot(kernel)) if free else ()
            site = Site(tile.name, value, kernel.name, origin.lineno, "tile", choices, partial(_write_all, edits))
            yield replace(site, last_axis=tile.last_axis, is_side=axes > 1)

    def _has_dot(self, kernel: ast.FunctionDef) -> bool:
        return any(type(n) is ast.Call and self.program.called(n) == TL + "dot" for n in self.program.bodies(kernel))

    def _number(self, node: ast.expr, offset: int = 0) -> Callable[[Value], Edit]:
        return lambda value: self.text.replace(node, str(int(value or 0) + offset))

    def _grid_copies(self, launch: Launch, origin: ast.expr, value: int | None) -> Iterator[Callable[[Value], Edit]]:
        """Edits for a grid that repeats the tile size as a literal, as in `cdiv(n, 256)` or `(n + 255) // 256`."""
        program = self.program
        reached = program.reach(launch.grid)
        if value is None or origin in reached:
            return
        for node in reached:
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv | ast.Div):
                numerator, divisor = node.left, node.right
            elif isinstance(node, ast.Call) and program.called(node).endswith("cdiv") and len(node.args) == 2:
                numerator, divisor = node.args
            else:
                continue
            if program.constant(divisor) != value or divisor in self.claimed or self._feeds_launch(launch, divisor):
                continue
            self.claimed.add(divisor)
            yield self._number(divisor)
            for term in ast.walk(numerator) if isinstance(node, ast.BinOp) else []:
                if isinstance(term, ast.Constant | ast.Name) and (number := program.constant(term)) in (
                    value,
                    value - 1,
                ):
                    yield self._number(term, (number or 0) - value)
            # Two tiles of one size are taken to appear in the grid in the order of the signature.
            if sum(program.constant(given) == value for given in _arguments(launch.call)) > 1:
                return

    def _feeds_launch(self, launch: Launch, node: ast.expr) -> bool:
        binding = self.program.binding.get(node)
        return binding is not None and not set(binding.reads).isdisjoint(ast.walk(ast.Tuple(_arguments(launch.call))))

    def _option_sites(self, kernel: ast.FunctionDef, launches: list[Launch], name: Kind) -> Iterator[Site]:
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
            values = self._given(launch, name) or self._heuristic(kernel, name)
            for origin in self._unclaimed(values):
                write = partial(_write_all, [self._number(origin)])
                yield Site(name, self.program.constant(origin), kernel.name, origin.lineno, name, OPTIONS[name], write)
            if not values and launch.call not in self.claimed:
                yield site(None, launch.call.lineno, [launch.call])
        if name == list(OPTIONS)[-1]:
            self.claimed.update(launch.call for launch in launches)

    def _keyword(self, call: ast.Call, name: str, value: Value) -> Edit:
        return self.text.set_keyword(call, name, str(value))

    def _count_sites(self, kernel: ast.FunctionDef, launches: list[Launch]) -> Iterator[Site]:
        for name, holder, choices in counts(self.program, kernel, launches):
            given = [holder] if isinstance(holder, ast.expr) else [v for at in launches for v in self._given(at, name)]
            for origin in self._unclaimed(given):
                if (value := self.program.constant(origin)) is not None:
                    write = partial(_write_all, [self._number(origin)])
                    yield Site(
                        name, value, kernel.name, origin.lineno, "count", tuple(sorted({*choices, value})), write
                    )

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


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def _write_all(edits: Sequence[Callable[[Value], Edit]], value: Value) -> list[Edit]:
    if not isinstance(value, int):
        raise ValueError(f"this knob takes an integer, not {value!r}")
    return [edit(value) for edit in edits]


def _tile_choices(value: int | None, axes: int, has_dot: bool) -> tuple[Value, ...]:
    # `tl.dot` needs 16 a side, and a 256×256 accumulator already fills an SM's registers.
    low, high = (4, 8) if has_dot else (5, 15) if axes == 1 else (0, 14)
    return tuple(sorted({2**power for power in range(low, high + 1)} | ({value} if value else set())))
