"""Writes the kernel's statements out again for some of its warps, leaving out what those do not need.

Needs flow backwards, from effects to operands. So a partition is written twice: the first pass learns the roles in
which each value is wanted, and the second computes it in those, in the author's order and under the author's name.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from search.ir.function import Branch, Carried, Loop, Region
from search.ir.operations import LOADS
from search.ir.value import Value
from search.moves.specialize_warps.entry import Channel, Entry
from search.moves.specialize_warps.expressions import Expressions
from search.moves.specialize_warps.roles import FLAT, PRODUCTS, SPREAD, Role
from search.rewrite.editor import PRODUCT, bracket

Key = tuple[Value, Role | None]
_IN_PLACE = {*LOADS, "reshape", "dot", "carried", "result", "counter"}
_STEMS = {"program_id": "pid", "swizzle2d": "pids", "dot": "product", "load": "loaded", "descriptor_load": "loaded"}
_LAYOUTS = {
    PRODUCTS: "{gl}.NVMMADistributedLayout([3, 0], [{gl}.num_warps(), 1], [16, 8, 16])",
    SPREAD: "{gl}.BlockedLayout([4, 4], [4, 8], [{gl}.num_warps(), 1], [1, 0])",
    FLAT: "{gl}.BlockedLayout([1], [32], [{gl}.num_warps()], [0])",
}


@dataclass(eq=False)
class Block:
    region: Region | None
    lines: list[str] = field(default_factory=list)
    """One for each statement, with all that is nested in it."""
    names: dict[Key, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Counting:
    """A loop, in a partition's terms."""

    loop: Loop
    counter: str
    bounds: tuple[str, ...]
    names: dict[tuple[Carried, Role | None], str]


