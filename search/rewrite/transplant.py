"""One kernel's values inside another, at other indices: what is needed to make two launches one."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass

from search.ir.dimensions import Dimension
from search.ir.errors import NotApplicable
from search.ir.function import Branch
from search.ir.handover import Side
from search.ir.index import is_lane
from search.ir.kernel import Kernel, kernels
from search.ir.layouts import host_size
from search.ir.polynomial import Polynomial
from search.ir.tiles import tiles
from search.ir.value import Value
from search.rewrite.copier import Copier, joined
from search.rewrite.editor import bracket
from search.rewrite.hosts import renamed, without_leftovers
from search.rewrite.launches import LaunchEdit
from search.rewrite.rewrite import Rewrite
from search.rewrite.spelling import Speller
from search.rewrite.tidy import tidied

_IDENTITIES = {"sum": "0", "max": '-float("inf")', "min": 'float("inf")'}


class Fused:
    """A copy of one side's kernel and launch. It gets the parameters that the other side's values need."""

    def __init__(self, edit: Rewrite, side: Side, guest: Side) -> None:
        self._main, self._side, self._guest = edit, side, guest
        self.edit = Rewrite(side.kernel).importing_into(edit)
        self._launch, self._guest_launch = (LaunchEdit(edit, edit.names, at.launch) for at in (side, guest))
        self._passed: dict[tuple[object, bool], str] = {}
        sizes = {tile.name for tile in tiles(side.kernel)}
        for name, parameter in side.kernel.parameters.items():
            is_kept = len(side.kernel.program.binding[parameter.data.node].writes) == 1
            if is_kept and name not in sizes and (given := side.launch.given(name)):
                self._passed.setdefault((given, parameter.is_static), name)

    def parameter(self, parameter: Value) -> str:
        """For one of the other kernel's."""
        name = parameter.data.name
        given = self._guest.launch.given(name)
        return self._add((given, parameter.is_static), name, self._guest_launch.argument(name), parameter.is_static)

    def size(self, size: Polynomial, stem: str) -> str:
        """For a number of the host's."""
        if not size.atoms:
            return str(size.terms.get((), 0))
        value = size.value(self.edit.kernel.table)
        return self._passed.get((value, False)) or self._add((value, True), stem, self.on_host(size), is_static=True)

    def on_host(self, size: Polynomial) -> str:
        """In the words of the launches' own arguments, where one of those is a factor of it."""
        first = min(self._side.launch, self._guest.launch, key=lambda at: at.line)
        given = [at for side in (self._side, self._guest) for at in side.launch.value.inputs if at.number is None]
        known = {host_size(first, Polynomial.of(at)): Polynomial.of(at) for at in reversed(given)}
        size = known.get(size) or size.substituted(lambda atom: known.get(Polynomial.of(atom), Polynomial.of(atom)))
        return Speller(self._main, self._main.names, first.host, first.statement)(size.value(self.edit.kernel.table))

    def tile_size(self, dimension: Dimension) -> str:
        """As the host has it. It follows the knob."""
        index = self._side.kernel.index
        text = self._launch.spell_knobs(index.value(index.size(dimension.atom)))
        for name in self._side.kernel.parameters.keys() & self._side.launch.passed.keys():
            node = self._side.launch.passed[name].node
            if isinstance(node, ast.Constant) and self._main.of(node) != self.edit.of(node):
                self.edit.replace(node, self._main.of(node))
        return text

    def finish(self, name: str, tests: list[str]) -> None:
        """Launch it in place of both. Unless the host's `tests` hold, they run as before."""
        main, own, kernel = self._main, self._side.launch, self._side.kernel
        first, second = sorted((own.statement, self._guest.launch.statement), key=lambda at: at.lineno)
        assert isinstance(own.call.func, ast.Subscript)
        self.edit.replace(own.call.func.value, name := main.fresh(name))
        main.after(kernel.node, "", "", renamed(self.edit, kernel, name))
        text, both = self.edit.statement(own.statement), f"{main.statement(first)}\n{main.statement(second)}"
        test = " and ".join(dict.fromkeys(tests))
        guarded = f"{main.nested(f'if {test}:', text)}\n{main.nested('else:', both)}"
        main.replace(first, guarded if tests else text)
        main.remove(second)
        main.finally_(lambda source: without_leftovers(kernel.text.source, _tidied(kernel, source, name)))

    def _add(self, key: tuple[object, bool], stem: str, text: str, is_static: bool) -> str:
        if key not in self._passed:
            is_free = stem not in self._side.kernel.program.scopes[self._side.kernel.node].bindings
            name = (
                stem
                if is_free and stem not in self._passed.values() and stem in self._guest.kernel.parameters
                else self.edit.fresh(stem)
            )
            self.edit.add_parameter(name, constexpr=is_static)
            self.edit.set_keyword(self._side.launch.call, name, text)
            self._passed[key] = name
        return self._passed[key]


