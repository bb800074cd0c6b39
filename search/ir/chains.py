"""Runs of torch's elementwise operators that follow a launch's output, or lead to its input."""

import ast
from dataclasses import dataclass

from search.ir.buffers import Buffer, aliases, disturbance, is_query, layer_of, memory_of, operator_of
from search.ir.errors import NotApplicable
from search.ir.function import Function
from search.ir.kernel import Kernel
from search.ir.launch import Launch
from search.ir.layouts import is_fresh
from search.ir.value import Value

_BINARY = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "div": "/"}
_SOFTPLUS = "{tl}.where(x > 20, x, {libdevice}.log1p({tl}.exp(x)))"
_CLAMPED = "{tl}.where(x < {low}, {low}, {tl}.where(x > {high}, {high}, x))"
# Each operator's formula, and its parameters with their defaults. As in torch, NaN stays NaN.
_FORMULAS: dict[str, tuple[str, dict[str, float]]] = {
    "relu": ("{tl}.where(x < 0, 0.0, x)", {}),
    "leakyrelu": ("{tl}.where(x < 0, x * {negative_slope}, x)", {"negative_slope": 0.01}),
    "hardtanh": (_CLAMPED.replace("low", "min_val").replace("high", "max_val"), {"min_val": -1.0, "max_val": 1.0}),
    "clamp": (_CLAMPED.replace("low", "min").replace("high", "max"), {"min": -float("inf"), "max": float("inf")}),
    "hardswish": ("x * {tl}.clamp(x + 3, 0.0, 6.0) / 6", {}),
    "sigmoid": ("{tl}.sigmoid(x)", {}),
    "silu": ("x * {tl}.sigmoid(x)", {}),
    "gelu": ("0.5 * x * (1 + {tl}.erf(x * 0.7071067811865476))", {}),
    "tanh": ("{libdevice}.tanh(x)", {}),
    "softplus": (_SOFTPLUS, {}),
    "mish": (f"x * {{libdevice}}.tanh({_SOFTPLUS})", {}),
    "square": ("x * x", {}),
    "neg": ("-x", {}),
    **{name: (f"{{tl}}.{name}(x)", {}) for name in ("abs", "exp", "log", "sqrt", "rsqrt")},
}


@dataclass(frozen=True)
class Step:
    name: str
    formula: str
    """Of `x` and `{y}`, with `{tl}` and `{libdevice}` for those modules."""
    result: Value
    node: ast.expr | ast.AugAssign
    given: ast.expr
    """Its part that is the tensor."""
    operand: Value | None = None


@dataclass(frozen=True)
class Chain:
    launch: Launch
    parameter: Value
    source: Value
    steps: tuple[Step, ...]
    is_after: bool


def chains(kernel: Kernel) -> dict[str, Chain]:
    found = {}
    for launch in kernel.launches:
        number = 1 + kernel.program.launches.index(launch.written)
        for name, parameter in kernel.parameters.items():
            given = launch.given(name)
            is_once = given and [memory_of(at) for at in launch.value.inputs].count(memory_of(given)) == 1
            if given and is_once and (chain := _after(launch, parameter, given) or _before(launch, parameter, given)):
                found[f"launch {number} {name}"] = chain
    return found


def _after(launch: Launch, parameter: Value, given: Value) -> Chain | None:
    host, memory, steps = launch.host, memory_of(given), list[Step]()
    uses = (
        [use for at in aliases(host, memory) for use in _uses(host, at) if use[1] is not launch.value]
        if is_fresh(memory)
        else []
    )
    source = uses[0][0] if uses else memory
    while (
        len(uses) == 1
        and (step := _step(host, *uses[0]))
        and _is_beside(launch, step)
        and step.result.id > launch.value.id
    ):
        # An operand is read at the launch, so it must be there by then, and stay as it is.
        span = (
            host.span[launch.call][1],
            host.span[step.node if isinstance(step.node, ast.expr) else step.node.value][1],
        )
        if step.operand and not _is_at_hand(
            host, step.operand, host.span[host.statement((steps or [step])[0].node)][0]
        ):
            break
        if any(at.op in ("launch", "python") for at in host.values(within=span)):
            break
        steps.append(step)
        uses = _uses(host, step.result)
    return Chain(launch, parameter, source, tuple(steps), is_after=True) if steps else None


def _before(launch: Launch, parameter: Value, given: Value) -> Chain | None:
    host, steps, result = launch.host, list[Step](), memory_of(given)
    tensor = result
    while step := next(filter(None, (_step(host, at, tensor) for at in _tensors(tensor))), None):
        is_in_place = _is_in_place(step.node, tensor)
        if (
            is_in_place
            or layer_of(host, tensor)
            or not _is_beside(launch, step)
            or (steps and len(_uses(host, tensor)) != 1)
        ):
            break
        steps.insert(0, step)
        tensor = host.value[step.given]
    try:
        if not steps or [at.call for at in Buffer(launch.graph, host, result).launches] != [launch.call]:
            return None
    except NotApplicable:
        return None
    start, operands = host.span[host.statement(steps[0].node)][0], [tensor, *(at.operand for at in steps if at.operand)]
    is_changed = disturbance(host, (host.span[steps[-1].node][1], host.span[launch.statement][0]), ())
    is_passed = not {memory_of(at) for at in operands if at.number is None}.isdisjoint(
        map(memory_of, launch.value.inputs)
    )
    if is_changed or is_passed or not all(_is_at_hand(host, at, start) for at in operands):
        return None
    return Chain(launch, parameter, tensor, tuple(steps), is_after=False)