class Partition(Expressions):
    def __init__(self, entry: Entry) -> None:
        super().__init__(entry.edit, entry.library, entry.groups, entry.group)
        self.entry = entry
        self._wanted: dict[Value, dict[Role | None, None]] = defaultdict(dict)
        self._missed: set[Key] = set()
        self._definitions = {at.value: at for at in reversed(self.function.variables.log)}

    def written(self) -> str:
        """The body of its function."""
        while True:
            self._missed, self._taken, self._said = set(), set(self.entry.taken), set[ast.AST]()
            self._constants: dict[str, str] = {}
            self._head: list[str] = []
            self._counts: dict[str, str] = {}
            self.blocks = [Block(None)]
            self.begin()
            turn, self._tile = self.fresh("turn"), self.fresh("tile")
            self.add(f"{self._tile} = {self.library('tile_in', turn)}")
            self._walk(0, len(self.function.trace))
            self.leave(self.blocks[0])
            if not self._missed:
                header = f"for {turn} in range({self.library('turns_for', ' * '.join(self.entry.counts))}):"
                head = [*self._head, *(f"{name} = 0" for name in self._counts.values())]
                return "\n".join([*head, self.edit.nested(header, "\n".join(self.blocks[0].lines))])

    # What the loader and the groups each add.

    def begin(self) -> None:
        """A pass starts."""

    def visit(self, value: Value) -> bool:
        """The author computes it here. Returns whether that has been dealt with."""
        return False

    def leave(self, block: Block) -> None:
        """Its last statement has been written."""

    def handles(self, carried: Value) -> bool:
        """Whether its own `run` hands this variable on."""
        return False

    # Values.

    def add(self, *lines: str) -> None:
        self.blocks[-1].lines += lines

    def fresh(self, stem: str) -> str:
        name = next(at for count in range(1, 9999) if (at := stem + f"_{count}" * (count > 1)) not in self._taken)
        self._taken.add(name)
        return name

    def count(self, ring: Channel) -> str:
        """The variable that says how many copies the ring has had."""
        if ring.name not in self._counts:
            self._counts[ring.name] = self.fresh(ring.name.replace("_ring", "_count"))
        return self._counts[ring.name]

    def stem(self, value: Value) -> str:
        known = self._definitions.get(value)
        return known.binding.name if known else _STEMS.get(value.op, "value")

    def whole_layout(self, name: str) -> str:
        return self.constant(name, _LAYOUTS[name].format(gl=self.gl))

    def layout(self, role: Role) -> str:
        whole = self.whole_layout(role.layout)
        if len(role.axes) == 2 or role.layout == FLAT:
            return whole
        side = ("ROWS", "COLUMNS")[role.axes[0]]
        return self.constant(f"{whole}_{side}", f"{self.gl}.SliceLayout({1 - role.axes[0]}, {whole})")

    def text(self, value: Value, role: Role | None = None) -> str:
        if value.op == "text":
            return str(value.data)
        if name := self.entry.name_of(value) or self.known(value, role):
            return name
        if not self._has_place(value):
            return self.expression(value, role)
        if role not in self._wanted[value]:
            self._wanted[value][role] = None
            self._missed.add((value, role))
            if value.op in ("carried", "result") or self._is_joined(value):
                for source in value.inputs[:1] if value.op == "result" else value.inputs:
                    self.text(source, role if source.rank else None)
            elif value.op != "counter":
                self.expression(value, role)
        if self._missed or value.op in _IN_PLACE or self._is_joined(value):
            return self.out_of_reach(value)
        return self.expression(value, role)

    def out_of_reach(self, value: Value) -> str:
        """That is no fault in a pass that still learns what is wanted."""
        return "later" if self._missed else self.refuse(value, "sets a variable that is read after its block has ended")

    def known(self, value: Value, role: Role | None) -> str:
        return next((block.names[value, role] for block in self.blocks if (value, role) in block.names), "")

    def wanted(self, value: Value) -> list[Role | None]:
        return list(self._wanted.get(value, ()))

    def expression(self, value: Value, role: Role | None) -> str:
        if value.op == "swizzle2d" and value["size_g"].op == "constant" and len(self.kernel.values("swizzle2d")) == 1:
            size = self.edit.text(self.entry.tile_group(value["size_g"].literal))
            return self.plain(value.with_inputs([*value.inputs[:-1], size]), None)
        if value.op not in ("program_id", "num_programs"):
            return super().expression(value, role)
        axis, counts = value["axis"].integer, self.entry.counts
        if axis is None or axis not in range(len(counts)):
            self.refuse(value, "reads an axis that the grid does not have")
        if value.op == "num_programs":
            return counts[axis]
        before = f" // {bracket(' * '.join(counts[:axis]), PRODUCT + 1)}" if axis else ""
        return self._tile + before + f" % {counts[axis]}" * (axis + 1 < len(counts))

    def assign(self, value: Value, role: Role | None, text: str) -> None:
        known = self._definitions.get(value)
        if known and isinstance(known.node, ast.Name) and (at := self.function.statement(known.node)) not in self._said:
            self._said.add(at)
            self.add(*self.edit.comments_above(at))
        if not text.isidentifier() or value.op == "named":
            name = self.fresh(self.stem(value))
            self.add(f"{name}{f': {self.gl}.constexpr' * value.is_static} = {text}")
            text = name
        self.blocks[-1].names[value, role] = text

    def constant(self, stem: str, text: str, is_static: bool = True) -> str:
        """A variable that is set once, before the first tile."""
        if text not in self._constants:
            self._constants[text] = self.fresh(stem)
            self._head.append(f"{self._constants[text]}{f': {self.gl}.constexpr' * is_static} = {text}")
        return self._constants[text]

    def _has_place(self, value: Value) -> bool:
        """Whether it gets a statement of its own. Any other value is written into the expression that reads it."""
        if value.op in _IN_PLACE or self._is_joined(value):
            return True
        if value not in self.function.first or (value.is_static and value.op != "named"):
            return False
        users = self.kernel.users(value)
        only_starts = len(users) == 1 and users[0].op == "carried" and users[0].inputs[0] is value
        return (value in self._definitions or value.op in _STEMS) and not only_starts

    def _is_joined(self, value: Value) -> bool:
        return value.op == "choice" and not value.is_static

    # Control flow.

    def _walk(self, point: int, end: int) -> None:
        function, here = self.function, self.blocks[-1].region
        while point < end:
            region = function.regions[point]
            if region is here:
                self._compute(function.trace[point])
                point += 1
                continue
            assert region
            inner = next(at for at in region.outwards() if at.parent is here)
            assert isinstance(inner, Loop | Branch)
            point = self._loop(inner) if isinstance(inner, Loop) else self._branch(inner)

    def _compute(self, value: Value) -> None:
        if value.op in ("carried", "result", "counter") or self.visit(value):
            return
        for role in self.wanted(value):
            if not self.known(value, role):
                self.assign(value, role, self.expression(value, role))

    def _enter(self, block: Block) -> None:
        assert block.region
        self.blocks.append(block)
        self._walk(*block.region.span)

    def _loop(self, loop: Loop) -> int:
        names = {}
        for at in (at for at in loop.carried if not self.handles(at.value)):
            for role in self.wanted(at.value):
                start = self.operand(at.initial, role)
                names[at, role] = self.blocks[-1].names[at.result, role] = self.fresh(at.name)
                self.add(f"{names[at, role]} = {start}")
        self.run(Counting(loop, self.fresh(ast.unparse(loop.target)), tuple(map(self.text, loop.bounds)), names))
        return loop.span[1]

    def run(self, counting: Counting) -> None:
        if lines := self.iteration(counting, {}):
            self.add(self.edit.nested(self.header(counting, counting.bounds), "\n".join(lines)))

    def header(self, counting: Counting, bounds: tuple[str, ...]) -> str:
        kind = "range" if counting.loop.kind == "range" else f"{self.gl}.static_range"
        return f"for {counting.counter} in {kind}({', '.join(bounds[: 2 + (bounds[2] != '1')])}):"

    def iteration(self, counting: Counting, known: dict[Key, str]) -> list[str]:
        names = {(at.value, role): name for (at, role), name in counting.names.items()}
        self._enter(
            block := Block(counting.loop, [], names | known | {(counting.loop.counter, None): counting.counter})
        )
        ends = {name: self.operand(at.next, role) for (at, role), name in counting.names.items()}
        self.leave(self.blocks.pop())
        return _handed_on(block.lines, ends)

    def _branch(self, first: Branch) -> int:
        function, otherwise = self.function, first.test.then("not")
        later = (at for at in function.branches if at.node is first.node and at.span[0] >= first.span[1])
        arms = [first, *islice((at for at in later if at.test is otherwise), not first.is_exit)]
        joins = [] if first.is_exit else list(self._joins(first, arms[-1].span[1]))
        names = {key: self.fresh(self.stem(key[0])) for key in joins if not self.known(*key)}
        bodies = []
        for number, arm in enumerate(arms):
            self._enter(block := Block(arm))
            ends = {}
            for (value, role), name in names.items():
                own = value.inputs[1 + number]
                if value.inputs[1] is not value.inputs[2] or own in function.trace[slice(*arm.span)] or own.is_static:
                    ends[name] = self.text(own, role and role.of_operand(own))
            self.leave(self.blocks.pop())
            bodies.append("\n".join(_handed_on(block.lines, ends)))
        if any(bodies):
            parts = [self.edit.nested(f"if {self.text(first.test)}:", bodies[0] or "pass")]
            self.add("\n".join([*parts, *(self.edit.nested("else:", body) for body in bodies[1:] if body)]))
        self.blocks[-1].names |= names
        return arms[-1].span[1]

    def _joins(self, arm: Branch, end: int) -> Iterator[Key]:
        for value in self.function.trace[end:]:
            if value.op == "choice" and value.inputs[0] is arm.test:
                yield from ((value, role) for role in self.wanted(value))
            elif value.op != "constant":
                return


def _handed_on(lines: list[str], ends: dict[str, str]) -> list[str]:
    """A block that leaves these values in these variables. Where nothing reads the old one, it is set right away."""
    for name in list(ends):
        source = ends[name]
        place = next((at for at, line in enumerate(lines) if line.startswith(f"{source} = ")), None)
        if place is not None and not re.search(rf"\b{name}\b", "\n".join([*lines[place + 1 :], *ends.values()])):
            lines = [re.sub(rf"(?<![\w.]){source}\b(?!=)", name, line) for line in lines]
            ends = {key: re.sub(rf"(?<![\w.]){source}\b(?!=)", name, text) for key, text in ends.items()}
    ends = {name: text for name, text in ends.items() if name != text}
    return [*lines, *[f"{', '.join(ends)} = {', '.join(ends.values())}"] * bool(ends)]
