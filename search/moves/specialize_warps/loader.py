"""The partition that runs ahead of the others, and copies each tile into its ring."""

from search.ir.legality import may_overlap
from search.ir.operations import LOADS, WRITES
from search.ir.value import Value
from search.moves.specialize_warps.entry import Channel
from search.moves.specialize_warps.expressions import listed
from search.moves.specialize_warps.partition import Partition
from search.moves.specialize_warps.roles import Role, Share
from search.rewrite.editor import PRODUCT, bracket


class Loader(Partition):
    def begin(self) -> None:
        self._rings = [at for at in self.entry.channels.values() if at.is_ring]

    @property
    def warps(self) -> int:
        return 1 if all(at.transfer.window for at in self._rings) else 4

    def visit(self, value: Value) -> bool:
        for ring in (at for at in self._rings if at.transfer.access is value):
            parts, count = list(map(str, range(self.entry.parts(ring)))), self.count(ring)
            if ring.transfer.window:
                corners = listed([self.entry.corner(self, ring, part) for part in parts])
                self.add(self.library("copy_tile", ring.name, count, ring.descriptor, corners))
            else:
                roles, mask = [self._role(ring, part) for part in parts], value.get("mask")
                pointers = listed([self.text(value["pointer"], role) for role in roles])
                masks = listed([self.operand(mask, role) for role in roles]) if mask else None
                self.add(self.library("gather_tile", ring.name, count, pointers, masks))
            self.add(f"{count} += 1")
        return False

    def text(self, value: Value, role: Role | None = None) -> str:
        """A copy of 16 bytes needs the compiler to see that they are aligned. A hint would not survive inlining."""
        ring = next((at for at in self._rings if value in at.transfer.whole and not value.is_static), None)
        if not ring:
            return super().text(value, role)
        size, chunk = bracket(self.entry.text(value), PRODUCT), self._chunk(ring)
        return self.constant(f"whole_{self.stem(value)}", f"{size} // {chunk} * {chunk}", is_static=False)

    def _chunk(self, ring: Channel) -> str:
        return self.constant("CHUNK", f"16 // {self.text(ring.transfer.tensor)}.dtype.element_ty.itemsize")

    def expression(self, value: Value, role: Role | None) -> str:
        if value.op == "dot":
            self.refuse(value, "has a product that decides what is loaded later")
        if value.op in LOADS and any(may_overlap(self.kernel, value, at) for at in self.kernel.values(*WRITES)):
            self.refuse(value, "steers the loads by memory that the kernel writes")
        return super().expression(value, role)

    def _role(self, ring: Channel, part: str) -> Role:
        share = None if ring.physical_cut is None else Share(ring.physical_cut, part)
        return Role(ring.name, (1, 0) if ring.transfer.transposed else (0, 1), share)

    def whole_layout(self, name: str) -> str:
        """For a ring's pointers: each thread takes 16 bytes of a row at a time."""
        if not (ring := next((at for at in self._rings if at.name == name), None)):
            return super().whole_layout(name)
        chunk = self._chunk(ring)
        across = self.constant("LANES", f"min(32, {self.entry.block(ring)[1]} // {chunk})")
        return self.constant(
            name.upper(), f"{self.gl}.BlockedLayout([1, {chunk}], [32 // {across}, {across}], [4, 1], [1, 0])"
        )
