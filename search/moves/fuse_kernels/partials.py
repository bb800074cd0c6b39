"""The writer reduces runs of neighbouring elements while it has them, and the reader reduces those partial results.

    tl.store(t_ptr + at, y)        tl.store(partials_ptr + first // RUN, tl.sum(tl.reshape(y * y, [..., RUN]), -1))
    total += tl.sum(x * x)    ->   total += tl.sum(tl.load(partials_ptr + ...))

That serves a pooling, a row's sum or maximum, and a norm's statistics, whatever the tiles. The host picks the longest
run that divides every size and stride concerned, so none crosses a row of either kernel. If the reader then has no
other use for the tensor, it is not stored.
"""

from dataclasses import dataclass

from search.ir.dimensions import Dimension, dimensions, offset_of
from search.ir.errors import NotApplicable
from search.ir.function import Loop
from search.ir.handover import Handover, Side
from search.ir.kernel import Kernel
from search.ir.legality import accumulation
from search.ir.online import is_advanced
from search.ir.operations import ELEMENTWISE
from search.ir.polynomial import ONE
from search.ir.value import Value, closure
from search.moves.fuse_kernels.epilogue import stored_value
from search.moves.vector_accumulator import COMBINERS
from search.rewrite.copier import Copier
from search.rewrite.editor import ATOM, bracket
from search.rewrite.launches import LaunchEdit
from search.rewrite.offsets import Offsets
from search.rewrite.rewrite import Rewrite
from search.rewrite.transplant import Fused

_REDUCTIONS = {combine: name for name, (combine, _) in COMBINERS.items()}


@dataclass(frozen=True)
class _Statistic:
    user: Value
    term: Value
    """A function of one element alone, which the user reduces."""
    reduction: str
    load: Value
    along: Dimension
    loop: Loop | None


def as_partials(edit: Rewrite, handover: Handover) -> None:
    writer, reader = handover.writer, handover.reader
    (store, *others), found = writer.accesses("store"), _statistics(reader)
    own = dimensions(writer.kernel, writer.launch, store, writer.tensor(store))
    if (
        others
        or own[0].axis != 0
        or len(writer.kernel.launches) + len(reader.kernel.launches) > 2
        or reader.accesses("store")
    ):
        raise NotApplicable(
            "each kernel must have one launch, and the first must store rows of the tensor in one place"
        )
    fused, run, memory = (
        Fused(edit, writer, reader),
        edit.fresh("RUN"),
        LaunchEdit(edit, edit.names, writer.launch).argument(writer.tensor(store).data.name),
    )
    pairs = [
        (own[0], own),
        *((at.along, dimensions(reader.kernel, reader.launch, at.load, reader.tensor(at.load))) for at in found),
    ]
    sizes = [size for inner, every in pairs for at in every for size in [at.extent if at == inner else at.stride]]
    units = " and ".join(dict.fromkeys(f"{fused.on_host(at.stride)} == 1" for at, _ in pairs if at.stride != ONE))
    common = (
        f"{edit.module('math')}.gcd({', '.join(dict.fromkeys([fused.tile_size(own[0]), *map(fused.on_host, sizes)]))})"
    )
    names = [edit.fresh("partials") for _ in found]
    allocations = (
        f"{at} = {bracket(memory)}.new_empty({bracket(memory)}.numel() // {run}, dtype={edit.module('torch')}.float32)"
        for at in names
    )
    edit.before(writer.launch.statement, f"{run} = {common}{f' if {units} else 1' * bool(units)}", *allocations)
    pointers = [edit.fresh(f"{name}_ptr") for name in names]
    for side in (writer, reader):
        for name, given in zip([*pointers, run], [*names, run], strict=True):
            edit.within(side.kernel).add_parameter(name, constexpr=name == run)
            edit.set_keyword(side.launch.call, name, given)
    _write(edit, handover, found, pointers, run)
    _read(edit.within(reader.kernel), reader, found, pointers, run)


def _statistics(reader: Side) -> list[_Statistic]:
    kernel, loads, found = reader.kernel, reader.accesses("load"), []
    sums = {
        at.total.next: at
        for loop in kernel.loops
        for carried in kernel.carried(loop)
        if (at := accumulation(kernel, carried))
    }
    for user in (*kernel.values(*COMBINERS), *sums):
        term, reduction = (
            (sums[user].term, _REDUCTIONS[sums[user].combine]) if user in sums else (user["input"], user.op)
        )
        if (
            not (load := _element_in(kernel, term, loads))
            or not term.dtype.stated <= {"float32", *load.dtype}
            or "return_indices" in user.names
        ):
            continue
        loop = next(iter(kernel.function.loops_around(load)), None)
        every = dimensions(kernel, reader.launch, load, reader.tensor(load))
        stepped = next((at for at in every if loop and loop.iteration in at.index.atoms), None)
        if user in sums:
            along, total = stepped if sums[user].total.value.data is loop else None, sums[user].total.result
            is_whole = along and (
                along.axis is None or all(_reduces(at, reduction, along) for at in kernel.users(total))
            )
        else:
            along = next((at for at in every if _reduces(user, reduction, at)), None)
            is_summed = all(at in sums and _REDUCTIONS[sums[at].combine] == reduction for at in kernel.users(user))
            is_whole = along and (not along.offset or (along == stepped and is_summed))
        if along and is_whole and (along.axis is None or along.limit) and (along.stride == ONE or along.stride.atoms):
            found.append(_Statistic(user, term, reduction, load, along, loop if along == stepped else None))
    if not found:
        raise NotApplicable(f"{kernel.name} reduces no run of the tensor's neighbouring elements")
    return found