def _tidied(old: Kernel, source: str, name: str) -> str:
    return tidied(old, next(at for at in kernels(source) if at.name == name))


@dataclass(frozen=True)
class Place:
    """What one of the guest's dimensions is in the fused kernel."""

    index: str
    mask: str
    axis: int | None = None
    """Of the tile, from the right, if the dimension lies along one."""
    own: Dimension | None = None
    """The fused kernel's, where it has the same one."""


class Transplant(Copier):
    def __init__(
        self, fused: Fused, guest: Kernel, places: Mapping[Dimension, Place], given: Mapping[Value, str], rank: int
    ) -> None:
        """`given` has the source of the values that the fused kernel has already, which follow every dimension."""
        super().__init__(fused.edit, guest)
        self._fused, self._places, self._given, self._rank = fused, places, given, rank
        self.reduced: set[Dimension] = set()
        self._follows: dict[Value, set[Dimension]] = {}
        self._open: list[set[Dimension]] = [set()]

    def __call__(self, value: Value) -> str:
        self._open.append(self._follows.setdefault(value, set()))
        text = super().__call__(value)
        self._open[-2] |= self._open[-1]
        self._open.pop()
        return text

    def follows(self, *values: Value | None) -> set[Dimension]:
        """The dimensions along which these differ."""
        return {at for value in values if value and self(value) for at in self._follows[value]}

    def mask(self, access: Value) -> str:
        """Where the guest would reach the access, short of its own mask. A branch that returns becomes a test too."""
        region = self.source.function.region(access)
        exits = [at.test for at in (region.outwards() if region else ()) if isinstance(at, Branch) and at.is_exit]
        along = self.follows(access["pointer"])
        tests = [self._places[at].mask for at in self._places if at in along]
        return joined(*dict.fromkeys(filter(None, [*tests, *(self(at) for at in exits if along)])))

    def special(self, value: Value) -> str:
        if value in self._given:
            self._open[-1].update(self._places)
            return self._given[value]
        if value.op == "parameter":
            return self._fused.parameter(value)
        if value.op == "load":
            return self.load(value, self.mask(value))
        if value.op in _IDENTITIES:
            return self._reduced(value)
        return self._index(value) if value.dtype.is_index and not value.is_static else ""

    def _index(self, value: Value) -> str:
        """An index or an address, with each dimension's own part taken out of it and the new index put in."""
        index, table = self.source.index, value.table
        rest, moved = index.of(value), Polynomial()
        for atom in rest.atoms:
            for dimension in self._places:
                is_same = atom is dimension.atom or (
                    is_lane(atom) and dimension.axis is not None and atom.inputs == dimension.atom.inputs
                )
                own, factor = dimension.offset + Polynomial.of(atom), rest.coefficient(atom)
                left = rest - own * factor
                if (
                    is_same
                    and factor
                    and set(left.atoms).isdisjoint(at for at in dimension.offset.atoms if not index.is_fixed(at))
                ):
                    rest, moved = (
                        left,
                        moved + factor * Polynomial.of(table.text(bracket(self._places[dimension].index))),
                    )
                    self._open[-1].add(dimension)
        if not moved:
            return ""
        whole = (rest + moved).substituted(lambda at: Polynomial.of(at.inputs[0] if at.op == "laid" else at))
        texts = {at: at.data if at.op == "text" else bracket(self(at)) for at in whole.atoms}
        terms = sorted(whole.terms.items(), key=lambda term: (term[1] < 0, any(at.op == "text" for at in term[0])))
        spelt = []
        for product, count in terms:
            factors = [*map(texts.__getitem__, product), *[str(abs(count))] * (abs(count) != 1 or not product)]
            spelt.append(f"{'+-'[count < 0]} {' * '.join(factors)}")
        return " ".join(spelt).removeprefix("+ ")

    def _reduced(self, reduction: Value) -> str:
        tile, axis, tl = reduction["input"], reduction.get("axis"), self.edit.tl
        lanes = [at for at in self.follows(tile) if at.axis is not None]
        along = [
            at for at in lanes if len(lanes) == 1 == tile.rank or (axis and at.axis == tile.rank - 1 - axis.literal)
        ]
        place = self._places[along[0]] if len(along) == 1 else None
        if not place or place.axis is None or not set(reduction.names) <= {"input", "axis", "keep_dims"}:
            raise NotApplicable(f"line {self.source.function.line(reduction)} reduces what no one tile holds")
        self._open[-1] |= self.follows(tile)
        self._open[-1].discard(along[0])
        self.reduced.add(along[0])
        inside = f"{tl}.where({place.mask}, {self(tile)}, {_IDENTITIES[reduction.op]})" if place.mask else self(tile)
        return f"{tl}.{reduction.op}({inside}, {-1 - place.axis}{', keep_dims=True' * (self._rank > 1)})"
