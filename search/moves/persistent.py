"""Give each program several tiles in turn: a run of neighbours, or a share of them all on a grid sized from the SMs.

    pid = tl.program_id(0)   ->   for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0)):
                                      pid = tile

Valid where programs do not wait for one another. The loop lets one tile's stores overlap the next one's loads.
A dependent launch's `gdc_wait` goes before it.
"""

import ast

from search.ir.errors import NotApplicable
from search.ir.function import Loop
from search.ir.kernel import Kernel
from search.ir.legality import only_orders_launches, require_independent_programs, rewritable
from search.ir.operations import EFFECTS, LOADS
from search.moves.hoist import hoist
from search.moves.loop_settings import unpipeline_descriptor_loops
from search.moves.structural import Choices, structural
from search.rewrite.editor import ATOM, PRODUCT, bracket
from search.rewrite.launches import LaunchEdit
from search.rewrite.printing import host_cdiv
from search.rewrite.rewrite import Rewrite


def _programs_per_sm(kernel: Kernel) -> Choices:
    """A matrix kernel's shared memory fills an SM; a streaming one needs many programs to keep loads in flight."""
    return {"programs_per_sm": (1, 2) if kernel.values("dot") else (4, 16)}


@structural(
    "persistent",
    "loop over the tiles on a grid sized from the SM count",
    arguments=_programs_per_sm,
    weight=2,
    retune=True,
)
def PERSISTENT(edit: Rewrite, programs_per_sm: int) -> None:
    wrap = _Wrap(edit)
    tl, cuda = edit.tl, f"{edit.module('torch')}.cuda"
    sms = edit.constant("SMS", f"{cuda}.get_device_properties().multi_processor_count if {cuda}.is_available() else 1")
    wrap.loop(f"for {wrap.tile} in {tl}.range({tl}.program_id(0), {' * '.join(wrap.counts)}, {tl}.num_programs(0)):")
    for launch in edit.launches():
        launch.set_grid([f"min({wrap.pass_counts(launch)}, {programs_per_sm} * {sms})"])


@structural("tile_run", "give each program a run of neighbouring tiles", retune=True)
def TILE_RUN(edit: Rewrite) -> None:
    wrap = _Wrap(edit)
    tl, run = edit.tl, edit.fresh("RUN")
    last = f"{tl}.minimum(({tl}.program_id(0) + 1) * {run}, {' * '.join(wrap.counts)})"
    wrap.loop(f"for {wrap.tile} in {tl}.range({tl}.program_id(0) * {run}, {last}):")
    edit.add_parameter(run, constexpr=True)
    for launch in edit.launches():
        total = wrap.pass_counts(launch)
        launch.before(f"{run} = 4")
        launch.set_grid([host_cdiv(total, run)])
        launch.pass_value(run, run)


def _shares_out_tiles(kernel: Kernel, loop: Loop) -> bool:
    """Whether it strides by the grid, or runs from `pid * RUN` to at most `(pid + 1) * RUN`."""
    start, stop, step = loop.bounds
    runs = (
        run for first, run in (start.pairs() if start.op == "mul" else ()) if first.op == "program_id" and run.is_static
    )
    ends = {kernel.index.of(start + run) for run in runs}
    is_run = stop.op == "minimum" and any(
        kernel.index.of(end) in ends and kernel.is_fixed(last) for end, last in stop.pairs()
    )
    return kernel.follows(step, "num_programs") or (is_run and step.literal == 1 and not kernel.carried(loop))


def _outside_loop(kernel: Kernel) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """The statements of a dependent launch that go before the loop, and those that go after it.

    No load may be lifted above the wait. The next kernel may start only once every tile is past the signal.
    """
    first: list[ast.stmt] = []
    last: list[ast.stmt] = []
    has_begun = False
    for statement in kernel.body:
        own = {at.op for at in kernel.values(*EFFECTS, *LOADS, within=kernel.function.span[statement])}
        is_late = has_begun and "gdc_launch_dependents" in own
        if only_orders_launches(kernel, statement) and not (is_late and "gdc_wait" in own):
            (last if is_late else first).append(statement)
        elif "gdc_wait" in own:
            raise NotApplicable(f"line {statement.lineno}: its wait for the kernel before cannot leave the loop")
        else:
            has_begun |= bool(own)
    return first, last


