"""A computing group's side of the rings: it waits for a tile at the first use, and releases it after the last."""

import re
from dataclasses import dataclass

from search.ir.function import Loop
from search.ir.legality import may_overlap
from search.ir.operations import LOADS, WRITES
from search.ir.value import Value, closure
from search.moves.specialize_warps.entry import Channel, Entry
from search.moves.specialize_warps.partition import Block, Partition
from search.moves.specialize_warps.roles import Role
from search.moves.specialize_warps.transfers import Transfer, transfer_of


@dataclass
class _Held:
    name: str
    block: Block
    last_use: int = 0
    """A place among the block's lines, if a use lasts beyond the last one that names it."""
    is_loaded: bool = False
    """Into registers."""


@dataclass(frozen=True)
class Operand:
    """A product's operand that is a loaded tile, perhaps transposed."""

    transfer: Transfer
    is_turned: bool

    def cut(self, axis: int | None) -> int | None:
        return None if axis is None else axis ^ self.is_turned

    @property
    def is_transposed(self) -> bool:
        """Against the way in which it lies in its buffer."""
        return self.is_turned != self.transfer.transposed


class Reader(Partition):
    def __init__(self, entry: Entry) -> None:
        super().__init__(entry)
        kernel, writes = self.kernel, self.kernel.values(*WRITES)
        operands = (at for dot in kernel.values("dot") for at in dot.inputs[:2])
        fed = closure(operands, lambda at: () if at.op in ("dot", "carried", *LOADS) else at.inputs)
        loads = [at for at in kernel.values(*LOADS) if at.op == "descriptor_load" or (at in fed and at.rank == 2)]
        steady = (
            at for at in loads if "volatile" not in at.names and not any(may_overlap(kernel, at, w) for w in writes)
        )
        self.transfers = {at: found for at in steady if (found := transfer_of(kernel, at))}

    def begin(self) -> None:
        self._held: dict[Channel, _Held] = {}
        self._read: set[Channel] = set()
        self.kept: dict[Channel, Loop] = {}
        """Those that are released elsewhere, since a product outlasts this loop's iteration."""

    def in_ring(self, value: Value) -> Operand | None:
        is_turned = False
        while (value.op == "trans" and len(value.inputs) == 1) or _is_unstacked(value):
            value, is_turned = value.inputs[0], is_turned != (value.op == "trans")
        return Operand(self.transfers[value], is_turned) if value in self.transfers else None

    def channel(self, operand: Operand, cut: int | None) -> Channel:
        return self.entry.channel(operand.transfer, operand.cut(cut))

    def acquired(self, ring: Channel, number: str) -> str:
        self._read.add(ring)
        return self.library("acquire", ring.name, number, self._part(ring))

    def _part(self, ring: Channel) -> str:
        return "0" if ring.cut is None else self.group

    def buffer(self, operand: Operand, cut: int | None) -> str:
        """The tile in shared memory, as the operand has it."""
        ring, load = self.channel(operand, cut), operand.transfer.access
        if ring not in self._held:
            home = next((at for at in self.blocks if at.region is self.function.region(load)), None)
            if not home:
                return self.out_of_reach(load)
            self._held[ring] = _Held(self.fresh(self.stem(load)), home)
            home.lines.append(f"{self._held[ring].name} = {self.acquired(ring, self.count(ring))}")
            # Ordinary stores, which a gather's are, reach the tensor cores only through a fence.
            home.lines += [f"{self.library.hopper}.fence_async_shared()"] * (not ring.transfer.window)
        text = (held := self._held[ring]).name
        if held.block is not self.blocks[-1]:
            text = self.library("held", text, ring.name, self.count(ring), self._part(ring))
        return text + ".permute((1, 0))" * operand.is_transposed

    def were_used(self, rings: list[Channel]) -> None:
        """Until the statement that was just added."""
        for held in filter(None, map(self._held.get, rings)):
            held.last_use = len(held.block.lines) - (held.block is self.blocks[-1])

    def is_read(self, ring: Channel) -> bool:
        return ring in self._read

    def expression(self, value: Value, role: Role | None) -> str:
        operand = self.in_ring(value) if value.op != "trans" else None
        if not (operand and role and value.rank == 2):
            return super().expression(value, role)
        turned = Operand(operand.transfer, role.axes == (1, 0))
        buffer = self.buffer(turned, role.share.axis if role.share else None)
        if held := self._held.get(self.channel(operand, role.cut)):
            held.is_loaded = True
        return f"{buffer}.load({self.layout(role)})"

    def leave(self, block: Block) -> None:
        own = {ring: held for ring, held in self._held.items() if held.block is block}
        for held in own.values():
            named = (at for at, line in enumerate(block.lines) if re.search(rf"\b{held.name}\b", line))
            held.last_use = max(held.last_use, *named)
        for ring, held in sorted(own.items(), key=lambda at: -at[1].last_use):
            # The TMA unit must not overwrite what an ordinary load has yet to read.
            lines = [f"{self.library.hopper}.fence_async_shared()"] * held.is_loaded
            lines += [self.library("release", ring.name, self.count(ring))] * (ring not in self.kept)
            block.lines[held.last_use + 1 : held.last_use + 1] = lines
            del self._held[ring]
        rings = dict.fromkeys([*own, *(ring for ring, loop in self.kept.items() if loop is block.region)])
        block.lines += [f"{self.count(ring)} += 1" for ring in rings]


def _is_unstacked(value: Value) -> bool:
    return (
        value.op == "reshape"
        and value.inputs[0].op == "descriptor_load"
        and value.shape == (value.inputs[0].shape or ())[-2:]
    )
