"""The host's side of a launch: the value that each parameter gets, and the grid."""

import ast
from functools import cached_property, partial
from itertools import chain, takewhile

from search.ir import stars
from search.ir.calls import Argument
from search.ir.errors import NotApplicable
from search.ir.function import Function, Loop
from search.ir.graph import Graph
from search.ir.operations import HINTS
from search.ir.origins import entries, keys
from search.ir.polynomial import ONE, Polynomial, arithmetic
from search.ir.reader import Reader
from search.ir.value import Value, fold, rebuilt
from search.source.program import LaunchCall, argument
from search.source.scopes import Binding, default_of, parameters


class Launch:
    def __init__(self, graph: Graph, written: LaunchCall) -> None:
        self.graph, self.program, self.written = graph, graph.program, written
        self.call, self.kernel, self.line = written.call, written.kernel, written.call.lineno
        self._sizes: dict[Value, Polynomial] = {}

    @cached_property
    def host(self) -> Function:
        return self.graph.around(self.call)

    @cached_property
    def statement(self) -> ast.stmt:
        if (statement := self.host.statement(self.call)) not in self.host.span:
            raise NotApplicable(f"the launch on line {self.line} is inside a lambda")
        return statement

    @cached_property
    def value(self) -> Value:
        return self.graph.value(self.call)

    @cached_property
    def passed(self) -> dict[str, Argument]:
        """What the call itself gives each parameter or option, through `*` and `**` too, as far as that can be told."""
        return self._bound[0]

    @cached_property
    def spread(self) -> dict[ast.expr | None, list[Value]]:
        """The parts of each `*` that is no tuple, where their number can be told."""
        return self._bound[1]

    @cached_property
    def _bound(self) -> tuple[dict[str, Argument], dict[ast.expr | None, list[Value]]]:
        given: list[Argument] = self.value.data
        found = {at.keyword: at for at in given if at.keyword.isidentifier()}
        for table in (at.node for at in given if at.keyword == "**" and at.node):
            for name in keys(self.program, table):
                if len(values := entries(self.program, table, name)) == 1:
                    found[name] = Argument(self.graph.value(values[0]), values[0], "**")
        names = [at.arg for at in (*self.kernel.args.posonlyargs, *self.kernel.args.args)]
        positional = [at for at in given if at.keyword in ("", "*")]
        left = list(takewhile(lambda at: not at.keyword, positional))
        found |= zip(names, left, strict=False)
        if len(left) == len(positional) or not (count := self._count_by_position(names, found, len(left))):
            return found, {}
        names, rest = names[len(left) : count], positional[len(left) :]
        found |= zip(reversed(names), takewhile(lambda at: not at.keyword, reversed(rest)), strict=False)
        if not (counts := stars.lengths(partial(self.graph.function, self.kernel), names, rest, found)):
            return found, {}
        parts = [stars.parts(at, length) for at, length in zip(rest, counts, strict=True)]
        found |= zip(names, chain(*parts), strict=True)
        return found, {at.node: [part.value for part in own] for at, own in zip(rest, parts, strict=True) if at.keyword}

    def _count_by_position(self, names: list[str], known: dict[str, Argument], first: int) -> int | None:
        """How many parameters must come by position, since nothing else gives them. None if that is open."""
        program, kernel = self.program, self.kernel
        rules = program.wrapper(kernel, "heuristics")
        tables = [argument(rules, "values", 0)] if rules else []
        tables += [argument(config, "kwargs", 0) for config in program.configs(kernel)]
        tables += [at.value for at in self.call.keywords if at.arg is None]
        listed = [keys(program, table) if table else [] for table in tables]
        taken = {*known, *(name for own in listed for name in own)}
        count = next((at for at in range(first, len(names)) if names[at] in taken), len(names))
        has_default = any(default_of(kernel, at) for at in parameters(kernel)[first:count])
        is_open = not all(listed) or (program.wrapper(kernel, "autotune") and not program.configs(kernel))
        return None if has_default or is_open or kernel.args.vararg else count

    def argument(self, name: str) -> Argument | None:
        """As `passed`, or else the parameter's default."""
        if name in self.passed or {"*", "**"} & set(self.value.names):
            return self.passed.get(name)
        default = next((default_of(self.kernel, at) for at in parameters(self.kernel) if at.arg == name), None)
        return Argument(self.graph.value(default), default) if default else None

    def given(self, name: str) -> Value | None:
        return found.value if (found := self.argument(name)) else None

    def stand_in(self, name: str) -> Value:
        """The value that means "whatever this launch passes"."""
        return self.graph.table.make("argument", *filter(None, [self.given(name)]), data=name)

    @cached_property
    def grid(self) -> tuple[Value, ...]:
        """The number of programs along each axis."""
        table, grid = self.graph.table, self.graph.value(self.written.grid).plain
        if grid.op == "function" and isinstance(grid.data, ast.Lambda | ast.FunctionDef) and self._is_near(grid.data):
            meta = table.new("python")
            function = Function(self.program, table, grid.data)
            grid = Reader(function, self._at_launch).run([meta])
            asked = [at for at in function.trace if at.op == "item" and at.inputs[0] is meta]
            changes = {at: self.stand_in(at.inputs[1].literal) for at in asked if type(at.inputs[1].literal) is str}
            grid = rebuilt(grid, changes, lambda value: value.id > meta.id and value.op not in ("carried", "result"))
            if meta in self.host.upstream([grid]):
                raise NotApplicable(f"the grid function of line {self.line} reads its argument in a way of its own")
        if grid.op != "tuple":
            raise NotApplicable(f"the grid on line {self.line} is not written out as a tuple")
        return grid.inputs

    def _is_near(self, function: ast.Lambda | ast.FunctionDef) -> bool:
        """Whether the names in it mean the same at the launch."""
        return self.graph.around(function).node in (self.host.node, *self.program.ancestors(self.host.node))

    def _at_launch(self, binding: Binding) -> Value:
        held = self.host.variables.at(binding, self.host.span[self.call][0])
        return held.value if held else self.graph.outer(binding)

    def size(self, value: Value) -> Polynomial:
        """A scalar of the kernel or of the host, in the host's terms, so that the two can be compared."""
        return fold(value, lambda at: at.inputs[:2] if at.op in ("add", "sub", "mul") else (), self._size, self._sizes)

    def ceiling(self, whole: Polynomial, part: Polynomial) -> Polynomial:
        table = self.graph.table
        return whole if part == ONE else Polynomial.of(table.call("cdiv", whole.value(table), part.value(table)))

    def count(self, value: Value) -> Polynomial | None:
        """For a scalar that the program id or a loop decides: the number below which it stays."""
        match value:
            case Value("program_id"):
                return self._axis(value)
            case Value("cast", (inner, *_)):
                return self.count(inner)
            case Value("mod", (_, divisor)):
                return self.size(divisor)
            case Value("floordiv", (whole, divisor)):
                total = self.count(whole)
                return total and total.divided(self.size(divisor))
            case Value("item", (Value("swizzle2d") as pair, at)) if at.integer in (0, 1):
                return self.size(pair.inputs[2 + at.literal])
            case Value("counter" | "iteration") if _counts_up(loop := value.data):
                start, stop, step = map(self.size, loop.bounds)
                return stop if value.op == "counter" else self.ceiling(stop - start, step)
        return None

    def _axis(self, value: Value) -> Polynomial | None:
        axis = value["axis"].integer
        try:
            return self.size(self.grid[axis]) if axis is not None and axis < len(self.grid) else None
        except NotApplicable:
            return None

    def _size(self, value: Value) -> Polynomial:
        found = None
        match value:
            case Value("add" | "sub" | "mul" | "neg", parts):
                found = arithmetic(value, [self.size(part) for part in parts[:2]])
            case Value("parameter") if self.program.holds(self.kernel, value.data.node):
                found = self.size(self.stand_in(value.data.name))
            case Value("named" | "argument" | "int", (inner,)):
                found = self.size(inner)
            case Value(op, (inner, _)) if op in HINTS or (op == "cast" and value.dtype.is_index):
                found = self.size(inner)
            case Value("cdiv", (whole, part)):
                found = self.ceiling(self.size(whole), self.size(part))
            case Value("floordiv", (whole, part)):
                top, bottom = self.size(whole), self.size(part)
                found = top.divided(bottom) or self.ceiling(top - bottom + ONE, bottom)
            case Value("num_programs"):
                found = self._axis(value)
        return Polynomial.of(value) if found is None else found


def _counts_up(loop: Loop) -> bool:
    return bool(loop.bounds[2:]) and (loop.bounds[2].integer or 1) > 0