class _Wrap:
    """Puts the kernel's body in a loop whose counter stands for the old program id, axis 0 varying fastest."""

    def __init__(self, edit: Rewrite) -> None:
        kernel = self.kernel = edit.kernel
        self.edit = edit
        ranks = {len(launch.grid) for launch in rewritable(kernel)}
        self._ids = kernel.function.written("program_id", "num_programs")
        axes = {value["axis"].integer for value in self._ids}
        if len(ranks) > 1 or not axes or not axes <= set(range(max(ranks))):
            raise NotApplicable("the grids and the program ids do not have the same axes")
        if any(_shares_out_tiles(kernel, loop) for loop in kernel.loops):
            raise NotApplicable("each program loops over its share of the tiles already")
        require_independent_programs(kernel)
        self._first, self._last = _outside_loop(kernel)
        edit.require_own(*self._ids)
        self.tile = edit.fresh("tile")
        self.counts = [edit.fresh(f"tiles_{axis}") for axis in range(max(ranks))]

    def loop(self, header: str) -> None:
        kernel, edit, program = self.kernel, self.edit, self.kernel.program
        copies = []
        for value in sorted(self._ids, key=lambda value: value["axis"].literal):
            axis, nodes = value["axis"].literal, edit.nodes(value)
            place = f"{self.tile} // {bracket(' * '.join(self.counts[:axis]), PRODUCT + 1)}" if axis else self.tile
            place += f" % {self.counts[axis]}" * (axis + 1 < len(self.counts))
            if value.op == "num_programs":
                place = self.counts[axis]
            elif place != self.tile or not all(isinstance(program.parent[node], ast.Assign) for node in nodes):
                copies.append(f"{(name := edit.fresh(f'pid_{axis}'))} = {place}")
                place = name
            for node in nodes:
                edit.replace(node, place)
        # An argument that the body advances must start afresh for each tile.
        for binding in (program.binding[at.data.node] for at in kernel.parameters.values()):
            if len(binding.writes) > 1:
                copies.append(f"{(copy := edit.fresh(f'{binding.name}_tile'))} = {binding.name}")
                for name_node in (at for at in (*binding.reads, *binding.writes) if isinstance(at, ast.Name)):
                    edit.replace(name_node, copy)
        self._enclose(header, copies)
        for count in self.counts:
            edit.add_parameter(count)
        edit.then(hoist)
        edit.then(unpipeline_descriptor_loops)

    def pass_counts(self, launch: LaunchEdit) -> str:
        """Hand the old grid's sizes to the kernel. Returns their product, in the host's terms."""
        sizes = [launch.named(*pair) for pair in zip(self.counts, launch.grid(), strict=True)]
        for name, size in zip(self.counts, sizes, strict=True):
            launch.pass_value(name, size)
        return " * ".join(sizes)

    def _enclose(self, header: str, copies: list[str]) -> None:
        edit, body, outside = self.edit, self.kernel.body, [*self._first, *self._last]
        places = [number for number, at in enumerate(body) if at not in outside]
        inside = body[places[0] : places[-1] + 1]
        # A comment above a statement in the middle stays in the loop.
        first, last = (
            [edit.statement(at) if at in inside else edit.block([at]) for at in own]
            for own in (self._first, self._last)
        )
        for statement in outside:
            edit.remove(statement)
        loop = edit.nested(header, "\n".join([*copies, self._without_returns(inside)]))
        edit.replace_block(body, "\n".join([*first, loop, *last]))

    def _without_returns(self, body: list[ast.stmt]) -> str:
        """Triton allows no `return` in a loop, so what follows one goes under the opposite condition."""
        edit = self.edit
        for at, statement in enumerate(body):
            if any(isinstance(node, ast.Return) for node in ast.walk(statement)):
                head = [edit.block(body[:at])] if at else []
                match statement:
                    case ast.If(test, [ast.Return()], []) if body[at + 1 :]:
                        rest = self._without_returns(body[at + 1 :])
                        return "\n".join([*head, edit.nested(f"if not {edit.of(test, ATOM)}:", rest)])
                    case ast.Return() if head:
                        return head[0]
                raise NotApplicable(f"line {statement.lineno}: it returns from the middle of a block")
        return edit.block(body)
