"""Rewrite a kernel whose loop feeds `tl.dot` in Gluon, with some warps that only load and others that only compute.

    for k in range(0, K, BK):              loader:  for k in range(0, K, BK): copy_tile(a_ring, ...); ...
        acc += tl.dot(a_tile, b_tile)  ->  groups:  for k in range(0, K, BK): acc = multiply(acquire(a_ring, ...), ...)

Both are the kernel's own statements, less what each does not need. Valid where the kernel writes nothing that the
loader reads; `protocol.py` argues why the hand-over is safe. The host tests the card and the operands' alignment, and
launches the plain kernel otherwise.
"""

import ast
import re
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial

from search.ir.conditions import Kind, condition
from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel
from search.ir.legality import only_orders_launches, rewritable
from search.ir.operations import EFFECTS, LOADS, LOCKS, WRITES
from search.ir.value import Value
from search.moves.dot_accumulate import DOT_ACCUMULATE
from search.moves.drop_masks import DROP_MASKS
from search.moves.exp2 import EXP2
from search.moves.grouped import GROUPED
from search.moves.late_scale import LATE_SCALE
from search.moves.move import Move, Promise
from search.moves.plain_pointers import PLAIN_POINTERS
from search.moves.reciprocal import RECIPROCAL
from search.moves.skip_mask import SKIP_MASK
from search.moves.specialize_warps.entry import STAGES, Entry
from search.moves.specialize_warps.even import without_even_arms
from search.moves.specialize_warps.group import Group
from search.moves.specialize_warps.loader import Loader
from search.moves.specialize_warps.overlap import OverlappingGroup
from search.moves.split_loop import SPLIT_LOOP
from search.moves.structural import structural
from search.moves.while_to_for import WHILE_TO_FOR
from search.rewrite.constants import leave_unspecialised
from search.rewrite.descriptors import provide_scratch, require_eager
from search.rewrite.inline import inlined
from search.rewrite.layouts import with_one_layout_each
from search.rewrite.respell import Respell
from search.rewrite.rewrite import Rewrite
from search.sites.sites import sites, with_knobs
from search.source.program import HAS_GLUON

HOPPER = 90
_ROWS_A_GROUP = 64
_MOST_REPEATS = 4
_MOST_LOOPS = 16
_LOADER_REGISTERS = {1: 40, 4: 88}
_FOR_A_SOFTMAX = EXP2, LATE_SCALE, SPLIT_LOOP, DROP_MASKS, SKIP_MASK, RECIPROCAL
# Each form costs a compile of seconds, so those that seldom win are left out.
_COVERED = "another choice of overlap and stores covers this one"


@structural(
    "specialize_warps",
    "let some warps load while others compute, in Gluon (Hopper)",
    arguments={"groups": (2, 1), "overlap": (1, 2, 0), "stores": (True, False)},
    weight=8,
    retune=True,
    prepare=with_one_layout_each,
    promise=Promise(after=80, is_last=True),
)
def _SPECIALIZE_WARPS(edit: Rewrite, groups: int, overlap: int, stores: bool) -> None:
    kernel = edit.kernel
    if not stores and (overlap == 2 or groups == 1):
        raise NotApplicable(_COVERED)
    if not (count := sum(bool(kernel.values("dot", within=loop)) for loop in kernel.function.loops)):
        raise NotApplicable("no loop feeds a tl.dot")
    if count > _MOST_LOOPS:
        raise NotApplicable(f"{count} loops feed a tl.dot, and it takes at most {_MOST_LOOPS}")
    rewritable(kernel)
    if _prepared(kernel) is not kernel:
        raise Respell(_prepared, "the kernel does not come to rest under the moves that prepare it")
    _require_plain(kernel)
    ranks = {len(launch.grid) for launch in kernel.launches}
    if len(ranks) > 1:
        raise NotApplicable("the grids do not have the same axes")
    entry = Entry(edit, groups, ranks.pop())
    group = OverlappingGroup(entry, stores, overlap)
    computing = group.written()
    if not any(at.is_ring and at.is_deep for at in entry.channels.values()):
        raise NotApplicable("no operand in a loop is a box or has rows that can be copied 16 bytes at a time")
    loader, least = Loader(entry), _least_tiles(kernel, groups)
    loading = loader.written()
    if group.overlap != overlap or not (stores or Group(entry, stores=True).stores):
        raise NotApplicable(_COVERED)
    _replace_kernel(edit, entry, computing, loading, loader.warps)
    _launch(edit, entry)
    edit.finally_(partial(_with_tiles, kernel=kernel.name, least=least))


SPECIALIZE_WARPS = replace(_SPECIALIZE_WARPS, capability=HOPPER)


@lru_cache(maxsize=16)
def _prepared(kernel: Kernel) -> Kernel:
    """No rewrite can follow this one, so those that pay in such a loop come first."""
    kernel = without_even_arms(_after(inlined(kernel), WHILE_TO_FOR, PLAIN_POINTERS, DOT_ACCUMULATE))
    return _after(kernel, *(_FOR_A_SOFTMAX if kernel.values("exp", "exp2") else [GROUPED]))


def _after(kernel: Kernel, *moves: Move) -> Kernel:
    for move in moves:
        with suppress(NotApplicable):
            for _ in range(_MOST_REPEATS):
                source = kernel.text.source
                if not (action := next((at for at in move.plan(source) if at.kernel == kernel.name), None)):
                    break
                kernel = kernel.again(move.take(source, action))
    return kernel


