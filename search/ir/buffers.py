"""Tensors on the host: the torch operators that make and use each, and the launches that get it."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from search.ir.errors import NotApplicable
from search.ir.function import Function, Span
from search.ir.graph import Graph
from search.ir.launch import Launch
from search.ir.operations import JOINS
from search.ir.value import Value
from search.source.program import passed
from search.source.scopes import parameters

SIZES = {"shape", "size", "dim", "ndim", "numel", "dtype", "device", "is_cuda", "element_size", "len"}
_ALLOCATIONS = {f"{name}_like" for name in ("empty", "zeros", "ones", "full")} | {"new_empty", "new_zeros", "new_full"}
_QUERIES = {*SIZES, *_ALLOCATIONS, "stride", "strides", "is_contiguous"}
# Of a contiguous tensor, these give the same memory.
_VIEWS = {"contiguous", "view", "reshape", "flatten", "squeeze", "unsqueeze", "detach", "cuda", "view_as"}
_TURNS = {"t", "T", "mT", "transpose", "swapaxes", "swapdims"}
_STRIDED = {*_TURNS, "permute", "movedim", "moveaxis", "expand", "expand_as", "narrow", "select", "diagonal", "unfold"}
EMPTY = {"empty", "empty_like", "new_empty"}
_CONVOLUTION = re.compile(r"conv_?(?:transpose)?[123]d", re.IGNORECASE)
_PARTS = {"chunk", "split", "unbind"}
_PACKAGES = ("torch", "torch.Tensor", "torch.nn.functional")


@dataclass(frozen=True)
class Operator:
    """A torch operator, whether it is written as `torch.t(x)`, `x.t()` or `x.T`. A layer goes by its class."""

    name: str
    operands: tuple[Value, ...]


def operator_of(value: Value) -> Operator | None:
    match value:
        case Value("call", (Value("import") as callee, *operands)) if callee.data.rpartition(".")[0] in _PACKAGES:
            return Operator(callee.data.rpartition(".")[2], tuple(operands))
        case Value("call", (Value("attribute", (owner,)) as callee, *operands)):
            return Operator(callee.data, (owner, *operands))
        case Value("attribute" | "query", operands):
            return Operator(value.data, operands)
        case Value("stride" | "strides" | "len", operands):
            return Operator(value.op, operands)
    return None


def layer_of(host: Function, call: Value) -> str:
    """For `self.layer(x)`: the class of torch that the module only ever makes that attribute."""
    program = host.program
    owner = next((at for at in program.ancestors(host.node) if isinstance(at, ast.ClassDef)), None)
    match call:
        case Value("call", (Value("attribute", (Value("parameter") as own,)) as layer, _)) if owner:
            stores = [at for at in program.stores.get(layer.data, ()) if program.holds(owner, at)]
            made = {program.called(value) if (value := program.assigned(at)) else "" for at in stores}
            is_own = own is next(iter(host.parameters.values()))
            package, _, name = made.pop().rpartition(".") if is_own and len(made) == 1 else ("", "", "")
            return name * (package == "torch.nn")
    return ""


def is_turned(tensor: Value) -> bool:
    """Whether it is a view with two axes exchanged."""
    operator = operator_of(tensor)
    return operator is not None and operator.name in _TURNS


def viewed(tensor: Value) -> Value | None:
    """The tensor of which this is a view with other strides: a transpose, a slice or one part of several."""
    if tensor.op == "item":
        whole, at = tensor.inputs
        if (parts := operator_of(whole)) and parts.name in _PARTS:
            return parts.operands[0]
        return whole if at.op in ("slice", "tuple") and any(part.op == "slice" for part in (at, *at.inputs)) else None
    operator = operator_of(tensor)
    return operator.operands[0] if operator and operator.operands and operator.name in _STRIDED else None


def is_convolution(path: str) -> bool:
    return bool(_CONVOLUTION.fullmatch(path.rpartition(".")[2]))


def convolutions(graph: Graph) -> list[tuple[Function, Value]]:
    """The host's calls of torch's convolutions, as layers or as functions."""
    program = graph.program
    stores = (at for stores in program.stores.values() for at in stores)
    names = {at.attr for at in stores if (value := program.assigned(at)) and is_convolution(program.called(value))}
    functions = (at.func for at in program.calls if is_convolution(program.called(at)))
    found = graph.method_calls(*names, *(getattr(at, "attr", getattr(at, "id", "")) for at in functions))
    return [
        (host, call)
        for host, call in found
        if is_convolution(layer_of(host, call))
        or (call.inputs[0].op == "import" and "torch.nn.C" not in call.inputs[0].data)
    ]


def memory_of(tensor: Value) -> Value:
    """The tensor that this is a view of, if that one is contiguous."""
    operator = operator_of(tensor) if tensor.op == "call" else None
    return memory_of(operator.operands[0]) if operator and operator.operands and _is_view(operator) else tensor


def aliases(host: Function, memory: Value) -> list[Value]:
    """It and its views."""
    return [memory, *(at for at in host.values("call") if at is not memory and memory_of(at) is memory)]


def is_query(use: Value, tensor: Value) -> bool:
    """Whether it takes a view of the tensor, or asks about anything but its values."""
    operator = operator_of(use)
    return bool(operator and operator.operands[:1] == (tensor,) and (operator.name in _QUERIES or _is_view(operator)))


def disturbance(host: Function, span: Span, arguments: Iterable[Value]) -> Value | None:
    """Something in this span that may write to any tensor, or that reads the new ones among a launch's arguments."""
    own = {
        at
        for at in map(memory_of, arguments)
        if (made := operator_of(at)) and made.name in {*EMPTY, *_ALLOCATIONS, "zeros"}
    }
    for value in host.values(within=span):
        operator, places = operator_of(value), host.places.get(value, ())
        is_known = operator is not None or (value.op == "call" and value.inputs[0].op == "import")
        is_unknown = value.op == "call" and (
            not is_known or "out" in value.names or (operator and operator.name.endswith("_"))
        )
        is_layer = (
            value.op == "call" and operator is not None and operator.operands[:1] == tuple(host.parameters.values())[:1]
        )
        is_assignment = (value.op == "python" and len(value.inputs) > 1) or any(
            isinstance(at, ast.AugAssign) for at in places
        )
        operands = operator.operands if operator else value.inputs
        reads = value.op != "attribute" and any(memory_of(at) in own and not is_query(value, at) for at in operands)
        if value.op == "launch" or is_unknown or (is_layer and "self" in host.parameters) or is_assignment or reads:
            return value
    return None


