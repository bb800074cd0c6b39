"""The launched function of a specialised kernel: it makes the rings and descriptors, and starts the partitions."""

import builtins
import re
from dataclasses import dataclass, replace

from search.ir.function import Loop
from search.ir.operations import LOADS
from search.ir.polynomial import ONE, Polynomial
from search.ir.value import Value
from search.moves.specialize_warps.expressions import Expressions, listed, part_of
from search.moves.specialize_warps.library import Library
from search.moves.specialize_warps.roles import Role
from search.moves.specialize_warps.transfers import Transfer
from search.rewrite.editor import PRODUCT, bracket
from search.rewrite.launches import as_tuple
from search.rewrite.rewrite import Rewrite

STAGES = "num_stages"
# A Hopper program's shared memory, less the barriers and what aligning the buffers may cost.
_ROOM_KIB = 225
# With two groups and the loader, each thread starts with 168 registers. The three then share them out anew.
_REGISTERS = 3 * 168
_STORED_COLUMNS = 128


@dataclass(frozen=True)
class Channel:
    """A load's ring, or a store's buffers."""

    transfer: Transfer
    cut: int | None
    """The tile's axis that the groups share out, each part in a buffer of its own."""
    name: str
    descriptor: str
    is_deep: bool
    is_halved: bool = False
    """Whether a wide tile is stored half at a time."""

    @property
    def is_ring(self) -> bool:
        return self.transfer.access.op in LOADS

    @property
    def physical_cut(self) -> int | None:
        return None if self.cut is None else self.cut ^ self.transfer.transposed


