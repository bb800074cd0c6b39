"""Share a long loop among several programs, and let a second kernel combine what they found, always in one order.

    for k in range(0, K, BK):            kernel_parts:  for k in range(start, stop, BK): acc += ...
        acc += ...                  ->                  tl.store(partials_ptr + ..., acc)
    epilogue(acc)                        kernel:        for part in range(PARTS): acc += tl.load(partials_ptr + ...)
                                                        epilogue(acc)

It pays where a launch has too few programs to fill the card. Valid for a loop that only keeps sums, maxima and minima
in float32, or softmax's sums under a running maximum. A float sum changes its order.
"""

from functools import reduce

from search.ir.errors import NotApplicable
from search.ir.function import Branch, Carried, Loop
from search.ir.kernel import Kernel, kernels
from search.ir.legality import Accumulation, require_independent_programs
from search.ir.online import LOWEST, Rescaled, combiner, is_advanced, unbroadcast
from search.ir.value import Value
from search.moves.move import Promise
from search.moves.structural import labelled, structural
from search.rewrite.editor import PRODUCT, bracket
from search.rewrite.hosts import renamed
from search.rewrite.launches import as_tuple
from search.rewrite.printing import spread
from search.rewrite.rewrite import Rewrite
from search.rewrite.tidy import tidied

_STARTS = {"add": "0.0", "maximum": '-float("inf")', "minimum": 'float("inf")'}
Totals = list[Accumulation | Rescaled]


def _outer_loops(kernel: Kernel) -> dict[str, Loop]:
    outer = (at for at in kernel.loops if at.kind == "range" and at.node in kernel.node.body)
    return labelled(kernel, (at for at in outer if all(isinstance(up, Branch) or up is at for up in at.outwards())))


@structural(
    "split_k",
    "share a long reduction among several programs, with a second stage",
    targets=_outer_loops,
    otherwise="the kernel has no loop of its own at the top",
    arguments={"parts": (4, 16, 64)},
    weight=0.5,
    retune=True,
    promise=Promise(few_programs=True),
)
def SPLIT_K(edit: Rewrite, loop: Loop, parts: int) -> None:
    kernel, totals, launches = edit.kernel, _totals(edit.kernel, loop), edit.launches()
    rank, *other_ranks = {len(at.launch.grid) for at in launches}
    axes = [at["axis"].integer for at in kernel.function.written("program_id", "num_programs")]
    if other_ranks or rank > 2 or not set(axes) <= set(range(rank)):
        raise NotApplicable("the grid has no free axis")
    pointer, count, name = edit.fresh("partials_ptr"), edit.fresh("PARTS"), edit.fresh(f"{kernel.name}_parts")
    first = Rewrite(kernel).importing_into(edit)
    for own in (edit, first):
        own.add_parameter(pointer)
        own.add_parameter(count, constexpr=True)
    _first_stage(first, loop, totals, pointer, count, rank)
    _second_stage(edit, loop, totals, pointer, count, rank)
    edit.before(kernel.node, renamed(first, kernel, name), "", "")
    tensor = min((at for load in kernel.values("load") for at in kernel.tensors(load["pointer"])), key=lambda at: at.id)
    for launch in launches:
        call, grid, partials = launch.launch.call, launch.grid(), edit.fresh("partials")
        size = " * ".join(bracket(at, PRODUCT) for at in [*grid, count, launch.spell_knobs(_size(kernel, totals))])
        like = bracket(launch.argument(tensor.data.name))
        launch.before(
            f"{count} = {parts}", f"{partials} = {like}.new_empty({size}, dtype={edit.module('torch')}.float32)"
        )
        launch.pass_value(pointer, partials)
        launch.pass_value(count, count)
        given = [*map(edit.of, call.args), *map(edit.of, call.keywords)]
        given += [f"{pointer}={partials}", f"{count}={count}"]
        launch.before(f"{name}[{as_tuple([*grid, count])}]({', '.join(given)})")
    edit.leaves_dead_code()
    edit.finally_(lambda source: tidied(kernel, next(at for at in kernels(source) if at.name == name)))


def _totals(kernel: Kernel, loop: Loop) -> Totals:
    function, live = kernel.function, kernel.function.live
    require_independent_programs(kernel)
    if function.has_effect((0, loop.span[1])) or any(at in live for at in loop.leaks.values()):
        raise NotApplicable(f"the loop on line {loop.line}, or what comes before it, does more than read and reduce")
    loads = [at for at in kernel.values("load", within=loop) if kernel.tensors(at["pointer"])]
    if (
        not loads
        or (loop.bounds[2].integer or 1) < 0
        or any(at.data.name.startswith("partials_ptr") for load in loads for at in load["pointer"].bases)
    ):
        raise NotApplicable(f"the loop on line {loop.line} reads no tensor of the caller's, front to back")
    found = []
    for carried in (
        at for at in loop.carried if (at.value in live or at.result in live) and not is_advanced(kernel, at)
    ):
        is_float32 = carried.value.dtype.is_float32 and carried.value.shape is not None
        if not (is_float32 and (own := combiner(kernel, loop, carried))):
            raise NotApplicable(f"{carried.name} is no float32 sum, maximum or minimum of the loop on line {loop.line}")
        found.append(own)
    if not found:
        raise NotApplicable(f"the loop on line {loop.line} reduces nothing")
    return found


