"""Scale scores after their maximum is taken, so that each is scaled and shifted by one fused multiply-add.

    s = tl.dot(q, k) * scale           s = tl.dot(q, k)
    m = tl.max(s, 1)             ->    m = tl.max(s, 1) * scale
    p = tl.exp(s - m[:, None])         p = tl.exp(s * scale - m[:, None])

Valid for a factor or a divisor above zero, which keeps the order of the scores and any masking by infinities. The host
guards the arguments that it is made of.
"""

from search.ir.conditions import positive
from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel
from search.ir.value import Value, closure, is_minus_infinity
from search.moves.structural import numbered, structural
from search.rewrite.rewrite import Rewrite


def _scalings(kernel: Kernel) -> dict[str, Value]:
    """A 16-bit tile would be rounded after it is scaled, and its maximum would not."""
    before_maxima = kernel.function.upstream(kernel.values("max"))
    found = ((at, _factors(kernel, at)) for at in kernel.editable("mul", "truediv") if at in before_maxima)
    tiles = ((at, factors[0]) for at, factors in found if factors)
    return numbered(
        "scaling", (at for at, tile in tiles if kernel.follows(tile, "dot") or kernel.rounds_to_float32(tile))
    )


def _factors(kernel: Kernel, value: Value) -> tuple[Value, ...] | None:
    return (
        value.inputs[:2]
        if value.op == "truediv" and value.shape and value.inputs[1].shape == ()
        else kernel.scaled(value)
    )


@structural(
    "late_scale",
    "scale a tile after its maximum is taken",
    targets=_scalings,
    otherwise="no product or float32 tile is scaled on its way to a tl.max",
    weight=3,
)
def LATE_SCALE(edit: Rewrite, scaling: Value) -> None:
    kernel, line = edit.kernel, edit.kernel.function.line(scaling)
    tile, scale = _factors(kernel, scaling) or ()
    # These are now held without the scale.
    unscaled = closure([scaling], lambda value: (user for user in kernel.users(value) if _passes_on(user, value)))
    users = [(user, value) for value in unscaled for user in kernel.users(value) if user not in unscaled]
    if not (maxima := [user for user, _ in users if user.op == "max" and "return_indices" not in user.names]):
        raise NotApplicable(f"the tile of line {line} reaches no tl.max through masking by infinities alone")
    is_mixed = any(at.op == "choice" and not unscaled.keys() >= set(at.inputs[1:]) for at in unscaled)
    if is_mixed or any(user.op == "carried" for user, _ in users):
        raise NotApplicable(f"after line {line}, a variable is not always the scaled tile")
    edit.require(*positive(scale))
    changes = {scaling: tile} | {top: top.then(scaling.op, scale) for top in maxima}
    edit.substitute(changes, {use: use[1].then(scaling.op, scale) for use in users if use[0] not in maxima})


def _passes_on(user: Value, tile: Value) -> bool:
    """Whether it is the tile after a branch, `tl.where(mask, tile, -inf)` or `tile + tl.where(mask, 0, -inf)`."""
    if user.op == "add" and (bias := user.beside(tile)):
        return bias.number == 0 or ((kept := _unmasked(bias)) is not None and kept.number == 0)
    return (user.op == "choice" and tile in user.inputs[1:]) or _unmasked(user) is tile


def _unmasked(value: Value) -> Value | None:
    """The choice of a `tl.where` that is not minus infinity, if the other one is."""
    kept = [at for at in value.inputs[1:] if not is_minus_infinity(at)] if value.op == "where" else []
    return kept[0] if len(kept) == 1 else None
