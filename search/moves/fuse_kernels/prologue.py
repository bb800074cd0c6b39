"""The writer's work is done wherever the reader loads. Valid for a writer that works element by element."""

from search.ir.errors import NotApplicable
from search.ir.handover import Handover
from search.ir.readers import loads_through
from search.moves.fuse_kernels.epilogue import require_straight
from search.moves.fuse_kernels.places import only_dimensions, places_at
from search.rewrite.editor import bracket
from search.rewrite.rewrite import Rewrite
from search.rewrite.transplant import Fused, Transplant


def into_loads(edit: Rewrite, handover: Handover) -> None:
    writer, reader = handover.writer, handover.reader
    guest, (store, *others) = writer.kernel, writer.kernel.values("store")
    require_straight(writer, [store])
    if others or not handover.is_private:
        raise NotApplicable(f"what {guest.name} stores is needed elsewhere too")
    along, fused, tests = only_dimensions(writer, [store]), Fused(edit, reader, writer), []
    inner = fused.edit
    for load in (at for parameter in reader.parameters for at in loads_through(reader.kernel, parameter)):
        (call,) = inner.nodes(load)
        statement = reader.kernel.function.statement(call)
        if not inner.names.can_name(reader.kernel.function, call):
            raise NotApplicable(f"the load on line {call.lineno} is part of a larger statement")
        places, needed = places_at(fused, reader, load, along, statement)
        copier = Transplant(fused, guest, places, {}, load.rank)
        if copier.follows(store["value"]) != set(along) or copier.reduced:
            raise NotApplicable(f"{guest.name} does not work element by element")
        dtype = f"{inner.spell(reader.tensor(load), statement)}.dtype.element_ty"
        value = f"{bracket(copier(store['value']))}.to({dtype})"
        if "mask" in load.names:
            other = inner.spell(load["other"], statement) if "other" in load.names else "0"
            value = f"{inner.tl}.where({inner.spell(load['mask'], statement)}, {value}, {other}).to({dtype})"
        inner.before(statement, *copier.lines)
        inner.replace(call, value)
        tests += needed
    fused.finish(f"{guest.name.removesuffix('_kernel')}_{reader.kernel.name.lstrip('_')}", tests)
