"""The host's side of a launch: what it passes, and its grid."""

import ast
from functools import cached_property

from search.analysis.errors import NotApplicable
from search.analysis.index import Index
from search.analysis.kernel import Kernel
from search.analysis.polynomial import Polynomial, expand
from search.source.inert import is_bare_string
from search.source.origins import entries
from search.source.program import Launch, passed
from search.source.scopes import default_of


class Host:
    def __init__(self, kernel: Kernel, launch: Launch) -> None:
        self.kernel, self.launch, self.call, self._program = kernel, launch, launch.call, kernel.program
        self.statement = kernel.flow.statement(launch.call)

    def given(self, name: str) -> ast.expr | None:
        """The expression for a parameter, or for an option such as `num_warps`."""
        if value := passed(self.call, self.kernel.function, name):
            return value
        tables = [keyword.value for keyword in self.call.keywords if keyword.arg is None]
        found = [value for table in tables for value in entries(self._program, table, name)]
        if tables or any(isinstance(value, ast.Starred) for value in self.call.args):
            return found[0] if len(found) == 1 else None
        return (
            default_of(self.kernel.function, self.kernel.parameters[name]) if name in self.kernel.parameters else None
        )

    def required(self, name: str) -> ast.expr:
        if not (value := self.given(name)):
            raise NotApplicable(f"cannot tell what the launch on line {self.call.lineno} passes for {name}")
        return value

    def resolve(self, node: ast.expr) -> ast.expr:
        """The expression behind a name, where only one assignment can have given it its value."""
        for _ in range(8):
            if not ((write := self._last_write(node)) and (value := self._program.assigned(write))):
                break
            node = value
        return node

    def is_grid_local(self, node: ast.AST) -> bool:
        """Whether a name belongs to the grid function."""
        return node in self._program.binding and self._program.binding[node].scope.node is self._grid_function

    def _last_write(self, node: ast.expr) -> ast.AST | None:
        program = self._program
        writes = program.binding[node].writes if node in program.binding else []
        if len(writes) < 2:
            return next(iter(writes), None)
        scope = next(outer for outer in program.ancestors(node) if outer in program.scopes)
        earlier = [
            write for write in writes if program.holds(scope, write) and getattr(write, "lineno", 0) < node.lineno
        ]
        in_loop = any(isinstance(outer, ast.For | ast.While) for outer in program.ancestors(node))
        if not earlier or in_loop or isinstance(earlier[-1], ast.arg):
            return None
        block = self.kernel.block_of(self.kernel.flow.statement(earlier[-1]))
        return earlier[-1] if any(program.holds(statement, node) for statement in block) else None

    @cached_property
    def _grid_function(self) -> ast.Lambda | ast.FunctionDef | None:
        node = self.resolve(self.launch.grid)
        function = self._last_write(node) or node
        return function if isinstance(function, ast.Lambda | ast.FunctionDef) else None

    @cached_property
    def grid(self) -> list[ast.expr]:
        """The number of programs along each axis. It may mention `meta["NAME"]` and the grid function's locals."""
        match self._grid_function:
            case ast.Lambda(body=body):
                pass
            case ast.FunctionDef(body=[*steps, ast.Return(ast.expr() as body)]) if all(map(_is_step, steps)):
                pass
            case _:
                body = self.launch.grid
        body = self.resolve(body)
        if not isinstance(body, ast.Tuple | ast.List) or any(isinstance(size, ast.Starred) for size in body.elts):
            raise NotApplicable(f"the grid on line {self.call.lineno} is not written out as a tuple")
        for name in ast.walk(body):
            writes = self._program.binding[name].writes if name in self._program.binding else []
            if not self._grid_function and any(
                body.lineno < getattr(write, "lineno", 0) < self.call.lineno for write in writes
            ):
                raise NotApplicable(f"{ast.unparse(name)} changes between the grid and the launch")
        return body.elts

    def meta_key(self, node: ast.AST) -> str:
        """`NAME` for a grid function's `meta["NAME"]`."""
        match node:
            case ast.Subscript(table, ast.Constant(value=str(key))) if self.is_grid_local(table):
                return key
        return ""

    def size(self, node: ast.expr) -> Polynomial:
        """A scalar of the kernel or of the host, in the host's terms, so that the two can be compared."""
        return expand(node, self._leaf)

    def size_of(self, polynomial: Polynomial, index: Index) -> Polynomial:
        total = Polynomial()
        for product, factor in polynomial.terms:
            term = Polynomial.of(factor)
            for atom in product:
                node = index.nodes.get(atom) or (self.given(atom) if atom in self.kernel.parameters else None)
                term *= self.size(node) if node else Polynomial.of(f"kernel's {atom}")
            total += term
        return total

    def count(self, node: ast.expr) -> Polynomial | None:
        """For a scalar that the program id or a loop decides: how many values it takes, counting from 0."""
        kernel = self.kernel
        node = kernel.flow.resolve(node)
        write = kernel.flow.write(node)
        origin = kernel.flow.statement(write) if write else None
        match node:
            case ast.Call() if kernel.op(node) == "program_id":
                return self._axis(node)
            case ast.Call() if kernel.op(node) == "to":
                return self.count(kernel.operands(node)[0])
            case ast.BinOp(_, ast.Mod(), divisor):
                return self.size(divisor)
            case ast.BinOp(whole, ast.FloorDiv(), divisor):
                total = self.count(whole)
                return total and total.divided(self.size(divisor))
        match origin:
            case ast.For() if loop := next((loop for loop in kernel.loops if loop.node is origin), None):
                return self.size(loop.stop) if (kernel.integer(loop.step) or 1) > 0 else None
            case ast.Assign([ast.Tuple(targets)], ast.Call(args=[_, _, *sizes, _]) as call) if len(sizes) == 2:
                return self.size(sizes[targets[1] is write]) if kernel.op(call) == "swizzle2d" else None
        return None

    def _axis(self, call: ast.Call) -> Polynomial | None:
        axis = self.kernel.axis(call)
        try:
            return self.size(self.grid[axis]) if axis is not None and axis < len(self.grid) else None
        except NotApplicable:
            return None

    def _leaf(self, node: ast.expr) -> Polynomial:
        kernel = self.kernel
        name = kernel.parameter(node) or self.meta_key(node)
        resolved = (
            self.given(name)
            if name
            else kernel.flow.resolve(node)
            if node in kernel.flow.reaching
            else self.resolve(node)
        )
        if resolved is None or (resolved is node and node in kernel.flow.reaching):
            return Polynomial.of(f"kernel's {name or ast.unparse(node)}")
        if resolved is not node:
            return self.size(resolved)
        if (value := self._program.constant(node)) is not None:
            return Polynomial.of(value)
        match node:
            case ast.Call(args=[whole, part]) if kernel.op(node) == "cdiv":
                return ceiling(self.size(whole), self.size(part))
            case ast.Call() if kernel.op(node) == "num_programs" and (count := self._axis(node)):
                return count
            case ast.BinOp(whole, ast.FloorDiv(), part):
                top, bottom = self.size(whole), self.size(part)
                return top.divided(bottom) or ceiling(top - bottom + Polynomial.of(1), bottom)
        return Polynomial.of(ast.unparse(node))


def _is_step(statement: ast.stmt) -> bool:
    return is_bare_string(statement) or (isinstance(statement, ast.Assign) and type(statement.targets[0]) is ast.Name)


def ceiling(whole: Polynomial, part: Polynomial) -> Polynomial:
    return Polynomial.of(f"cdiv({whole}, {part})")


def hosts(kernel: Kernel) -> list[Host]:
    """The kernel's launches, where they can all be rewritten."""
    program = kernel.program
    if kernel.function.args.vararg or kernel.function.args.kwarg:
        raise NotApplicable(f"{kernel.name} takes a variable number of arguments")
    if program.wrapper(kernel.function, "autotune"):
        raise NotApplicable("an autotuner chooses the knobs; pin_config comes first")
    if not kernel.is_only_launched():
        raise NotApplicable(f"{kernel.name} is also used other than in `{kernel.name}[grid](...)`")
    return [Host(kernel, launch) for launch in kernel.launches]
