"""The reader's work is done where the writer stores, whatever their tiles.

Valid for a reader without loops that works element by element. One that reduces rows fits too where the writer's tile
holds a whole row, which the host tests.
"""

import ast

from search.ir.buffers import memory_of, operator_of
from search.ir.dimensions import Dimension
from search.ir.errors import NotApplicable
from search.ir.function import Branch
from search.ir.handover import Handover, Side
from search.ir.operations import ATOMICS, REDUCTIONS
from search.ir.value import Value
from search.moves.fuse_kernels.places import only_dimensions, places_at
from search.rewrite.copier import joined
from search.rewrite.editor import bracket
from search.rewrite.rewrite import Rewrite
from search.rewrite.transplant import Fused, Place, Transplant


def into_epilogue(edit: Rewrite, handover: Handover) -> None:
    writer, reader = handover.writer, handover.reader
    guest, loads, stores = reader.kernel, reader.accesses("load"), reader.kernel.values("store")
    require_straight(reader, stores)
    if reader.others("load") & reader.others("store"):
        raise NotApplicable(f"{guest.name} changes another tensor in place")
    along, reduces = only_dimensions(reader, loads), bool(guest.values(*REDUCTIONS))
    fused, tests = Fused(edit, writer, reader), []
    for store in writer.accesses("store"):
        statement, stored = stored_value(fused.edit, writer, store)
        places, needed = places_at(fused, writer, store, along, statement, whole=reduces)
        given: dict[Value, str] = {}
        copier = Transplant(fused, guest, places, given, store.rank)
        for load in loads:
            inside = joined(*dict.fromkeys(filter(None, (at.mask for at in places.values()))))
            is_padded = reduces and inside and "other" in load.names
            given[load] = f"{fused.edit.tl}.where({inside}, {stored}, {copier(load['other'])})" if is_padded else stored
        written = [_stored(copier, at, along) for at in stores]
        fused.edit.before(statement, *[fused.edit.statement(statement)] * _is_kept(handover), *copier.lines)
        fused.edit.replace(statement, "\n".join(written))
        tests += [*needed, *(_covered(fused, places, copier.reduced))]
    fused.finish(f"{writer.kernel.name.removesuffix('_kernel')}_{guest.name.lstrip('_')}", tests)
    if not (tests or reduces or _is_kept(handover)):
        _reuse_memory(edit, handover)


def require_straight(side: Side, stores: list[Value]) -> None:
    kernel, function = side.kernel, side.kernel.function
    regions = (at for store in stores if (region := function.region(store)) for at in region.outwards())
    if function.loops or kernel.values(*ATOMICS) or not all(isinstance(at, Branch) and at.is_exit for at in regions):
        raise NotApplicable(f"{kernel.name} has a loop, an atomic or a store in a branch")
    loads = kernel.values("load")
    if loads and stores and function.first[loads[-1]] > function.first[stores[0]] and side.accesses("store"):
        raise NotApplicable(f"{kernel.name} may read what it has stored")


def stored_value(edit: Rewrite, writer: Side, store: Value) -> tuple[ast.stmt, str]:
    """The store's statement, and a variable before it with what a load would then give."""
    function = writer.kernel.function
    (call,) = edit.nodes(store)
    statement, name, tl = function.statement(call), edit.fresh("stored"), edit.tl
    value, pointer = (edit.spell(store[part], statement) for part in ("value", "pointer"))
    if store["value"].shape != store.shape or not store.shape:
        value = (
            f"{tl}.broadcast_to({value}, {bracket(pointer)}.shape)"
            if store.shape
            else f"{tl}.cast({value}, {tl}.float32)"
            if store["value"].is_static
            else value
        )
    edit.before(
        statement, f"{name} = {bracket(value)}.to({edit.spell(writer.tensor(store), statement)}.dtype.element_ty)"
    )
    return statement, name


def _stored(copier: Transplant, store: Value, along: list[Dimension]) -> str:
    addressed = copier.follows(store["pointer"])
    if not (copier.follows(store["value"]) <= addressed and addressed | copier.reduced >= set(along)):
        raise NotApplicable(
            f"line {copier.source.function.line(store)} does not store one result for each element or row"
        )
    mask = joined(*filter(None, [copier.mask(store), copier(store["mask"]) if "mask" in store.names else ""]))
    return (
        f"{copier.edit.tl}.store({copier(store['pointer'])}, {copier(store['value'])}{f', mask={mask}' * bool(mask)})"
    )


def _covered(fused: Fused, places: dict[Dimension, Place], reduced: set[Dimension]) -> list[str]:
    owns = (places[at].own for at in places if at in reduced)
    return [f"{fused.on_host(at.extent)} <= {fused.tile_size(at)}" for at in owns if at and at.offset]


def _is_kept(handover: Handover) -> bool:
    """Whether the writer's own store is still needed."""
    reader = handover.reader
    stores = reader.accesses("store")
    is_replaced = stores and only_dimensions(reader, [*stores, *reader.accesses("load")])
    return not (handover.is_private or is_replaced)


def _reuse_memory(edit: Rewrite, handover: Handover) -> None:
    """Nothing is stored in the tensor any more, so it can be the result that was to be made like it."""
    host, memory = handover.writer.launch.host, handover.writer.memory
    for result in handover.reader.others("store"):
        operator = result and operator_of(result)
        if (
            result
            and operator
            and operator.name == "empty_like"
            and len(operator.operands) == 1
            and not handover.reader.accesses("store")
        ):
            (call,) = host.places[result]
            if memory_of(operator.operands[0]) is memory and isinstance(call, ast.Call) and call.args:
                return edit.replace(call, edit.of(call.args[0]))