def _tensors(value: Value) -> list[Value]:
    """The operands that may be the large one. A number or a module's own tensor is the less likely."""
    operands = found.operands if (found := operator_of(value)) and value.op == "call" else value.inputs
    return sorted(operands, key=lambda at: at.number is not None or at.op == "attribute")


def _uses(host: Function, tensor: Value) -> list[tuple[Value, Value]]:
    """What takes its values, with a call of its method in place of the method."""
    found = []
    for user in host.users.get(tensor, ()):
        calls = [
            at for at in host.users.get(user, ()) if user.op == "attribute" and at.op == "call" and at.inputs[0] is user
        ]
        found += [(tensor, at) for at in calls or [user] if not is_query(at, tensor)]
    return found


def _is_beside(launch: Launch, step: Step) -> bool:
    host = launch.host
    is_certain = host.region(step.result) is host.region(launch.value)
    return is_certain and host.statement(step.node) in host.block_of(launch.statement)


def _is_at_hand(host: Function, value: Value, point: int) -> bool:
    """Whether it is known by then, or is only a name for what is."""
    is_lookup = value.op in ("attribute", "add", "sub", "mul", "truediv", "neg") and all(
        _is_at_hand(host, at, point) for at in value.inputs
    )
    return (
        value.is_static
        or value.op == "parameter"
        or host.first.get(value, point) < point
        or (is_lookup and value.op == "attribute")
    )


def _step(host: Function, tensor: Value, result: Value) -> Step | None:
    node, *others = host.places.get(result) or [host.node]
    if others or not isinstance(node, ast.expr | ast.AugAssign):
        return None
    parts = [node.target, node.value] if isinstance(node, ast.AugAssign) else list(ast.walk(node))[1:]
    if not (given := next((at for at in parts if isinstance(at, ast.expr) and host.value.get(at) is tensor), None)):
        return None
    name, operands, keywords = _called(host, result)
    changed = node.target if isinstance(node, ast.AugAssign) else None
    if (
        _is_in_place(node, result)
        and (host.value[changed] if changed else operands[0] if operands else None) is not tensor
    ):
        return None
    if name in _BINARY and len(operands) == 2 and not keywords and tensor in operands:
        # Equal values are one, whichever way round they are written.
        other = operands[operands[0] is tensor]
        sides = ["x" if at is tensor else repr(at.number) if _is_finite(at) else "{y}" for at in operands]
        return Step(name, f" {_BINARY[name]} ".join(sides), result, node, given, other if "{y}" in sides else None)
    formula, defaults = _FORMULAS.get(name, ("", {}))
    numbers = dict(zip(defaults, operands[1:], strict=False)) | {at: keywords[at] for at in keywords if at != "inplace"}
    if (
        not formula
        or operands[0] is not tensor
        or len(operands) > 1 + len(defaults)
        or not numbers.keys() <= defaults.keys()
    ):
        return None
    if not all(map(_is_finite, numbers.values())):
        return None
    spelt = {
        at: f"float('{number}')" if abs(number) == float("inf") else repr(number) for at, number in defaults.items()
    }
    spelt |= {at: repr(float(value.literal)) for at, value in numbers.items()}
    return Step(name, formula.format(tl="{tl}", libdevice="{libdevice}", **spelt), result, node, given)


def _is_in_place(node: ast.expr | ast.AugAssign, result: Value) -> bool:
    is_named_so = isinstance(node, ast.Call) and ast.unparse(node.func).endswith("_")
    return isinstance(node, ast.AugAssign) or "inplace" in result.names or is_named_so


def _is_finite(value: Value) -> bool:
    return value.op == "constant" and value.number is not None and abs(value.number) < float("inf")


def _called(host: Function, value: Value) -> tuple[str, tuple[Value, ...], dict[str, Value]]:
    """The operator's name, in lower case without underscores, and its operands."""
    if value.op != "call":
        return value.op * (value.op in (*_BINARY, "neg")), value.inputs, {}
    keywords = {name: at for name, at in zip(value.names, value.inputs, strict=True) if name}
    if layer := layer_of(host, value):
        stores = host.program.stores[value.inputs[0].data]
        settings = {
            getattr(at, "arg", "")
            for store in stores
            for at in ast.iter_child_nodes(host.program.assigned(store) or store)
        }
        has_settings = settings - {"", "inplace"} or any(
            getattr(host.program.assigned(at), "args", ()) for at in stores
        )
        return "" if has_settings else layer.lower(), value.inputs[1:], {}
    operator = operator_of(value)
    operands = operator.operands[: len(operator.operands) - len(keywords)] if operator else ()
    return operator.name.replace("_", "") if operator and operands else "", operands, keywords
