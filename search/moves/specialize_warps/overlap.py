"""A loop's last product may run beside other work, if all it does is accumulate.

Where it is the only one, it is still running when the next iteration starts its own. Otherwise it starts one iteration
late, right behind the next one's first product. An overlap of 1 then waits for both. One of 2 waits for the first
alone, and does the arithmetic on that while the late one runs.

The late product is not simply left running from one iteration into the next. With an operand in registers, ptxas would
then run every product of the kernel one instruction at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from search.ir.function import Carried, Loop
from search.ir.operations import ELEMENTWISE
from search.ir.value import Value
from search.moves.specialize_warps.entry import Channel, Entry
from search.moves.specialize_warps.group import Group
from search.moves.specialize_warps.partition import Counting
from search.moves.specialize_warps.roles import Role
from search.rewrite.editor import SUM, bracket


@dataclass
class _Flight:
    total: Carried
    loop: Loop
    rings: list[Channel]
    """Those in the loop that the last product reads."""
    running: str
    operands: dict[Value, str] = field(default_factory=dict)
    """The variables that keep its operands for the next iteration."""
    is_due: bool = False
    """Whether this iteration has yet to start the product of the one before."""
    is_running: bool = False


class OverlappingGroup(Group):
    def __init__(self, entry: Entry, stores: bool, level: int) -> None:
        super().__init__(entry, stores)
        self._level = level
        self._flight: _Flight | None = None
        self._totals = {loop: total for loop in self.kernel.loops if level and (total := self._total_of(loop))}

    @property
    def overlap(self) -> int:
        """As much as the loops allow."""
        return max((1 if self._is_chained(at) else self._level for at in self._totals.values()), default=0)

    def _total_of(self, loop: Loop) -> Carried | None:
        kernel, dots = self.kernel, self.kernel.values("dot", within=loop)
        total = next((at for at in kernel.carried(loop) if dots and at.next is dots[-1]), None)
        is_certain = all(self.function.region(at) is loop and loop in at.loops for at in dots)
        if not (total and is_certain and loop.kind == "range" and (loop.bounds[2].integer or 1) > 0) or loop.inner:
            return None
        last, fed = total.next, self.function.downstream([total.value])
        is_own = kernel.users(last) == [total.value] and "acc" in last.names and self.in_ring(last["other"])
        is_scaled = all(at.op in ELEMENTWISE or at in (last, total.value) for at in fed if loop in at.loops)
        is_free = is_scaled if dots[1:] else self._is_chained(total)
        return total if is_own and is_free else None

    def _is_chained(self, total: Carried) -> bool:
        last, readers = total.next, set(self.kernel.users(total.value)) - {total.result}
        is_alone = self.kernel.values("dot", within=total.value.data) == [last]
        return is_alone and readers == {last} and last.get("acc") is total.value and bool(self.in_ring(last["input"]))

    def handles(self, carried: Value) -> bool:
        return any(total.value is carried for total in self._totals.values())

    def is_late(self, dot: Value) -> bool:
        return any(total.next is dot for total in self._totals.values())

    def text(self, value: Value, role: Role | None = None) -> str:
        if self._flight and value is self._flight.total.value:
            self._land(self._flight)
        return super().text(value, role)

    def run(self, counting: Counting) -> None:
        loop, total = counting.loop, self._totals.get(counting.loop)
        if not (total and self.wanted(total.value)):
            return super().run(counting)
        name = self.blocks[-1].names[total.result, self.rows] = self.fresh(total.name)
        self.add(f"{name} = {self.operand(total.initial, self.rows)}")
        self._flight = _Flight(total, loop, self.rings_of(total.next, within=loop), self.fresh(f"{total.name}_running"))
        self.kept = dict.fromkeys(self._flight.rings, loop)
        (self._chained if self._is_chained(total) else self._rotated)(self._flight, counting, name)
        self.were_used(self.rings_of(total.next))
        self._flight, self.kept = None, {}
        return None

    def _chained(self, flight: _Flight, counting: Counting, name: str) -> None:
        start, stop, _ = counting.bounds
        self.add(f"{flight.running} = {self.library('at_rest', name, self.element(flight.total.next))}")
        flight.operands[flight.loop.counter] = f"{counting.counter} > {bracket(start, SUM)}"
        super().run(counting)
        self.add(f"{name} = {self.finished(flight.running)}")
        self.add(*self._releases(flight, f"{bracket(start, SUM)} < {bracket(stop, SUM)}"))

    def _rotated(self, flight: _Flight, counting: Counting, name: str) -> None:
        (start, stop, step), dot = counting.bounds, flight.total.next
        flight.operands = {dot["acc"]: name}
        if not self.in_ring(dot["input"]):
            flight.operands[dot["input"]] = self.fresh(f"{self.stem(_uncast(dot['input']))}_before")
        first = self.iteration(counting, {(flight.total.value, self.rows): name})
        flight.is_due = True
        rest = self.iteration(counting, {})
        later = f"{start} + {step}" if start != "0" else step
        lines = [
            f"{counting.counter} = {start}",
            *first,
            self.edit.nested(self.header(counting, (later, stop, step)), "\n".join(rest)),
            *self._fence(flight),
            f"{name} = {self.finished(self._postponed(flight))}",
            *self._releases(flight),
        ]
        self.add(self.edit.nested(f"if {bracket(start, SUM)} < {bracket(stop, SUM)}:", "\n".join(lines)))

    def multiply(self, dot: Value) -> None:
        if not (flight := self._flight):
            super().multiply(dot)
        elif self._is_chained(flight.total):
            started = self.started(dot, total=flight.running)
            self.add(f"{flight.running} = {self.library('after_the_last', started)}")
            self.add(*self._releases(flight, flight.operands[flight.loop.counter]))
        elif dot is flight.total.next:
            self._land(flight)
            total, *operand = (self.operand(at, self.rows) for at in flight.operands)
            texts = [
                total,
                *(self.library("in_registers", at, self.size((dot.shape or ())[1], False)) for at in operand),
            ]
            self.add(
                *(f"{name} = {text}" for name, text in reversed([*zip(flight.operands.values(), texts, strict=True)]))
            )
        elif flight.is_due:
            flight.is_due, flight.is_running, running = False, True, self.fresh(f"{self.stem(dot)}_running")
            self.add(f"{running} = {self.started(dot)}")
            self.add(*self._fence(flight), f"{flight.running} = {self._postponed(flight)}")
            self.assign(dot, self.rows, self.finished(running, *[1] * (self._level > 1)))
            self.were_used(self.rings_of(dot))
            if self._level < 2:
                self._land(flight)
        else:
            super().multiply(dot)

    def _postponed(self, flight: _Flight) -> str:
        dot = flight.total.next
        a, b = (flight.operands.get(dot.inputs[side]) or self._as_before(flight, side) for side in (0, 1))
        return self.started(dot, a, b, total=flight.operands[dot["acc"]])

    def _as_before(self, flight: _Flight, side: int) -> str:
        operand = self.in_ring(flight.total.next.inputs[side])
        assert operand
        if (ring := self.channel(operand, self.cut(side))) not in flight.rings:
            return self.buffer(operand, self.cut(side))
        return self.acquired(ring, f"{self.count(ring)} - 1") + ".permute((1, 0))" * operand.is_transposed

    def _fence(self, flight: _Flight) -> Iterator[str]:
        for ring in (at for at in flight.rings if not at.transfer.window):
            yield from (self.acquired(ring, f"{self.count(ring)} - 1"), f"{self.library.hopper}.fence_async_shared()")

    def _land(self, flight: _Flight) -> None:
        """The late product has to end here."""
        if flight.is_due or (flight.is_running and self.blocks[-1].region is not flight.loop):
            self.refuse(flight.total.next, "adds to a total that is read in a branch, or before the first product")
        if flight.is_running:
            flight.is_running = False
            if self._level > 1 and flight.rings:
                self.add("# This has landed. Its wait ends a basic block, or ptxas would lift the next one above here.")
                self.add(self.acquired(flight.rings[0], f"{self.count(flight.rings[0])} - 1"))
            self.assign(flight.total.value, self.rows, self.finished(flight.running))
            self.add(*self._releases(flight))

    def _releases(self, flight: _Flight, *exists: str) -> list[str]:
        return [self.library("release", ring.name, f"{self.count(ring)} - 1", *exists) for ring in flight.rings]


def _uncast(value: Value) -> Value:
    return value["input"] if value.op == "cast" else value