def _elements(total: Carried) -> Value:
    return reduce(Value.__mul__, total.value.shape or [total.value.table.constant(1)])


def _size(kernel: Kernel, totals: Totals) -> Value:
    """How many numbers one program finds."""
    return reduce(Value.__add__, [_elements(at.total) for at in totals] or [kernel.table.constant(0)])


def _slots(edit: Rewrite, loop: Loop, totals: Totals, start: str) -> list[str]:
    """Each total's addresses, one after another from `start`."""
    found, tl = [], edit.tl
    for number, own in enumerate(totals):
        sizes = [edit.static(at, loop.node, PRODUCT) for at in own.total.value.shape or ()]
        terms = [start, *[edit.static(_size(edit.kernel, totals[:number]), loop.node)] * bool(number)]
        for axis, size in enumerate(sizes):
            laid = f"[{', '.join(':' if at == axis else 'None' for at in range(len(sizes)))}]" * (len(sizes) > 1)
            terms.append(" * ".join([f"{tl}.arange(0, {size}){laid}", *sizes[axis + 1 :]]))
        found.append(" + ".join(terms))
    return found


def _start(edit: Rewrite, loop: Loop, totals: Totals, pointer: str, count: str, rank: int, part: str) -> str:
    tl = edit.tl
    program = f"{tl}.program_id(0).to({tl}.int64)" + f" * {tl}.num_programs(1) + {tl}.program_id(1)" * (rank == 2)
    size = edit.static(_size(edit.kernel, totals), loop.node, PRODUCT)
    return f"{pointer} + ({bracket(program, PRODUCT)} * {count} + {part}) * {size}"


def _first_stage(edit: Rewrite, loop: Loop, totals: Totals, pointer: str, count: str, rank: int) -> None:
    kernel, tl, node = edit.kernel, edit.tl, loop.node
    start, stop, step = (edit.spell(at, node, PRODUCT + 1) for at in loop.bounds)
    share, skipped, slot = map(edit.fresh, ("share", "skipped", "slot"))
    begin = "" if start == "0" else f"{start} + "
    length = stop if start == "0" else f"{tl}.maximum({stop} - {start}, 0)"
    edit.before(node, f"{share} = ({length} + {step} * {count} - 1) // ({step} * {count})")
    edit.before(node, f"{skipped} = {tl}.program_id({rank}) * {share}")
    for carried in (at for at in kernel.carried(loop) if is_advanced(kernel, at)):
        assert carried.step
        wide = f".to({tl}.int64)" * bool(kernel.tensors(carried.value))
        edit.before(node, f"{carried.name} += {skipped}{wide} * {edit.spell(carried.step, node, PRODUCT + 1)}")
    maxima = {at.maximum for at in totals if isinstance(at, Rescaled)}
    for own in totals:
        empty = repr(LOWEST) if own.total in maxima else _STARTS[getattr(own, "combine", "add")]
        shape = ", ".join(edit.static(at, node) for at in own.total.value.shape or ())
        edit.before(node, f"{own.total.name} = " + (f"{tl}.full([{shape}], {empty}, {tl}.float32)" if shape else empty))
    bounds = [f"{begin}{skipped} * {step}", f"{tl}.minimum({begin}({skipped} + {share}) * {step}, {stop})", step]
    settings = [edit.of(at) for at in loop.header.keywords if at.arg != "step"]
    edit.replace(loop.header, f"{edit.of(loop.header.func)}({', '.join([*bounds, *settings])})")
    edit.after(node, f"{slot} = {_start(edit, loop, totals, pointer, count, rank, f'{tl}.program_id({rank})')}")
    edit.after(
        node,
        *(
            f"{tl}.store({at}, {own.total.name})"
            for at, own in zip(_slots(edit, loop, totals, slot), totals, strict=True)
        ),
    )
    if rest := kernel.node.body[kernel.node.body.index(node) + 1 :]:
        edit.replace_block(rest, "")


def _second_stage(edit: Rewrite, loop: Loop, totals: Totals, pointer: str, count: str, rank: int) -> None:
    tl, part, slot = edit.tl, edit.fresh("part"), edit.fresh("slot")
    found = {own.total: edit.fresh(f"{own.total.name}_part") for own in totals}
    lines = [f"{slot} = {_start(edit, loop, totals, pointer, count, rank, part)}"]
    lines += [
        f"{name} = {tl}.load({at})" for name, at in zip(found.values(), _slots(edit, loop, totals, slot), strict=True)
    ]
    for own in totals:
        if isinstance(own, Rescaled):
            old, new = own.maximum.name, found[own.maximum]
            power = f"{tl}.{unbroadcast(own.factor).op}"
            kept, added = (f"{power}({at} - {tl}.maximum({old}, {new})){spread(own.factor)}" for at in (old, new))
            lines.append(f"{own.total.name} = {own.total.name} * {kept} + {found[own.total]} * {added}")
    for own in totals:
        if isinstance(own, Accumulation):
            name, other = own.total.name, found[own.total]
            lines.append(
                f"{name} += {other}" if own.combine == "add" else f"{name} = {tl}.{own.combine}({name}, {other})"
            )
    edit.replace(loop.node, edit.nested(f"for {part} in range({count}):", "\n".join(lines)))
