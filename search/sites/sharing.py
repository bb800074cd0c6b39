"""Who else a tile size reaches, and how to change it so that no launch is left with a grid for another size.

    grid = (triton.cdiv(n, 64),)                grid = (triton.cdiv(n, 64),)
    kernel[grid](x, n, BLOCK=64)           ->   kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, n, BLOCK=256)
    ctx.grid = grid                             ctx.grid = grid

The gate vouches only for the launches that it runs. So a size that goes further is changed at the launch alone where
that can be done, else where it is decided if every launch that it reaches follows it, and else not at all.
"""

import ast
import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Any

from search.ir.dependence import Dependence
from search.ir.graph import graph_of
from search.ir.kernel import Kernel
from search.ir.launch import Launch
from search.ir.origins import entries, heuristic, origins
from search.ir.tiles import Tile, tiles
from search.source.edits import Edit, Text
from search.source.program import LaunchCall, Program, argument, passed
from search.source.scopes import default_of, parameters

Copies = dict[ast.expr, int]
"""The literals that repeat a tile size, each with how far it is from that size."""
_BRANCHES = (ast.If, ast.IfExp, ast.For, ast.While, ast.Try, ast.match_case, ast.FunctionDef, ast.Lambda)


class Change(Enum):
    AT_ORIGIN = auto()
    AT_LAUNCH = auto()


@dataclass(frozen=True)
class _Inputs:
    """What is behind a launch's grid, and behind each of its arguments."""

    grid: set[ast.AST]
    arguments: dict[str, set[ast.AST]]


class _Unspellable(Exception):
    pass


