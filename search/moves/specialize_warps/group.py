"""The partition that computes: the kernel's own statements on its share of the rows, and the products among them."""

from contextlib import suppress
from dataclasses import replace

from search.ir.errors import NotApplicable
from search.ir.function import Loop
from search.ir.legality import may_overlap
from search.ir.operations import LOADS, WRITES
from search.ir.value import Value
from search.moves.specialize_warps.entry import Channel, Entry, is_innermost
from search.moves.specialize_warps.rings import Operand, Reader
from search.moves.specialize_warps.roles import SPREAD, Role
from search.moves.specialize_warps.transfers import rows_of, transfer_of
from search.rewrite.editor import PRODUCT, bracket
from search.rewrite.printing import printed

# What Triton takes to turn a product's layout into one of whole chunks.
_EXCHANGE_BYTES_A_WARP = 2048


class Group(Reader):
    def __init__(self, entry: Entry, stores: bool) -> None:
        """With `stores`, tiles leave through the TMA unit where they can."""
        super().__init__(entry)
        writes = self.kernel.values(*WRITES)
        boxed = (at for at in writes if at.op == "descriptor_store" or (stores and self._is_unwatched(at)))
        self.stores = {at: own for at in boxed if (own := transfer_of(self.kernel, at))}
        self._chunked: dict[str, Value] = {}
        """The tensor that each layout of whole chunks is for."""

    def written(self) -> str:
        body = super().written()
        self.entry.channels = {key: at for key, at in self.entry.channels.items() if self.is_read(at) or not at.is_ring}
        return body + f"\n{self.library.hopper}.tma.store_wait(0)" * bool(self.stores)

    def text(self, value: Value, role: Role | None = None) -> str:
        if value.op == "dot" or self.handles(value.inputs[0] if value.op == "result" else value):
            if not role or value.rank != 2:
                self.refuse(value, "has a product that is not of two matrices of known shape")
            return self.moved(value, super().text(value, self.rows), self.rows, role)
        return super().text(value, role)

    def visit(self, value: Value) -> bool:
        if value.op in WRITES:
            self._write(value)
        elif value.op == "dot" and self.wanted(value) and not self.known(value, self.rows):
            self.multiply(value)
        return value.op in (*WRITES, "dot")

    def expression(self, value: Value, role: Role | None) -> str:
        if value.op == "dot":
            return self.started(value)
        if value.op in LOADS and not self._is_shared_out(value, role) and self._overlaps(value, *WRITES):
            self.refuse(value, "reads memory that another group may write")
        return super().expression(value, role)

    # Products.

    def is_late(self, dot: Value) -> bool:
        """Whether it outlasts its statement, and so can have no operand that was made for it."""
        return False

    def multiply(self, dot: Value) -> None:
        self.assign(dot, self.rows, self.finished(self.started(dot)))

    def finished(self, running: str, *later: int) -> str:
        return self.library("finished", running, self.layout(self.rows), *later)

    def started(self, dot: Value, a: str = "", b: str = "", total: str = "") -> str:
        if "max_num_imprecise_acc" in dot.names or ("out_dtype" in dot.names and not dot.dtype <= {"float32", "int32"}):
            self.refuse(dot, "has a product that sums at a precision of its own")
        total = total or (self.operand(dot["acc"], self.rows) if "acc" in dot.names else "")
        a, b = a or self._operand(dot, 0), b or self._operand(dot, 1)
        self._demand(dot)
        room = [total] if total else [self.library("blank", self.shape(dot, self.rows), self.element(dot)), "False"]
        return self.library("multiply", a, b, *room)

    def element(self, dot: Value, side: int = 1) -> str:
        return self.text(self.kernel.table.make("attribute", dot.inputs[side], data="dtype"))

    def cut(self, side: int) -> int | None:
        """The groups share out the rows of the first operand, and each reads all of the second."""
        return 0 if side == 0 and self.groups > 1 else None

    def rings_of(self, dot: Value, within: Loop | None = None) -> list[Channel]:
        operands = (self.in_ring(self._uncast(dot, side)) for side in (0, 1))
        found = dict.fromkeys(self.channel(at, self.cut(side)) for side, at in enumerate(operands) if at)
        return [at for at in found if not within or self.function.region(at.transfer.access) is within]

    def _uncast(self, dot: Value, side: int) -> Value:
        """A cast is often to the type that the tile has anyway, which only the compiler knows."""
        value = dot.inputs[side]
        return value["input"] if value.op == "cast" and len(value.inputs) == 2 and not self.is_late(dot) else value

    def _operand(self, dot: Value, side: int) -> str:
        value, depth_axis = dot.inputs[side], 1 - side
        if operand := self.in_ring(bare := self._uncast(dot, side)):
            text = self.buffer(operand, self.cut(side))
            is_ready = self.is_late(dot) or (bare is value and operand.is_transposed == bool(side))
            if is_ready:
                return text
            self._reserve(dot, side, operand)
            return self.library("as_operand", text, self.element(dot, side), depth_axis)
        if side == 0:
            return self.text(value, self.rows)
        role = Role(self.rows.layout if self.kernel.follows(value, "dot") else SPREAD, (0, 1))
        self._reserve(dot, side, None)
        return self.library("staged", self.text(value, role), depth_axis)

    def _reserve(self, dot: Value, side: int, operand: Operand | None) -> None:
        """Shared memory for an operand that each group may have to write there itself."""
        entry, value = self.entry, dot.inputs[side]
        dtype = ""
        if operand or value.op == "cast":
            # Where only a computed tile knows the type, there is room for the widest.
            with suppress(NotApplicable):
                dtype = entry.text(self.kernel.table.make("attribute", value, data="dtype"))
        factors = [bracket(entry.text(size), PRODUCT + 1) for size in value.shape or ()]
        factors += [f"{dtype}.itemsize" if dtype else "4", *[str(self.groups)] * (side == 1 and self.groups > 1)]
        if operand and dtype:
            tests = [f"{dtype} != {entry.text(operand.transfer.tensor)}.dtype.element_ty"] * (value.op == "cast")
            tests += [f"{dtype}.itemsize != 2"] * (operand.is_transposed != bool(side))
            factors.append(f"({' or '.join(tests)})")
        entry.scratch[dot, side] = " * ".join(factors)

    def _demand(self, dot: Value) -> None:
        rows, exact = self.entry.text((dot.shape or ())[0]), dot.get("input_precision") or dot.get("allow_tf32")
        self.entry.demands[f"{rows} >= {16 * self.groups} * {self.gl}.num_warps()"] = "a warp takes 16 rows"
        if exact and exact.literal not in ("tf32", True):
            wanted = '"tf32"' if "input_precision" in dot.names else "True"
            allowed = f" or {self.text(exact)} == {wanted}" * (exact.literal is None)
            test = f"{self.element(dot)} != {self.gl}.float32{allowed}"
            self.add(f'{self.gl}.static_assert({test}, "does not fit: the tensor cores round float32 to TF32")')

    # Stores.

    def _write(self, write: Value) -> None:
        tile = write.get("value") or write["val"]
        if self.kernel.users(write):
            self.refuse(write, "reads what an atomic returns")
        role = self.natural(tile if tile.rank == write.rank or write.op == "descriptor_store" else write)
        if write in self.stores and role:
            # Only along a product's columns does each thread hold a part of both halves.
            is_turned = self.stores[write].transposed != (role.axes == (1, 0))
            channel, text = self.entry.channel(self.stores[write], role.cut, not is_turned), self.text(tile, role)
            store, text = ("store_tile", f"{bracket(text)}.permute((1, 0))") if is_turned else ("store_wide_tile", text)
            corner, number = self.entry.corner(self, channel, self.group), self.group if self.groups > 1 else 0
            self.add(self.library(store, channel.descriptor, corner, f"{channel.name}.index({number})", text))
        else:
            text = (role == self.rows and self._in_chunks(write)) or self.expression(write, role)
            self.add(text if self._is_shared_out(write, role) else self.edit.nested(f"if {self.group} == 0:", text))

    def _in_chunks(self, write: Value) -> str | None:
        """A thread holds a product's columns in pairs, and storing those as they are takes four times the requests."""
        tile, rows = write.get("value"), write.op == "store" and rows_of(self.kernel, write)
        if not (rows and tile and tile.shape == write.shape and self.kernel.follows(tile, "dot")):
            return None
        tensor, lane = rows
        if lane.data != (0,) or is_innermost(next(iter(self.function.loops_around(write)), None)):
            return None
        role = replace(self.rows, layout=f"{tensor.data.name.upper()}_CHUNKS")
        self._chunked[role.layout] = tensor
        self.entry.scratch[write, 0] = f"{self.groups * _EXCHANGE_BYTES_A_WARP} * {self.gl}.num_warps()"
        moved = self.moved(tile, self.text(tile, self.rows), self.rows, role)
        return printed(self.edit, write, lambda at: moved if at is tile else self.operand(at, role), in_kernel=True)

    def whole_layout(self, name: str) -> str:
        if name not in self._chunked:
            return super().whole_layout(name)
        chunk = f"16 // max({self.text(self._chunked[name])}.dtype.element_ty.itemsize, 1)"
        return self.constant(name, f"{self.gl}.BlockedLayout([1, {chunk}], [4, 8], [{self.gl}.num_warps(), 1], [1, 0])")

    def _is_shared_out(self, access: Value, role: Role | None) -> bool:
        """Whether no two groups have the same element of it."""
        return self.groups == 1 or bool(role and role.share and (access.shape or ())[role.cut or 0].literal != 1)

    def _is_unwatched(self, store: Value) -> bool:
        """Whether nothing else in the program depends on when it lands."""
        loop, tile = next(iter(self.function.loops_around(store)), None), store.get("value")
        is_whole = store.op == "store" and tile and tile.shape == store.shape
        return bool(is_whole) and not is_innermost(loop) and not self._overlaps(store, *LOADS, *WRITES)

    def _overlaps(self, access: Value, *ops: str) -> bool:
        return any(at is not access and may_overlap(self.kernel, access, at) for at in self.kernel.values(*ops))