def _reduces(user: Value, reduction: str, dimension: Dimension) -> bool:
    axis = user.get("axis") if user.op == reduction else None
    return bool(axis and axis.integer is not None and user["input"].rank - 1 - axis.integer == dimension.axis)


def _element_in(kernel: Kernel, term: Value, loads: list[Value]) -> Value | None:
    """The one load that it is an elementwise function of, but for numbers and that load's mask."""
    masks = {at["mask"] for at in loads if "mask" in at.names}
    parts = closure([term], lambda at: at.inputs if at.op in ELEMENTWISE and at not in masks else ())
    leaves = [
        at for at in parts if (at.op not in ELEMENTWISE or at in masks) and not (at.is_static or at.op == "parameter")
    ]
    own = [at for at in leaves if at in loads]
    return own[0] if len(own) == 1 and set(leaves) <= {own[0], own[0].get("mask")} else None


class _Term(Copier):
    def __init__(self, edit: Rewrite, reader: Side, load: Value, stored: str, writer: Side) -> None:
        super().__init__(edit, reader.kernel)
        self._rewrite, self._reader, self._writer, self._load, self._stored = edit, reader, writer, load, stored

    def special(self, value: Value) -> str:
        if value.op == "where" and value.inputs[0] is self._load.get("mask"):
            return self(value.inputs[1])
        if value.op == "parameter":
            edit, name = self._rewrite, self._rewrite.fresh(value.data.name)
            edit.add_parameter(name, constexpr=value.is_static)
            edit.set_keyword(
                self._writer.launch.call,
                name,
                LaunchEdit(edit, edit.names, self._reader.launch).argument(value.data.name),
            )
            return name
        return self._stored * (value is self._load)


def _write(edit: Rewrite, handover: Handover, found: list[_Statistic], pointers: list[str], run: str) -> None:
    writer, reader, tl = handover.writer, handover.reader, edit.tl
    (store,) = writer.accesses("store")
    statement, stored = stored_value(edit, writer, store)
    *rows, columns = (edit.static(size, statement) for size in store.shape or ())
    runs, first, inside = (
        f"[{', '.join([*rows, f'{bracket(columns)} // {run}', run])}]",
        edit.fresh("first"),
        edit.fresh("inside"),
    )

    def whole(tile: str) -> str:
        return f"{tl}.reshape({tl}.broadcast_to({tile}, {stored}.shape), {runs})"

    offset = edit.fresh("offset")
    lines = [f"{offset} = {edit.spell(Offsets(edit, writer.tensor(store)).of(store['pointer']), statement)}"]
    lines.append(f"{first} = {tl}.min({whole(offset)}, -1)")
    if "mask" in store.names:
        lines.append(
            f"{inside} = {tl}.max({whole(edit.spell(store['mask'], statement, ATOM) + f'.to({tl}.int32)')}, -1) > 0"
        )
    for statistic, pointer in zip(found, pointers, strict=True):
        term = (copier := _Term(edit, reader, statistic.load, stored, writer))(statistic.term)
        partial = f"{tl}.{statistic.reduction}({tl}.reshape({bracket(term)}.to({tl}.float32), {runs}), -1)"
        lines += [
            *copier.lines,
            f"{tl}.store({pointer} + {first} // {run}, {partial}{f', {inside}' * ('mask' in store.names)})",
        ]
    edit.after(statement, *lines)
    replaced = {(at.user, at.term) for at in found}
    needed = reader.kernel.function.roots
    live = closure(
        (at for at in needed if at.op != "load"), lambda at: (part for part in at.inputs if (at, part) not in replaced)
    )
    if handover.is_private and live.keys().isdisjoint(reader.accesses("load")):
        edit.remove(statement)
    edit.leaves_dead_code()


def _read(edit: Rewrite, reader: Side, found: list[_Statistic], pointers: list[str], run: str) -> None:
    """The reader's index along the run now counts partial results, and those past the last are masked."""
    kernel, size, uses = reader.kernel, edit.text(run), {}
    for statistic, pointer in zip(found, pointers, strict=True):
        load, along, loop = statistic.load, statistic.along, statistic.loop
        place, offset = kernel.index.value(along.index), offset_of(kernel, load, reader.tensor(load))
        start = kernel.index.value(offset - along.index * along.step)
        limit = kernel.index.value(along.limit) if along.limit else _iterations(kernel, loop)
        inside = (place * size).then("lt", limit)
        mask = load["mask"] & inside if "mask" in load.names else inside
        address = edit.text(pointer) + start // size + kernel.index.value(along.index * along.step)
        uses[statistic.user, statistic.term] = address.then("load", mask=mask, other=COMBINERS[statistic.reduction][1])
    edit.substitute({}, uses)
    users = {at.user for at in found}
    for loop in dict.fromkeys(at.loop for at in found if at.loop):
        totals = [at for at in kernel.carried(loop) if not is_advanced(kernel, at)]
        is_done = all(at.next in users or not users.isdisjoint(at.next.inputs) for at in totals)
        if is_done and not kernel.function.has_effect(loop.span) and loop.bounds[0].literal == 0:
            stop = loop.header.args[len(loop.header.args) > 1]
            edit.replace(stop, edit.spell((loop.bounds[1] + size - 1) // size, stop))


def _iterations(kernel: Kernel, loop: Loop | None) -> Value:
    if not loop or (loop.bounds[0].literal, loop.bounds[2].literal) != (0, 1):
        raise NotApplicable("the loop over the run does not count from 0 by ones")
    return loop.bounds[1]
