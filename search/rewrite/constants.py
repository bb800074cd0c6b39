"""Which arguments can become constants, and where a constant would not compute what the argument did.

Between constants Triton uses Python's arithmetic: `//` and `%` round down instead of towards zero, nothing wraps at 32
bits, `~True` is -2, and dividing by zero raises. Beside a tile a constant takes the tile's type, however narrow. It has
none of a tensor's methods. What Triton folds ends at each assignment, so this reads the source as well as the graph.
"""

import ast
from collections.abc import Sequence
from functools import lru_cache

from search.ir.kernel import Kernel
from search.ir.operations import HINTS
from search.ir.origins import origins
from search.ir.value import Value
from search.rewrite.editor import Editor
from search.source.program import argument

_ON_CONSTANTS = ("cdiv", "minimum", "maximum")
_PROMOTING = ("where", "clamp", "fma", "add", "sub", "mul", *_ON_CONSTANTS)
_ON_TENSORS = {"broadcast_to", "reshape", "expand", "zeros_like", *HINTS}
# A larger factor is a hash's, which counts on wrapping.
_LARGEST_FACTOR = 1 << 12


def can_be_constexpr(kernel: Kernel, value: Value) -> bool:
    """A parameter can, unless it is assigned to, has a type of its own, or the author says that it varies."""
    if value.is_static or value.op != "parameter":
        return value.is_static
    parameter = value.data.node
    is_typed = parameter.annotation and ast.unparse(parameter.annotation) != "int"
    return (
        len(kernel.program.binding[parameter].writes) == 1
        and not is_typed
        and parameter.arg not in _unspecialised(kernel)
    )


def run_time_reads(kernel: Kernel, parameter: Value) -> list[ast.Name]:
    """The reads of a parameter that must stay tensors, if it becomes a constant."""
    reads = kernel.program.binding[parameter.data.node].reads
    return [read for read in reads if read in kernel.function.value and _would_differ(kernel, read)]


@lru_cache(maxsize=1)
def _unspecialised(kernel: Kernel) -> set[str]:
    """By name or by position. A list that cannot be read may hold any."""
    names, found = list(kernel.parameters), set[str]()
    keywords = [keyword for at in kernel.node.decorator_list for keyword in getattr(at, "keywords", ())]
    for keyword in (keyword for keyword in keywords if (keyword.arg or "").startswith("do_not_specialize")):
        for listed in kernel.program.values(keyword.value):
            try:
                found |= {names[at] if isinstance(at, int) else at for at in ast.literal_eval(listed) or ()}
            except (ValueError, TypeError, IndexError):
                return set(names)
    return found


def _would_differ(kernel: Kernel, read: ast.Name) -> bool:
    program, values = kernel.program, kernel.function.value
    node: ast.expr = read
    while isinstance(parent := program.parent[node], ast.expr) and _is_folded(kernel, parent):
        if not _folds_alike(kernel, parent, node):
            return True
        node = parent
    match parent := program.parent[parent] if isinstance(parent, ast.keyword) else parent:
        case ast.BinOp(op=ast.Div()) if is_count(kernel, values[node]):
            return False
        case ast.BinOp() | ast.Compare() | ast.AugAssign():
            partners = [values[part] for part in ast.iter_child_nodes(parent) if part in values]
        case ast.Call() if kernel.function.operands.get(parent) and values[parent].op in _PROMOTING:
            partners = list(values[parent].inputs[values[parent].op == "where" :])
        case ast.Call() if operands := kernel.function.operands.get(parent):
            return values[parent].op in _ON_TENSORS and node is next(iter(operands.values()))
        case ast.Call():
            return parent in values
        case _:
            return isinstance(parent, ast.Attribute | ast.Subscript)
    return not all(partner.dtype.is_index for partner in partners)


