"""Keep a loaded tile in registers rather than loading it again.

    x = tl.load(p + cols, mask)        x = tl.load(p + cols, mask)
    ...                           ->   ...
    y = tl.load(p + cols, mask)        y = x

Valid for two loads in one block with the same address and mask, and no write to memory between them.
"""

from search.ir.errors import NotApplicable
from search.ir.operations import EFFECTS
from search.ir.value import Value
from search.moves.structural import structural
from search.rewrite.rewrite import Rewrite


def reuse_loads(edit: Rewrite) -> None:
    kernel, changes = edit.kernel, dict[Value, Value]()
    loaded: dict[object, Value] = {}
    for access in kernel.values("load", *EFFECTS):
        if access.op != "load":
            loaded.clear()
        elif kernel.can_edit(access) and {"volatile", "boundary_check"}.isdisjoint(access.names):
            mask = access.get("mask")
            tests = mask and kernel.index.conditions(mask)
            key = (
                kernel.function.region(access),
                kernel.index.of(access["pointer"]),
                access.shape,
                frozenset(tests) if tests else mask,
            )
            if key in loaded:
                changes |= _reused(edit, loaded[key], access)
            if key not in loaded or "other" in access.names:
                loaded[key] = access
    if not changes:
        raise NotApplicable("nothing is loaded twice in one block")
    edit.substitute(changes)
    edit.then(reuse_loads)


REUSE_LOADS = structural("reuse_loads", "reuse a value that is loaded twice", weight=3)(reuse_loads)


def _reused(edit: Rewrite, first: Value, second: Value) -> dict[Value, Value]:
    kernel, mask, padding, held = edit.kernel, second.get("mask"), second.get("other"), first.get("other")
    if mask and padding and not (held and (held is padding or held.number == padding.number is not None)):
        return {
            second: mask.then("where", first, padding).then("cast", kernel.table.make("attribute", first, data="dtype"))
        }
    # Where both are converted alike, the converted tile is the one to keep.
    match kernel.users(second):
        case [Value("cast") as cast] if (same := cast.with_inputs((first, *cast.inputs[1:]))) in kernel.users(first):
            if kernel.function.first[same] < kernel.function.first[cast] and kernel.can_edit(cast):
                return {cast: same}
    return {second: first}
