"""One launched kernel: its loops, loads and stores, what depends on the program id, and the launches that feed it."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from search.analysis.errors import NotApplicable
from search.analysis.flow import Flow
from search.analysis.operations import ATOMICS, WRITES, Operations
from search.analysis.shapes import Shapes, TileShape
from search.source.edits import Text
from search.source.inert import is_bare_string
from search.source.program import Launch, Program, program_of
from search.source.scopes import parameters


@dataclass(frozen=True, eq=False)
class Loop:
    """`for counter in range(start, stop, step)`"""

    node: ast.For
    call: ast.Call
    counter: str
    start: ast.expr
    stop: ast.expr
    step: ast.expr


@dataclass(frozen=True, eq=False)
class Access:
    """A load, store or atomic through pointers."""

    call: ast.Call
    op: str
    pointer: ast.expr
    mask: ast.expr | None
    value: ast.expr | None
    """What is stored, or a load's `other`."""


class Kernel(Operations):
    def __init__(self, program: Program, text: Text, function: ast.FunctionDef) -> None:
        super().__init__(program)
        self.text, self.function, self.name = text, function, function.name
        self.parameters = {parameter.arg: parameter for parameter in parameters(function)}
        self.launches: list[Launch] = [launch for launch in program.launches if launch.kernel is function]
        self.body = function.body[is_bare_string(function.body[0]) and len(function.body) > 1 :]
        """The statements after the docstring."""
        self.nodes = [node for statement in function.body for node in program.under(statement)]
        """The body's nodes, parents before children and in the order of the text."""

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.program, self.function)

    @cached_property
    def shape(self) -> Callable[[ast.AST], TileShape | None]:
        return Shapes(self, self.flow).of

    def calls(self, *names: str, within: ast.AST | None = None) -> list[ast.Call]:
        found = [call for call, name in self._calls if name in names]
        return [call for call in found if self.flow.is_inside(call, within)] if within else found

    @cached_property
    def _calls(self) -> list[tuple[ast.Call, str]]:
        return [(node, self.op(node)) for node in self.nodes if isinstance(node, ast.Call)]

    @cached_property
    def loops(self) -> list[Loop]:
        loops = []
        for call in self.calls("range", "static_range"):
            node, zero, one = self.program.parent[call], ast.Constant(0), ast.Constant(1)
            if isinstance(node, ast.For) and isinstance(node.target, ast.Name) and 1 <= len(call.args) <= 3:
                step = next((keyword.value for keyword in call.keywords if keyword.arg == "step"), one)
                start, stop, step = [zero, call.args[0], step] if len(call.args) == 1 else [*call.args, step][:3]
                loops.append(Loop(node, call, node.target.id, start, stop, step))
        return loops

    @cached_property
    def accesses(self) -> list[Access]:
        return [
            Access(call, self.op(call), pointer, self.operand(call, "mask"), self._stored(call))
            for call in self.calls("load", "store", *ATOMICS)
            if (pointer := self.operand(call, "pointer"))
        ]

    def _stored(self, call: ast.Call) -> ast.expr | None:
        return self.operand(call, "value") or self.operand(call, "val") or self.operand(call, "other")

    def parameter(self, node: ast.AST) -> str:
        """The parameter whose incoming value an expression is; else empty."""
        write = self.flow.write(self.flow.resolve(node)) if isinstance(node, ast.expr) else None
        return write.arg if isinstance(write, ast.arg) else ""

    def is_constexpr(self, name: str) -> bool:
        hint = self.parameters[name].annotation
        return hint is not None and "constexpr" in ast.unparse(hint)

    def reads(self, name: str) -> list[ast.Name]:
        return [
            node for node in self.nodes if isinstance(node, ast.Name) and node.id == name and node in self.flow.reaching
        ]

    def axis(self, call: ast.Call) -> int | None:
        return self.integer(self.operand(call, "axis"))

    def program_ids(self, axis: int | None = None) -> list[ast.Call]:
        return [call for call, own in self._program_ids if axis in (None, own)]

    @cached_property
    def _program_ids(self) -> list[tuple[ast.Call, int | None]]:
        return [(call, self.axis(call)) for call in self.calls("program_id")]

    def follows_program(self, node: ast.AST, axis: int | None = None) -> bool:
        return not self.flow.feeds(node).isdisjoint(self.program_ids(axis))

    def fed_by(self, node: ast.AST, *names: str) -> bool:
        return not self.flow.feeds(node).isdisjoint(self.calls(*names))

    def scaled(self, node: ast.expr) -> tuple[ast.expr, ast.expr] | None:
        """The tile and the scalar in `tile * scalar`, either way round."""
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult) and self.shape(node):
            orders = ((node.left, node.right), (node.right, node.left))
            return next(((tile, scalar) for tile, scalar in orders if self.shape(scalar) == ()), None)
        return None

    def has_effect(self, node: ast.AST) -> bool:
        return bool(self.calls("helper", "inline_asm_elementwise", "debug_barrier", *WRITES, within=node))

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        parent = self.program.parent[statement]
        return next(b for b in (getattr(parent, f, []) for f in ("body", "orelse", "finalbody")) if statement in b)

    def is_only_launched(self) -> bool:
        callees = {launch.call.func.value for launch in self.launches if isinstance(launch.call.func, ast.Subscript)}
        return self.function in self.program.binding and set(self.program.binding[self.function].reads) == callees

    def again(self, source: str) -> "Kernel":
        """This kernel in an edited file."""
        return next(kernel for kernel in kernels(source) if kernel.name == self.name)


@lru_cache(maxsize=64)
def kernels(source: str) -> tuple[Kernel, ...]:
    """The kernels that the file launches, other than fallbacks."""
    try:
        program, text = program_of(source), Text(source)
    except (SyntaxError, ValueError) as error:
        raise NotApplicable(f"the file does not parse: {error}") from error
    launched = {launch.kernel for launch in program.launches}
    return tuple(Kernel(program, text, function) for function in program.tuned_kernels if function in launched)
