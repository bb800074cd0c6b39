"""Where a tensor goes on the host: through variables, views and the file's own functions, to the kernels it feeds."""

import ast
from collections import defaultdict
from functools import lru_cache

from search.analysis.errors import NotApplicable
from search.analysis.flow import Flow
from search.analysis.kernel import Kernel
from search.source.program import Launch, Program, passed
from search.source.scopes import parameters

SIZES = {"shape", "size", "dim", "ndim", "numel", "dtype", "device", "is_cuda", "element_size"}
_QUERIES = {*SIZES, "stride", "is_contiguous", "new_empty", "new_zeros", "new_full"}
_LIKE = {f"torch.{name}_like" for name in ("empty", "zeros", "ones", "full")}
# Of a contiguous tensor, these give the same memory.
_VIEWS = {"contiguous", "view", "reshape", "flatten", "squeeze", "unsqueeze", "detach", "cuda"}
_PLAIN_BLOCKS = ast.Assign | ast.Tuple | ast.If | ast.For | ast.While | ast.With


class Route:
    """Raises `NotApplicable` if anything but a kernel might read the tensor's values, or keep it."""

    def __init__(self, kernel: Kernel, origin: ast.expr) -> None:
        self._kernel, self._program, self._origin = kernel, kernel.program, origin
        self.asked: dict[str, list[ast.expr]] = defaultdict(list)
        """The attributes that are read, and the calls of `torch.empty_like` and its kin, by name."""
        self.calls: list[ast.Call] = []
        """Those that hand it to a function of the file."""
        self.functions: dict[ast.FunctionDef, str] = {}
        """Each function or kernel that gets it, and as which parameter."""
        self.launches: dict[Launch, ast.expr] = {}
        """Each launch that gets it, and the argument."""
        self._writes: set[ast.AST] = set()
        self._reads: dict[ast.Name, frozenset[ast.AST]] = {}
        self._follow(origin)
        for read, writes in self._reads.items():
            if not writes <= self._writes:
                raise NotApplicable(f"on line {read.lineno}, {read.id} may be another tensor")

    def kernels(self) -> dict[Kernel, str]:
        """The kernels that get it, and as which parameter."""
        own, functions = self._kernel, dict.fromkeys(launch.kernel for launch in self.launches)
        return {
            own if at is own.function else Kernel(own.program, own.text, at): self.functions[at] for at in functions
        }

    def _follow(self, node: ast.expr) -> None:
        program, parent = self._program, self._program.parent[node]
        above = program.parent[parent]
        match parent:
            case ast.Assign([ast.Name() as target]):
                self._variable(target)
            case ast.Tuple(parts) if isinstance(above, ast.Assign) and (part := _unpacked(above, parts, node)):
                self._variable(part)
            case ast.Attribute(attr=name) if name in _QUERIES:
                self.asked[name].append(parent)
            case ast.Attribute(attr=name) if name in _VIEWS and _is_view(program, parent, above):
                assert isinstance(above, ast.Call)
                self.asked[name].append(parent)
                self._follow(above)
            case ast.Call() if program.called(parent) in _LIKE:
                self.asked[program.called(parent)].append(parent)
            case ast.Call():
                self._passed(node, parent)
            case ast.keyword() if isinstance(above, ast.Call):
                self._passed(node, above)
            case _:
                raise self._lost(node)

    def _passed(self, node: ast.expr, call: ast.Call) -> None:
        program = self._program
        launches = [launch for launch in program.launches if launch.call is call]
        function = launches[0].kernel if len(launches) == 1 else program.definition(call.func)
        if not function or function.args.vararg or function.args.kwarg:
            raise self._lost(node)
        parameter = next((at for at in parameters(function) if passed(call, function, at.arg) is node), None)
        if not parameter or self.functions.setdefault(function, parameter.arg) != parameter.arg:
            raise self._lost(node)
        if launches:
            self.launches[launches[0]] = node
        elif program.has_foreign_decorator(function):
            raise self._lost(node)
        else:
            self.calls.append(call)
            self._variable(parameter)

    def _variable(self, write: ast.Name | ast.arg) -> None:
        program, binding = self._program, self._program.binding[write]
        function = binding.scope.node
        if write in self._writes:
            return
        if not isinstance(function, ast.FunctionDef) or not all(
            _is_plain(program, w, function) for w in binding.writes
        ):
            raise self._lost(write)
        self._writes.add(write)
        reaching = _flow(program, function).reaching
        for read in binding.reads:
            # A function inside this one may run after any assignment.
            is_captured = next(at for at in program.ancestors(read) if at in program.scopes) is not function
            if is_captured and getattr(program.parent[read], "attr", "") not in SIZES:
                raise self._lost(read)
            if not is_captured and write in reaching.get(read, ()) and read not in self._reads:
                self._reads[read] = reaching[read]
                self._follow(read)
        if any(write in reaching.get(other, ()) for other in binding.writes):
            raise self._lost(write)

    def _lost(self, node: ast.expr | ast.arg) -> NotApplicable:
        return NotApplicable(f"line {node.lineno} does more with the tensor of line {self._origin.lineno} than pass it")


@lru_cache(maxsize=16)
def _flow(program: Program, function: ast.FunctionDef) -> Flow:
    return Flow(program, function)


def _is_plain(program: Program, write: ast.AST, function: ast.FunctionDef) -> bool:
    """Whether `Flow` knows which reads see it."""
    around = [at for at in program.ancestors(write) if at is not function and program.holds(function, at)]
    return isinstance(write, ast.arg) or all(isinstance(at, _PLAIN_BLOCKS | ast.AugAssign) for at in around)


def _unpacked(statement: ast.Assign, parts: list[ast.expr], node: ast.expr) -> ast.Name | None:
    """`b`, for the `y` of `a, b = x, y`."""
    match statement.targets:
        case [ast.Tuple(targets)] if len(targets) == len(parts) and all(type(at) is ast.Name for at in targets):
            target = targets[parts.index(node)]
            return target if isinstance(target, ast.Name) else None
    return None


def _is_view(program: Program, method: ast.Attribute, call: ast.AST) -> bool:
    """Not where it names a dtype or a memory format."""
    if not (isinstance(call, ast.Call) and call.func is method):
        return False
    values = [*call.args, *(keyword.value for keyword in call.keywords)]
    is_typed = any(program.dotted(value) or getattr(value, "attr", "") == "dtype" for value in values)
    return not (is_typed or (values and method.attr in ("contiguous", "cuda")))