class Entry(Expressions):
    def __init__(self, edit: Rewrite, groups: int, rank: int) -> None:
        super().__init__(edit, Library(edit), groups, edit.fresh("GROUP"))
        self.counts = [edit.fresh(f"tiles_{axis}") for axis in range(rank)]
        self.channels: dict[tuple[Value, int | None], Channel] = {}
        self.demands: dict[str, str] = {}
        """What must hold at compile time, each with the reason."""
        self.scratch: dict[tuple[Value, int], str] = {}
        """The bytes that the groups need for an operand of a product or a store, while that runs."""
        self.knobs: dict[str, int] = {}
        """New parameters, with their first values."""
        self._constants: dict[Value, str] = {}
        self._lines: list[str] = []
        self._depth, self._outer_depth = edit.fresh("STAGES"), edit.fresh("OUTER_STAGES")

    @property
    def names(self) -> list[str]:
        """What it can pass to a partition."""
        own = (name for at in self.channels.values() for name in (at.descriptor, at.name) if name)
        return [*self.kernel.parameters, *self.counts, *self.knobs, *self._constants.values(), *dict.fromkeys(own)]

    @property
    def taken(self) -> set[str]:
        outer = {*self.kernel.program.module.bindings, *dir(builtins), self.edit.tl, self.group}
        return outer | self.library.taken | set(self.names)

    def name_of(self, value: Value) -> str:
        """For a value that is the same in all partitions, and has a name of its own there."""
        if value.op == "parameter" or (value.op in ("named", "outer") and value.data and value.data.is_outer):
            return str(value.data.name)
        if value.op == "named" and value.is_static and value.data.name and not value.loops:
            return self._constant(value, value.data.name) if not self.function.region(value) else ""
        return ""

    def tile_group(self, size: int) -> str:
        """The partitions must visit the tiles in one order, so they share this knob."""
        name = next(iter(self.knobs), "") or self.edit.fresh("TILE_GROUP")
        self.knobs[name] = size
        return name

    def _constant(self, value: Value, stem: str) -> str:
        """It is defined once, so that it is one knob."""
        if value not in self._constants:
            text = self.expression(value, None)
            self._constants[value] = stem if stem not in self.names else self.edit.fresh(stem)
            self._lines.append(f"{self._constants[value]}: {self.gl}.constexpr = {text}")
        return self._constants[value]

    def text(self, value: Value, role: Role | None = None) -> str:
        if value.rank:
            self.refuse(value, "computes a tile that the buffers' sizes depend on")
        return self.name_of(value) or self.expression(value, role)

    def channel(self, transfer: Transfer, cut: int | None, is_halved: bool = False) -> Channel:
        access = transfer.access
        if (access, cut) not in self.channels:
            loop = next(iter(self.function.loops_around(access)), None)
            stem, twin = re.sub(r"(?i)_?ptr$", "", transfer.tensor.data.name).lower(), self._twin(transfer, cut, loop)
            name = twin.name if twin else self.edit.fresh(stem + ("_ring" if access.op in LOADS else "_buffers"))
            descriptor = twin.descriptor if twin and twin.transfer.matrix == transfer.matrix else ""
            descriptor = descriptor or (self.edit.fresh(f"{stem}_desc") if transfer.window else "")
            self.channels[access, cut] = Channel(transfer, cut, name, descriptor, is_innermost(loop), is_halved)
        return self.channels[access, cut]

    def _twin(self, transfer: Transfer, cut: int | None, loop: Loop | None) -> Channel | None:
        """The ring of another loop over the same tensor. One loop has released every slot when the next begins."""
        rings = [at for at in self.channels.values() if _is_staged(at)]
        busy = {at.name for at in rings if loop in self.function.loops_around(at.transfer.access)}
        alike = (at for at in rings if (at.transfer.kind, at.cut) == (transfer.kind, cut))
        return next((at for at in alike if at.name not in busy), None) if is_innermost(loop) else None

    def parts(self, channel: Channel) -> int:
        return 1 if channel.cut is None else self.groups

    def block(self, channel: Channel) -> list[str]:
        """Of one buffer, as it lies in memory."""
        shape = channel.transfer.access.shape or ()
        if window := channel.transfer.window:
            sizes = [self.kernel.index.value(axis.size) for axis in (window.outer, window.inner)]
        else:
            sizes = list(shape[::-1] if channel.transfer.transposed else shape)
        rows, columns = (self.size(size, at == channel.physical_cut) for at, size in enumerate(sizes))
        return [rows, f"min({columns}, {_STORED_COLUMNS})" if channel.is_halved else columns]

    def corner(self, writer: Expressions, channel: Channel, part: str) -> str:
        """Where a part of the tile begins, in the descriptor's terms."""
        window, texts = channel.transfer.window, []
        assert window
        for at, axis in enumerate([*window.stacks, window.outer, window.inner], -len(window.stacks)):
            offset = self.kernel.index.value(axis.offset)
            text = writer.text(offset)
            is_narrow = offset.is_static or (offset.dtype.is_index and not offset.dtype.is_wide)
            terms = [text if is_narrow else f"{self.gl}.cast({text}, {self.gl}.int32)"]
            terms += [part_of(part, self.block(channel)[at])] if at == channel.physical_cut else []
            texts.append(" + ".join(term for term in terms if term != "0") or "0")
        return listed(texts)

    def body(self, partitions: list[tuple[str, list[str]]], loader_warps: int, loader_registers: str) -> str:
        gl, channels = self.gl, {at.name: at for at in self.channels.values()}.values()
        made = dict.fromkeys(line for channel in self.channels.values() for line in self._made(channel, loader_warps))
        fixed, each = ([self._bytes(at) for at in channels if _is_staged(at) == deep] for deep in (0, 1))
        needs = {" + ".join(own for (at, _), own in self.scratch.items() if at is dot): None for dot, _ in self.scratch}
        fixed += [f"max({', '.join(needs)})" if len(needs) > 1 else bracket(at, PRODUCT) for at in list(needs)[:1]]
        room, step = self.edit.fresh("ROOM"), self.edit.fresh("STAGE_BYTES")
        demands = self.demands | {f"{STAGES} >= 2": "a ring needs two slots"}
        workers = [("4", f"({_REGISTERS} - {loader_registers}) // 16 * 8")] * (self.groups - 1)
        warps, registers = zip(*workers, (str(loader_warps), loader_registers), strict=True)
        calls = [f"{self.edit.unit}({name}, {as_tuple(given)})," for name, given in partitions]
        return "\n".join(
            [
                *self._lines,
                *(f'{gl}.static_assert({test}, "does not fit: {reason}")' for test, reason in demands.items()),
                f"{room}: {gl}.constexpr = {self._in_lines([f'{_ROOM_KIB} * 1024', *fixed], '-')}",
                f"{step}: {gl}.constexpr = {self._in_lines(each, '+')}",
                f"{self._depth}: {gl}.constexpr = min({STAGES}, {room} // {step})",
                f'{gl}.static_assert({self._depth} >= 2, "does not fit: these tiles take too much shared memory")',
                *self._outer_stages(f"({room} - {self._depth} * {step})"),
                *made,
                f"{gl}.warp_specialize([",
                *calls,
                f"], {listed(warps)}, {listed(registers)})",
            ]
        )

    def _outer_stages(self, spare: str) -> list[str]:
        """A second slot in the outer rings lets the loader start on a tile while the groups finish the last one."""
        if not (outer := [self._bytes(at) for at in self.channels.values() if at.is_ring and not at.is_deep]):
            return []
        size = self.edit.fresh("OUTER_BYTES")
        return [
            f"{size}: {self.gl}.constexpr = {self._in_lines(outer, '+')}",
            f"{self._outer_depth}: {self.gl}.constexpr = min(2, 1 + {spare} // {size})",
        ]

    def _made(self, channel: Channel, loader_warps: int) -> list[str]:
        tensor, block, window = self.text(channel.transfer.tensor), self.block(channel), channel.transfer.window
        if channel.is_ring:
            depth = self._depth if channel.is_deep else self._outer_depth
            sizes = depth, self.parts(channel), 1 if window else 32 * loader_warps
            lines = [f"{channel.name} = {self.library('new_ring', tensor, listed(block), *sizes, self.groups)}"]
        else:
            lines = [f"{channel.name} = {self.library('new_buffers', tensor, listed(block), self.groups)}"]
        if window:
            axes = [*window.stacks, window.outer, window.inner]
            shape, strides = (
                self._listed([at.extent for at in axes]),
                self._listed([*(at.stride for at in axes[:-1]), ONE]),
            )
            whole = listed(["1"] * len(window.stacks) + block)
            lines.append(f"{channel.descriptor} = {self.library('new_descriptor', tensor, shape, strides, whole)}")
        return lines

    def _in_lines(self, terms: list[str], sign: str) -> str:
        unit = self.edit.unit
        return f"(\n{unit}" + f"\n{unit}{sign} ".join(terms) + "\n)" if terms[1:] else terms[0]

    def _listed(self, sizes: list[Polynomial]) -> str:
        return listed([self.text(self.kernel.index.value(size)) for size in sizes])

    def _bytes(self, channel: Channel) -> str:
        factors = [bracket(size, PRODUCT + 1) for size in self.block(replace(channel, cut=None))]
        return " * ".join([*factors, f"{self.text(channel.transfer.tensor)}.dtype.element_ty.itemsize"])


def is_innermost(loop: Loop | None) -> bool:
    return bool(loop and not loop.inner)


def _is_staged(channel: Channel) -> bool:
    return channel.is_ring and channel.is_deep