def _is_folded(kernel: Kernel, node: ast.AST) -> bool:
    """Whether it is a constant, once every parameter is. A plain assignment makes a tensor of a constant."""
    function = kernel.function
    match node:
        case ast.Name() if seen := function.seen.get(node):
            return isinstance(seen.node, ast.arg) or seen.value.is_static or _is_annotated(kernel, seen.node)
        case ast.Call() if (operands := function.operands.get(node)) and function.value[node].op in _ON_CONSTANTS:
            return all(_is_folded(kernel, at) for at in operands.values())
        case ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.BoolOp():
            return all(_is_folded(kernel, at) for at in ast.iter_child_nodes(node) if isinstance(at, ast.expr))
    return isinstance(node, ast.Constant | ast.Name)


def _is_annotated(kernel: Kernel, write: ast.AST | None) -> bool:
    return write is not None and isinstance(kernel.program.parent[write], ast.AnnAssign)


def _folds_alike(kernel: Kernel, whole: ast.expr, part: ast.AST) -> bool:
    values = kernel.function.value
    value, own, above = values[whole], values[part], values.get(kernel.program.parent[whole])
    is_first = value.inputs[:1] == (own,) and value.inputs[1:] != (own,)
    if value.op == "mod" and is_first and above and above.op == "eq" and any(at.literal == 0 for at in above.inputs):
        return True
    if value.op in ("floordiv", "mod", "truediv", "cdiv", "mul"):
        return (is_first or value.op == "mul") and all(is_count(kernel, at) for at in value.inputs)
    return value.op not in ("lshift", "rshift", "power", "invert")


def is_count(kernel: Kernel, value: Value, depth: int = 0, largest: int = _LARGEST_FACTOR) -> bool:
    """Whether it is a whole number from 0 up, of about a tensor's size, in every launch."""

    def holds(parts: Sequence[Value | None], largest: int = largest) -> bool:
        return bool(parts) and depth < 12 and all(at and is_count(kernel, at, depth + 1, largest) for at in parts)

    if value.integer is not None:
        return 0 <= value.integer <= largest
    match value:
        case Value("parameter") if value in kernel.parameters.values():
            return holds([launch.given(value.data.name) for launch in kernel.launches], 1 << 31)
        case Value("add" | "mul" | "floordiv" | "mod" | "next_power_of_2" | "named" | "int" | "cdiv", parts):
            return holds(parts)
        case Value("minimum" | "maximum" | "choice", parts):
            return holds(parts[value.op == "choice" :])
        case Value("item", (Value("attribute") as whole, _)) if whole.data == "shape":
            return True
        case Value("stride" | "len" | "query" | "attribute") if value.data in (None, "numel", "dim", "ndim"):
            return True
    # A host function's argument or attribute is what its callers or its class made it.
    return value.op in ("parameter", "attribute", "item", "call") and holds(_decided(kernel, value), 1 << 31)


def _decided(kernel: Kernel, value: Value) -> list[Value]:
    graph = kernel.graph
    node = next((found[0] for function in graph.functions if (found := function.mentions.get(value))), None)
    decided = origins(kernel.program, node) if isinstance(node, ast.expr) else []
    return [graph.value(at) for at in decided if at is not node]


def leave_unspecialised(edit: Editor, jit: ast.expr, names: list[str]) -> None:
    """Triton then compiles once for all values of these integer arguments. `jit` is the kernel's decorator."""
    listed = "[" + ", ".join(f'"{name}"' for name in names) + "]"
    if not isinstance(jit, ast.Call):
        edit.replace(jit, f"{edit.of(jit)}(do_not_specialize={listed})")
    elif given := argument(jit, "do_not_specialize"):
        if isinstance(given, ast.List | ast.Tuple):
            quoted = [*map(edit.of, given.elts), *(f'"{name}"' for name in names)]
            edit.replace(given, f"[{', '.join(dict.fromkeys(quoted))}]")
        else:
            edit.replace(given, f"[*({edit.of(given)} or ()), {listed[1:]}")
    else:
        edit.set_keyword(jit, "do_not_specialize", listed)
