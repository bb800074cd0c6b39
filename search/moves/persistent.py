"""Give each program several tiles in turn: a run of neighbours, or a share of them all on a grid sized from the SMs.

    pid = tl.program_id(0)   ->   for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0)):
                                      pid = tile

Valid where programs do not wait for one another. The loop lets one tile's stores overlap the next one's loads.
"""

import ast
from collections.abc import Iterator

from search.analysis.editor import ATOM, PRODUCT, bracket
from search.analysis.errors import NotApplicable
from search.analysis.host import Host, hosts
from search.analysis.kernel import Kernel
from search.analysis.rewrite import Rewrite, host_cdiv
from search.moves.hoist import hoisted
from search.moves.loop_settings import with_descriptor_loops_unpipelined
from search.moves.structural import structural


@structural("persistent", "loop over the tiles on a grid sized from the SM count", weight=2, retune=True)
def PERSISTENT(kernel: Kernel) -> Iterator[str]:
    # A matrix kernel's shared memory fills an SM; a streaming one needs many programs there to keep loads in flight.
    for per_sm in (1, 2) if kernel.calls("dot") else (4, 16):
        wrap = _Wrap(kernel)
        edit, tile, counts = wrap.edit, wrap.tile, wrap.counts
        tl, cuda = edit.tl, f"{edit.module('torch')}.cuda"
        sms = edit.constant(
            "SMS", f"{cuda}.get_device_properties().multi_processor_count if {cuda}.is_available() else 1"
        )
        wrap.loop(f"for {tile} in {tl}.range({tl}.program_id(0), {' * '.join(counts)}, {tl}.num_programs(0)):")
        for host in hosts(kernel):
            edit.set_grid(host, [f"min({wrap.pass_counts(host)}, {per_sm} * {sms})"])
        yield wrap.result()


@structural("tile_run", "give each program a run of neighbouring tiles", retune=True)
def TILE_RUN(kernel: Kernel) -> Iterator[str]:
    wrap = _Wrap(kernel)
    edit, counts = wrap.edit, wrap.counts
    tl, run = edit.tl, edit.fresh("RUN")
    last = f"{tl}.minimum(({tl}.program_id(0) + 1) * {run}, {' * '.join(counts)})"
    wrap.loop(f"for {wrap.tile} in {tl}.range({tl}.program_id(0) * {run}, {last}):")
    edit.add_parameter(run, constexpr=True)
    for host in hosts(kernel):
        total = wrap.pass_counts(host)
        edit.before(host.statement, f"{run} = 4")
        edit.set_grid(host, [host_cdiv(total, run)])
        edit.pass_value(host, run, run)
    yield wrap.result()


class _Wrap:
    """Puts the kernel's body in a loop whose counter stands for the old program id, axis 0 varying fastest."""

    def __init__(self, kernel: Kernel) -> None:
        ranks = {len(host.grid) for host in hosts(kernel)}
        axes = {kernel.axis(call) for call in kernel.calls("program_id", "num_programs")}
        if len(ranks) > 1 or not axes or not axes <= set(range(max(ranks))):
            raise NotApplicable("the grids and the program ids do not have the same axes")
        if any(
            kernel.calls("program_id", within=loop.call) or kernel.fed_by(loop.step, "num_programs")
            for loop in kernel.loops
        ):
            raise NotApplicable("each program loops over its share of the tiles already")
        if kernel.calls("atomic_cas", "atomic_xchg"):
            raise NotApplicable("its programs may wait for one another")
        helpers = set(kernel.program.bodies(kernel.function)) - set(kernel.nodes)
        if any(kernel.op(node) in ("program_id", "num_programs") for node in helpers):
            raise NotApplicable("a helper reads the program id")
        self.kernel, self.edit = kernel, Rewrite(kernel)
        self.tile = self.edit.fresh("tile")
        self.counts = [self.edit.fresh(f"tiles_{axis}") for axis in range(max(ranks))]

    def loop(self, header: str) -> None:
        kernel, edit = self.kernel, self.edit
        copies = []
        for axis, count in enumerate(self.counts):
            place = f"{self.tile} // {bracket(' * '.join(self.counts[:axis]), PRODUCT + 1)}" if axis else self.tile
            place += f" % {count}" * (axis + 1 < len(self.counts))
            if kernel.program_ids(axis) and not (place == self.tile and self._is_named(kernel.program_ids(axis))):
                copies.append(f"{(name := edit.fresh(f'pid_{axis}'))} = {place}")
                place = name
            for call in kernel.calls("program_id", "num_programs"):
                if kernel.axis(call) == axis:
                    edit.replace(call, place if kernel.op(call) == "program_id" else count)
        # An argument that the body advances must start afresh for each tile.
        for name in (name for name in kernel.parameters if len(kernel.flow.writes[name]) > 1):
            copy = edit.fresh(f"{name}_tile")
            copies.append(f"{copy} = {name}")
            for node in kernel.nodes:
                if isinstance(node, ast.Name) and node.id == name:
                    edit.replace(node, copy)
        edit.replace_block(edit.body, edit.nested(header, "\n".join([*copies, self._without_returns(edit.body)])))
        for name in self.counts:
            edit.add_parameter(name)

    def pass_counts(self, host: Host) -> str:
        """Hand the old grid's sizes to the kernel. Returns their product, in the host's terms."""
        sizes = [self.edit.named_on_host(host, *pair) for pair in zip(self.counts, self.edit.grid(host), strict=True)]
        for name, size in zip(self.counts, sizes, strict=True):
            self.edit.pass_value(host, name, size)
        return " * ".join(sizes)

    def result(self) -> str:
        source = hoisted(self.kernel.again(self.edit.result()), "load", "make_tensor_descriptor")
        return with_descriptor_loops_unpipelined(self.kernel.again(source))

    def _is_named(self, calls: list[ast.Call]) -> bool:
        return all(isinstance(self.kernel.program.parent[call], ast.Assign) for call in calls)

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
