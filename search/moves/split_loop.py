"""Run the iterations whose mask is all true in a loop of their own, without it.

    for n in range(0, stop, BN):                      for n in range(0, whole, BN): ...
        s = tl.where(rows >= n + cols, s, -inf)  ->   for n in range(whole, stop, BN):
                                                          s = tl.where(rows >= n + cols, s, -inf)

A causal mask cuts only the tiles on the diagonal. Valid where indices do not wrap: the kernel computes where the
tests begin to fail.
"""

from functools import partial, reduce

from search.ir.errors import NotApplicable
from search.ir.function import Loop
from search.ir.index import is_lane
from search.ir.kernel import Kernel
from search.ir.legality import is_invariant
from search.ir.masks import Masking, compares_indices, maskings
from search.ir.polynomial import ONE, Polynomial
from search.ir.value import Value, closure
from search.moves.move import Promise
from search.moves.structural import labelled, structural
from search.rewrite.inductions import advanced, with_closed_forms
from search.rewrite.respell import Respell
from search.rewrite.rewrite import Rewrite


def _loops(kernel: Kernel) -> dict[str, Loop]:
    return labelled(kernel, (at for at in kernel.loops if at.kind == "range" and not at.inner))


@structural(
    "split_loop",
    "run a causal loop's unmasked tiles without their mask",
    targets=_loops,
    otherwise="the kernel has no loop",
    weight=6,
    promise=Promise(),
)
def SPLIT_LOOP(edit: Rewrite, loop: Loop) -> None:
    kernel, index = edit.kernel, edit.kernel.index
    masked = maskings(kernel, loop)
    turned = {test for at in masked for test, truth in at.leaves if not truth}
    tests = kernel.editable("lt", "le", within=loop)
    found = {test: own for test in tests if (own := _clear_for(kernel, loop, test, test not in turned))}
    # A load's mask costs little, and says where the matrix ends if its tile is to go through a descriptor.
    found = {test: own for test, own in found.items() if not _only_masks(kernel, test)}
    is_causal = any(sum(map(is_lane, (index.comparison(test) or ONE).atoms)) > 1 for test in found)
    if (
        not is_causal
        or (loop.bounds[2].integer or 1) < 0
        or any(at.op == "maximum" for at in kernel.function.upstream(loop.bounds[:1]))
    ):
        raise NotApplicable(f"the loop on line {loop.line} has no mask of rows against its own columns left")
    edit.require_own(loop, *found)
    if advanced(kernel, loop):
        # The second loop would start from wherever the first has left them, and its tiles be windows on nothing.
        raise Respell(partial(with_closed_forms, labels=(kernel.label(loop),)), "the loop advances its pointers")
    start, stop, step = loop.bounds
    counts = dict.fromkeys(index.value(room + rate - ONE) // index.value(rate) for room, rate in found.values())
    count = reduce(lambda a, b: a.then("minimum", b), counts).then("maximum", 0)
    whole, clear = edit.fresh("whole"), Rewrite(kernel).importing_into(edit)
    reached = count * step if start.literal == 0 else start + count * step
    edit.before(loop.node, f"{whole} = {edit.spell(reached, loop.node)}")
    clear.substitute(_without(kernel, masked, {test: test not in turned for test in found}))
    _set_bounds(clear, loop, start, edit.text(whole).then("minimum", stop))
    _set_bounds(edit, loop, edit.text(whole), stop)
    edit.before(loop.node, clear.statement(loop.node))
    edit.leaves_dead_code()


def _only_masks(kernel: Kernel, test: Value) -> bool:
    tests = closure([test], lambda at: (user for user in kernel.users(at) if user.dtype.is_test))
    return all(user in tests or user.op == "load" for at in tests for user in kernel.users(at))


def _clear_for(kernel: Kernel, loop: Loop, test: Value, truth: bool) -> tuple[Polynomial, Polynomial] | None:
    """The room and the rate, if the test is `truth` in every lane as long as `iteration * rate < room`."""
    index, difference = kernel.index, kernel.index.comparison(test)
    if not (test.shape and difference and compares_indices(kernel, test)):
        return None
    difference = difference if truth else Polynomial() - difference - ONE
    rate = difference.coefficient(loop.iteration)
    if (most := index.largest(difference - rate * Polynomial.of(loop.iteration))) is None:
        return None
    is_rising = rate and all(factor > 0 for factor in rate.terms.values()) and all(at.is_static for at in rate.atoms)
    is_known = all(is_invariant(kernel, at, loop) for at in most.atoms)
    return (Polynomial() - most, rate) if is_rising and is_known else None


def _without(kernel: Kernel, masked: list[Masking], known: dict[Value, bool]) -> dict[Value, Value]:
    """Triton folds whatever else reads a test that has become a constant."""
    table, changes = kernel.table, {}
    int1 = table.make("import", data="triton.language.int1")
    for test, truth in known.items():
        changes[test] = table.make("tuple", *test.shape or ()).then("full", table.constant(truth), int1)
    for at in masked:
        # A bias is float32, and widens a narrower tile.
        is_alike = at.tile.dtype == at.value.dtype and (at.value.op == "where" or kernel.rounds_to_float32(at.tile))
        if is_alike and all(known.get(test) == truth for test, truth in at.leaves):
            changes[at.value] = at.tile
    return changes


def _set_bounds(edit: Rewrite, loop: Loop, start: Value, stop: Value) -> None:
    bounds = [edit.spell(at, loop.node) for at in (start, stop, loop.bounds[2])]
    settings = [edit.of(at) for at in loop.header.keywords if at.arg != "step"]
    edit.replace(loop.header, f"{edit.of(loop.header.func)}({', '.join([*bounds, *settings])})")