def _require_plain(kernel: Kernel) -> None:
    function = kernel.function
    first = _early_start(kernel)
    if odd := function.values(*EFFECTS - WRITES, *LOCKS, within=(function.span[first[0]][1] if first else 0, 2**31)):
        raise NotApplicable(f"line {function.line(odd[0])} orders its warps or programs, or calls code from elsewhere")
    if odd_loops := [at for at in function.loops if at not in kernel.loops]:
        raise NotApplicable(f"the loop on line {odd_loops[0].line} does not count")
    if len(kernel.node.decorator_list) > 1 and "num_warps" in kernel.text.of(kernel.node.decorator_list[0]):
        raise NotApplicable("a heuristic sets the warps")


def _early_start(kernel: Kernel) -> list[ast.stmt]:
    """The statement that waits for the kernel before, if no access precedes it. The partitions then start after it."""
    for statement in kernel.body:
        if kernel.values(*EFFECTS, *LOADS, within=kernel.function.span[statement]):
            return [statement] * only_orders_launches(kernel, statement)
    return []


def _replace_kernel(edit: Rewrite, entry: Entry, computing: str, loading: str, loader_warps: int) -> None:
    kernel, library, registers = edit.kernel, entry.library, edit.fresh("LOADER_REGISTERS")
    partitions = []
    for stem, body, count in (("compute", computing, entry.groups), ("load", loading, 0)):
        name, words = edit.fresh(f"{kernel.name.removesuffix('_kernel')}_{stem}"), set(re.findall(r"\w+", body))
        given = [at for at in entry.names if at in words]
        parameters = ", ".join([entry.group] * (count > 1) + given)
        edit.define(f"@{library.gluon}.jit\n" + edit.nested(f"def {name}({parameters}):", body))
        numbers = [[f"{entry.gl}.constexpr({at})"] for at in range(count)] if count > 1 else [[]]
        partitions += [(name, number + given) for number in numbers]
    if entry.groups > 1:
        entry.demands[f"{entry.gl}.num_warps() == 4"] = "a group has four warps"
    else:
        entry.demands[f"{entry.gl}.num_warps() == 4 or {entry.gl}.num_warps() == 8"] = "a group has four or eight warps"
    edit.replace_block(
        kernel.body,
        "\n".join([*map(edit.statement, _early_start(kernel)), entry.body(partitions, loader_warps, registers)]),
    )
    for decorator in (at for at in kernel.node.decorator_list if kernel.program.decorator(at) == "triton.jit"):
        edit.replace(getattr(decorator, "func", decorator), f"{library.gluon}.jit")
        # A count of 1 would fold program ids away, and Triton 3.6 crashes on a load in a branch that is then dead.
        leave_unspecialised(edit, decorator, entry.counts)
    for name in entry.counts:
        edit.add_parameter(name)
    for name in (STAGES, *entry.knobs, registers):
        if name not in kernel.parameters:
            edit.add_parameter(name, constexpr=True)
    entry.knobs[registers] = _LOADER_REGISTERS[loader_warps]


def _launch(edit: Rewrite, entry: Entry) -> None:
    table, cuda = edit.kernel.table, f"{edit.module('torch')}.cuda"
    is_hopper = edit.constant(HAS_GLUON, f"{cuda}.is_available() and {cuda}.get_device_capability() == (9, 0)")
    sms = edit.constant("SMS", f"{cuda}.get_device_properties().multi_processor_count if {cuda}.is_available() else 1")
    edit.module("triton")
    edit.require(condition(Kind.PLATFORM, table.text(is_hopper)))
    require_eager(edit)
    edit.require(*(at for channel in entry.channels.values() for at in channel.transfer.conditions))
    if any(channel.descriptor for channel in entry.channels.values()):
        provide_scratch(edit)
    is_tall = all((_rows(edit.kernel, dot) or 0) >= 2 * _ROWS_A_GROUP for dot in edit.kernel.values("dot"))
    warps = 8 if entry.groups == 1 and is_tall else 4
    for launch in edit.launches():
        sizes = [launch.named(*pair) for pair in zip(entry.counts, launch.grid(), strict=True)]
        launch.set_grid([f"min({' * '.join(sizes)}, 1 * {sms})"])
        given = dict(zip(entry.counts, sizes, strict=True)) | {"num_warps": warps, STAGES: 4} | entry.knobs
        for name, value in given.items():
            launch.pass_value(name, str(value))


def _least_tiles(kernel: Kernel, groups: int) -> dict[str, int]:
    """The tensor cores take 64 rows at a time."""
    own = {site.name: site for site in sites(kernel.text.source) if site.kernel == kernel.name and site.kind == "tile"}
    least: dict[str, int] = {}
    for dot in kernel.values("dot"):
        rows = (dot.shape or ())[0]
        if rows.op == "parameter" and rows.data.name in own and own[rows.data.name].choices:
            least[rows.data.name] = groups * _ROWS_A_GROUP
        elif (_rows(kernel, dot) or 256) < groups * _ROWS_A_GROUP:
            raise NotApplicable(f"line {kernel.function.line(dot)} multiplies too few rows for a group of warps")
    return least


def _rows(kernel: Kernel, dot: Value) -> int | None:
    rows = (dot.shape or ())[0]
    given = kernel.launches[0].given(rows.data.name) if rows.op == "parameter" else rows
    return given.integer if given else None


def _with_tiles(source: str, kernel: str, least: dict[str, int]) -> str:
    small = [at for at in sites(source) if at.kernel == kernel and int(at.value or 0) < least.get(at.name, 0)]
    if fixed := [at.name for at in small if not at.choices]:
        raise NotApplicable(f"{fixed[0]} is too small for the groups, and another launch would not follow a change")
    return with_knobs(source, {at.key: least[at.name] for at in small})