class Sharing:
    def __init__(self, program: Program, text: Text) -> None:
        self._program, self._text, self._dependence = program, text, Dependence(program)
        self.kernel = cache(lambda node: Kernel(program, text, node))
        self.tiles = cache(lambda node: tiles(self.kernel(node)))
        self._passed = cache(lambda launch: Launch(graph_of(program), launch).passed)
        self.sizes, self.origins = cache(self._find_sizes), cache(self._find_origins)
        self._everything = cache(self._find_everything)
        self._inputs, self._copies = cache(self._find_inputs), cache(self._find_copies)

    def configured(self, kernel: ast.FunctionDef, name: str) -> list[ast.expr]:
        tables = filter(None, (argument(config, "kwargs", 0) for config in self._program.configs(kernel)))
        return [value for table in tables for value in entries(self._program, table, name)]

    def passed(self, launch: LaunchCall, name: str) -> ast.expr | None:
        """By keyword or by position, which may be in a tuple behind a `*`."""
        if not any(isinstance(at, ast.Starred) for at in launch.call.args):
            return passed(launch.call, launch.kernel, name)
        found = self._passed(launch).get(name)
        return found.node if found and found.keyword != "**" else None

    def given(self, launch: LaunchCall, name: str) -> list[ast.expr]:
        if value := self.passed(launch, name):
            return [value]
        tables = [keyword.value for keyword in launch.call.keywords if keyword.arg is None]
        return [value for table in tables for value in entries(self._program, table, name)]

    def _find_sizes(self, kernel: ast.FunctionDef, launch: LaunchCall | None, tile: Tile) -> list[ast.expr]:
        """The expressions that give a tile its size in a launch. Of an autotuner's, the first speaks for all."""
        if not isinstance(tile.root, ast.arg):
            return [tile.root]
        return (
            self.configured(kernel, tile.name)[:1]
            or (self.given(launch, tile.name) if launch else [])
            or heuristic(self._program, kernel, tile.name)
            or list(filter(None, [default_of(kernel, tile.root)]))
        )

    def _find_origins(self, launch: LaunchCall, tile: Tile) -> list[ast.expr]:
        return [at for size in self.sizes(launch.kernel, launch, tile) for at in origins(self._program, size)]

    def copies(self, launch: LaunchCall, origin: ast.expr) -> Copies:
        return self._copies(launch).get(origin, {})

    def change(self, own: list[LaunchCall], tile: Tile, places: Collection[ast.AST]) -> Change:
        """How to change a size that `own` take as this tile, and that is written at these places."""
        users = [launch for launch in self._program.launches if launch in own or self._reaches(launch, places)]
        stays, together = self._dependence.leaving.isdisjoint(places), self._run_together(users)
        covered = any(self.is_covered_by(launch, places) for launch in users if launch not in own)
        follow = not covered and all(self._follows(launch, places) for launch in users)
        if stays and together and follow:
            return Change.AT_ORIGIN
        if not stays or all(self.own_grid(launch, tile) is not None for launch in own):
            return Change.AT_LAUNCH
        is_literal = all(self._program.constant(at) is not None for at in places if isinstance(at, ast.expr))
        seen = together and all(self._follows(launch, places) for launch in own) and (is_literal or not covered)
        return Change.AT_ORIGIN if follow or seen else Change.AT_LAUNCH

    def is_contained(self, own: list[LaunchCall], name: str, origin: ast.expr) -> bool:
        """For a knob that is no tile: whether other launches get it only as the same setting, or run with its own."""
        others = [
            launch
            for launch in self._program.launches
            if launch not in own and self._reaches(launch, [origin], but=name)
        ]
        return not others or self._run_together([*own, *others])

    def is_covered_by(self, launch: LaunchCall, places: Collection[ast.AST]) -> bool:
        """Whether the size is that of a tile that must cover its axis, and not the axis that the tile is fitted to."""
        if not self._reaches(launch, places):
            return False
        for tile in (tile for tile in self.tiles(launch.kernel) if tile.covers):
            behind = self._dependence.behind(self.sizes(launch.kernel, launch, tile), tensors=False)
            fits = [at for at in behind if _rounds_up(at) and not any(self._program.holds(p, at) for p in places)]
            if not behind.isdisjoint(places) and self._dependence.behind(fits).isdisjoint(places):
                return True
        return False

    def own_grid(self, launch: LaunchCall, tile: Tile) -> list[Edit] | None:
        """The edits after which the launch's argument alone sets the tile. None if more than its grid depends on it."""
        kernel, inputs = launch.kernel, self._inputs(launch)
        if not isinstance(tile.root, ast.arg) or self.configured(kernel, tile.name):
            return None
        is_hidden = any(not at.arg for at in launch.call.keywords) or ast.Starred in map(type, launch.call.args)
        is_direct = self.passed(launch, tile.name) in (*launch.call.args, *(at.value for at in launch.call.keywords))
        if heuristic(self._program, kernel, tile.name) or (is_hidden and not is_direct):
            return None
        places, sides = self._places(launch, tile), {other.name for other in self.tiles(kernel)}
        if not places or any(name not in sides and behind & places for name, behind in inputs.arguments.items()):
            return None
        if inputs.grid.isdisjoint(places):
            return [] if not tile.needs_grid or self._asks_for(launch, tile) else None
        try:
            return [self._text.replace(launch.grid, self._grid_function(launch))]
        except _Unspellable:
            return None

    def _places(self, launch: LaunchCall, tile: Tile) -> set[ast.AST]:
        return {at for origin in self.origins(launch, tile) for at in (origin, *self.copies(launch, origin))}

    def _find_inputs(self, launch: LaunchCall) -> _Inputs:
        behind, kernel = self._dependence.behind, launch.kernel
        given: dict[str, list[ast.expr]] = {at.arg: self.given(launch, at.arg) for at in parameters(kernel)}
        given |= {tile.name: self.sizes(kernel, launch, tile) for tile in self.tiles(kernel)}
        if any(isinstance(value, ast.Starred) for value in launch.call.args):
            known = [value for values in given.values() for value in values]
            unknown = [at.node for at in graph_of(self._program).value(launch.call).data if at.node not in known]
            given["*"] = [node for node in unknown if node and not isinstance(self._program.parent[node], ast.keyword)]
        return _Inputs(behind([launch.grid]), {name: behind(values) for name, values in given.items()})

    def _find_everything(self, launch: LaunchCall) -> set[ast.AST]:
        """More than is behind its inputs, but quicker to find. It rules out most launches, such as a fallback's."""
        program, kernel, call = self._program, launch.kernel, launch.call
        names = (node for node in program.bodies(kernel) if type(node) is ast.Name and node in program.binding)
        outer = [name for name in names if program.binding[name].scope.node not in program.kernels]
        own = [*kernel.decorator_list, *kernel.args.defaults, *(at for at in outer if not program.dotted(at))]
        return self._dependence.behind([launch.grid, *call.args, *call.keywords, *own])

    def _reaches(self, launch: LaunchCall, places: Collection[ast.AST], but: str = "") -> bool:
        if self._everything(launch).isdisjoint(places):
            return False
        inputs = self._inputs(launch)
        arguments = (behind for name, behind in inputs.arguments.items() if name != but)
        return any(not behind.isdisjoint(places) for behind in (inputs.grid, *arguments))

    def _run_together(self, launches: list[LaunchCall]) -> bool:
        """Whether a call that runs one runs them all."""
        program = self._program

        def path(call: ast.Call) -> tuple[object, ...]:
            branches = (at for at in program.ancestors(call) if isinstance(at, _BRANCHES))
            return tuple((at, program.is_in_else(at, call)) for at in branches)

        lines = [launch.call.lineno for launch in launches]
        if len({path(launch.call) for launch in launches}) > 1:
            return False
        exits = (node.lineno for node in program.nodes if type(node) is ast.Return) if len(lines) > 1 else ()
        return not any(min(lines) < line < max(lines) for line in exits)

    def _follows(self, launch: LaunchCall, places: Collection[ast.AST]) -> bool:
        """Whether the launch is told of the new size, and its grid and its tiles then still agree."""
        inputs, kernel = self._inputs(launch), launch.kernel
        moves = not inputs.grid.isdisjoint(places)
        for tile in (tile for tile in self.tiles(kernel) if tile.needs_grid and not self._asks_for(launch, tile)):
            if inputs.arguments[tile.name].isdisjoint(places):
                if moves and inputs.grid.isdisjoint(self._places(launch, tile).difference(places)):
                    return False
            elif not moves:
                return False
        numbers = [size for tile in self.tiles(kernel) for size in self.sizes(kernel, launch, tile)]
        numbers += [*launch.call.args, *(keyword.value for keyword in launch.call.keywords)]
        return not self._dependence.behind(numbers, tensors=False).isdisjoint(places)

    def _asks_for(self, launch: LaunchCall, tile: Tile) -> bool:
        """Whether the grid is a function that reads the tile's size, as one from another file is taken to."""
        behind = self._inputs(launch).grid
        is_foreign = any(self._program.dotted(at) for at in self._program.values(launch.grid)) or not any(
            isinstance(at, ast.Tuple | ast.List) for at in behind
        )
        return is_foreign or any(isinstance(at, ast.Constant) and at.value == tile.name for at in behind)

    def _find_copies(self, launch: LaunchCall) -> dict[ast.expr, Copies]:
        """Where the grid repeats a tile size as a literal, as in `cdiv(n, 256)` or `(n + 255) // 256`."""
        program, found = self._program, dict[ast.expr, Copies]()
        behind, arguments = self._inputs(launch).grid, [*launch.call.args, *(at.value for at in launch.call.keywords)]
        passed_on = {program.binding.get(node) for value in arguments for node in ast.walk(value)} - {None}
        reached = [node for node in program.reach(launch.grid) if node in behind]
        divisions = [at for at in self._divisions(reached) if program.binding.get(at[2]) not in passed_on]
        grid = next((at for at in reached if isinstance(at, ast.Tuple | ast.List)), None)
        axes = [program.reach(size) for size in grid.elts] if grid else []
        # Of two tiles of one size, each takes the division on its own axis. On one axis it takes that of its extent.
        ranked = sorted(self.tiles(launch.kernel), key=lambda tile: (not tile.axes, not tile.extents))
        for tile, origin in ((at, origin) for at in ranked for origin in self.origins(launch, at)):
            if (value := program.constant(origin)) is None or origin in behind or origin in found:
                continue
            matching = [division for division in divisions if program.constant(division[2]) == value]
            if matching and sum(program.constant(given) == value for given in arguments) > 1:
                own = {node for axis, nodes in enumerate(axes) if axis in tile.axes for node in nodes}
                extents = list(filter(None, (passed(launch.call, launch.kernel, at) for at in tile.extents)))
                matching = [max(matching, key=lambda at: (at[0] in own, self._likeness(at[1], extents)))]
            found[origin] = {}
            for division in matching:
                divisions.remove(division)
                node, numerator, divisor = division
                found[origin][divisor] = 0
                for term in ast.walk(numerator) if isinstance(node, ast.BinOp) else []:
                    number = program.constant(term) if isinstance(term, ast.Constant | ast.Name) else None
                    if isinstance(term, ast.expr) and number in (value, value - 1):
                        found[origin][term] = (number or 0) - value
        return found

    def _likeness(self, size: ast.expr, others: list[ast.expr]) -> float:
        """The share of their parts that they have in common, counting what their names stand for."""
        reached = self._program.reach(size), self._program.reach(*others)
        one, other = ({ast.dump(at) for at in nodes if isinstance(at, ast.expr)} for nodes in reached)
        return len(one & other) / len(one | other)

    def _divisions(self, nodes: list[ast.AST]) -> Iterator[tuple[ast.AST, ast.expr, ast.expr]]:
        for node in nodes:
            match node:
                case ast.BinOp(numerator, ast.FloorDiv() | ast.Div(), divisor):
                    yield node, numerator, divisor
                case ast.Call(args=[numerator, divisor]) if ast.unparse(node.func).endswith("cdiv"):
                    yield node, numerator, divisor

    def _grid_function(self, launch: LaunchCall) -> str:
        """The grid as a function of all of the launch's tiles, so that each of them makes the very same edit."""
        program, behind = self._program, self._dependence.behind
        sides = [tile for tile in self.tiles(launch.kernel) if isinstance(tile.root, ast.arg)]
        places = {place for tile in sides for place in self._places(launch, tile)}
        taken = {at.id for at in self._inputs(launch).grid if isinstance(at, ast.Name)}
        meta = next(name for count in itertools.count() if (name := "meta" + "_" * count) not in taken)
        old_meta: list[ast.Name] = []

        def spell(node: Any) -> Any:
            if isinstance(node, ast.keyword):
                return ast.keyword(node.arg, spell(node.value))
            if not isinstance(node, ast.expr):
                return list(map(spell, node)) if isinstance(node, list) else node
            decided = origins(program, node)
            for tile in sides:
                own, size = self.origins(launch, tile), f'{meta}["{tile.name}"]'
                offsets = [copies[node] for origin in own if node in (copies := self.copies(launch, origin))]
                if offsets or decided == own:
                    return ast.Name(f"({size} - 1)" if any(offsets) else size)
            match node:
                case ast.Lambda(ast.arguments(args=[given]), body):
                    old_meta.extend(program.binding[given].reads)
                    return spell(body)
                case ast.Name() if node in old_meta:
                    return ast.Name(meta)
                case ast.Name() if behind([node]) & places:
                    return spell(self._inlined(node, launch))
                case ast.Attribute(part) | ast.Subscript(part) if (behind([node]) - behind([part])) & places:
                    raise _Unspellable
            return type(node)(**{field: spell(value) for field, value in ast.iter_fields(node)})

        return f"lambda {meta}: {ast.unparse(spell(launch.grid))}"

    def _inlined(self, name: ast.Name, launch: LaunchCall) -> ast.expr:
        """The expression behind a local, if it would mean the same at the launch."""
        program, writes = self._program, graph_of(self._program).writes(name)
        if len(writes) != 1 or not (value := program.assigned(writes[0])):
            raise _Unspellable
        scope = program.scopes[next(at for at in program.ancestors(launch.call) if at in program.scopes)]
        for read in (node for node in program.under(value) if isinstance(node, ast.Name) and node in program.binding):
            binding = program.binding[read]
            later = (at for at in binding.writes if value.lineno < getattr(at, "lineno", 0) < launch.call.lineno)
            is_its_own = program.holds(value, binding.scope.node)
            if not is_its_own and (program.lookup(scope, read.id) is not binding or any(later)):
                raise _Unspellable
        return value


def _rounds_up(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("next_power_of_2", "bit_length"))