class Buffer:
    """Where a tensor goes: through variables, views and the file's own functions, to the kernels that it feeds.

    Raises `NotApplicable` if anything but a kernel might read its values, or keep it.
    """

    def __init__(self, graph: Graph, host: Function, origin: Value, alone: bool = True) -> None:
        """Unless it is to be `alone`, another tensor may take its place after a branch."""
        self._graph, self._program, self.line = graph, graph.program, host.line(origin)
        self.asked: dict[str, list[tuple[Function, Value]]] = defaultdict(list)
        """The views that are taken of it and the questions about it, by operator."""
        self.calls: list[ast.Call] = []
        """Those that hand it to a function of the file."""
        self.functions: dict[ast.FunctionDef, str] = {}
        """Each function or kernel that gets it, and as which parameter."""
        self.launches: list[Launch] = []
        self._same: set[Value] = set()
        self._follow(host, origin)
        joined = (
            part
            for at in self._same
            if at.op in JOINS
            for part in at.inputs[at.op == "choice" :][: 1 if at.op == "result" else None]
        )
        if alone and not self._same.issuperset(joined):
            raise NotApplicable(f"after line {self.line}, the same name may be another tensor")

    def _follow(self, host: Function, tensor: Value) -> None:
        program = self._program
        if tensor in self._same:
            return
        self._same.add(tensor)
        for binding in host.variables.holders(tensor):
            # A function inside this one may run after any assignment.
            captured = (read for read in binding.reads if read not in host.value)
            kept = next((at for at in captured if getattr(program.parent[at], "attr", "") not in SIZES), None)
            if kept or binding.scope.node is not host.node or isinstance(host.node, ast.Module):
                raise self._lost(kept.lineno if kept else self.line)
        for user in host.users.get(tensor, ()):
            if user.op == "attribute" and (uses := host.users.get(user)) and all(_calls(at, user) for at in uses):
                for call in uses:
                    self._used(host, tensor, call)
            else:
                self._used(host, tensor, user)

    def _used(self, host: Function, tensor: Value, user: Value) -> None:
        operator = operator_of(user)
        if user.op in JOINS:
            self._follow(host, user)
        elif user.op == "launch":
            self._launched(host, tensor, user)
        elif operator and operator.operands[0] is tensor and operator.name in _QUERIES:
            self.asked[operator.name].append((host, user))
        elif operator and operator.operands[0] is tensor and _is_view(operator):
            self.asked[operator.name].append((host, user))
            self._follow(host, user)
        elif user.op == "call" and user.inputs[0].op == "function" and user.inputs.count(tensor) == 1:
            self._handed(host, tensor, user)
        else:
            raise self._lost(host.line(user))

    def _launched(self, host: Function, tensor: Value, user: Value) -> None:
        (call,) = host.places[user]
        launch, *others = (Launch(self._graph, at) for at in self._program.launches if at.call is call)
        names = [name for name, given in launch.passed.items() if given.value is tensor]
        if others or len(names) != user.inputs.count(tensor) or not all(self._gets(launch.kernel, at) for at in names):
            raise self._lost(launch.line)
        self.launches += [launch] * all(at.call is not call for at in self.launches)

    def _handed(self, host: Function, tensor: Value, user: Value) -> None:
        (call,), callee = host.places[user], user.inputs[0].data
        assert isinstance(call, ast.Call)
        is_plain = isinstance(callee, ast.FunctionDef) and not self._program.has_foreign_decorator(callee)
        given = {at.arg: passed(call, callee, at.arg) for at in (parameters(callee) if is_plain else ())}
        name = next((name for name, node in given.items() if node and host.value[node] is tensor), "")
        if not (name and self._gets(callee, name)):
            raise self._lost(host.line(user))
        self.calls.append(call)
        inner = self._graph.function(callee)
        self._follow(inner, inner.parameters[name])

    def _gets(self, function: ast.FunctionDef, name: str) -> bool:
        return not (function.args.vararg or function.args.kwarg) and self.functions.setdefault(function, name) == name

    def _lost(self, line: int) -> NotApplicable:
        return NotApplicable(f"line {line} does more with the tensor of line {self.line} than pass it")


def _calls(call: Value, method: Value) -> bool:
    return call.op == "call" and call.inputs[0] is method


def _is_view(operator: Operator) -> bool:
    """Not where it names a dtype or a memory format."""
    others = operator.operands[1:]
    is_typed = any(at.op == "import" or (at.op == "attribute" and at.data == "dtype") for at in others)
    return operator.name in _VIEWS and not (is_typed or (others and operator.name in ("contiguous", "cuda")))
