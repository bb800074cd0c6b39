"""Read a transposed or sliced tensor where it lies, instead of copying it in every call.

    w_t = w.t().contiguous()   ->   w_t = w.t()

This saves a pass over the tensor, and TF32 products get the operand layout that the tensor cores need. Valid where the
copy is only loaded from, by kernels that take each of its strides and use them for nothing else.
"""

import ast

from search.ir.buffers import SIZES, Buffer, operator_of, viewed
from search.ir.errors import NotApplicable
from search.ir.function import Function
from search.ir.kernel import Kernel
from search.ir.launch import Launch
from search.ir.readers import loads_through, readers
from search.ir.value import Value, closure
from search.moves.structural import numbered, structural
from search.rewrite.rewrite import Rewrite

Copy = tuple[Function, Value]


def _copies(kernel: Kernel) -> dict[str, Copy]:
    return numbered("copy", ((host, call) for host, call in kernel.graph.method_calls("contiguous") if _view_in(call)))


def _view_in(copy: Value) -> Value | None:
    operator = operator_of(copy)
    return operator.operands[0] if operator and len(operator.operands) == 1 and viewed(operator.operands[0]) else None


@structural(
    "drop_copy",
    "read a transposed or sliced tensor in place, without `.contiguous()`",
    targets=_copies,
    otherwise="the host makes no contiguous copy of a transposed or sliced tensor",
    weight=6,
    retune=True,
)
def DROP_COPY(edit: Rewrite, target: Copy) -> None:
    kernel, (host, copy) = edit.kernel, target
    buffer, view = Buffer(kernel.graph, host, copy, alone=False), _view_in(copy)
    assert view
    found = readers(kernel, buffer, "the copy")
    if not buffer.asked.keys() - SIZES <= {"stride", "strides"}:
        raise NotApplicable(f"the host relies on the layout of the copy on line {buffer.line}")
    launches = {launch.value for launch in buffer.launches}
    if not all(
        set(own.users[query]) <= launches for name in ("stride", "strides") for own, query in buffer.asked[name]
    ):
        raise NotApplicable(f"the host relies on the strides of the copy on line {buffer.line}")
    _require_original_kept(host, copy, view, buffer)
    for reader, pointer in found.items():
        for launch in (launch for launch in buffer.launches if launch.kernel is reader.node):
            _require_strided(reader, pointer, _axes(launch, reader, pointer))
    (call,) = host.places[copy]
    assert isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)
    edit.replace(call, edit.of(call.func.value))


def _require_original_kept(host: Function, copy: Value, view: Value, buffer: Buffer) -> None:
    """The kernels now read the original, so nothing may write it before they do."""
    originals = closure([view], lambda value: filter(None, [viewed(value)]))
    last = max((at.value.id for at in buffer.launches if at.host is host), default=len(host.table.values))
    for user in (user for original in originals for user in host.users[original] if copy.id < user.id <= last):
        calls = (
            host.users[user]
            if user.op == "attribute" and user.data.endswith("_")
            else [user] * (user.op in ("launch", "python"))
        )
        for call in calls:
            raise NotApplicable(f"line {host.line(call)} also gets the original of the copy, and may change it")


def _axes(launch: Launch, reader: Kernel, pointer: Value) -> dict[Value, int | None]:
    """The parameters that get one of the tensor's strides."""
    tensor = launch.given(pointer.data.name)
    given = {parameter: launch.given(name) for name, parameter in reader.parameters.items()}
    return {
        at: value.inputs[1].integer
        for at, value in given.items()
        if value and value.op == "stride" and value.inputs[0] is tensor
    }


def _require_strided(kernel: Kernel, pointer: Value, axes: dict[Value, int | None]) -> None:
    loads, name = loads_through(kernel, pointer), pointer.data.name
    terms = [product for load in loads for product in _terms(kernel, load["pointer"], pointer)]
    used = {axes[atom] for product in terms for atom in product if atom in axes}
    if used != set(range(max(len(used), 2))) or any(sum(atom in axes for atom in product) != 1 for product in terms):
        raise NotApplicable(f"{kernel.name} does not address {name} by its strides alone")
    addresses = kernel.function.upstream(load["pointer"] for load in loads)
    others = closure(
        kernel.function.roots, lambda value: value.inputs[value in loads :] if value.data != "dtype" else ()
    )
    if any(stride in others for stride in axes) or any(
        at.op in ("floordiv", "mod") and not axes.keys().isdisjoint(at.inputs) for at in addresses
    ):
        raise NotApplicable(f"{kernel.name} uses the strides of {name} for more than its addresses")


def _terms(kernel: Kernel, address: Value, pointer: Value) -> list[tuple[Value, ...]]:
    """Of every offset that is added on the way, also where a branch or a loop makes the sum no polynomial."""
    pointers = closure([address], lambda value: (at for at in value.inputs if pointer in at.bases))
    steps = (at for value in pointers if value.op in ("add", "sub") for at in value.inputs if at not in pointers)
    return [product for step in steps for product in kernel.index.of(step).terms]
