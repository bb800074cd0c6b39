"""Read a transposed or sliced tensor where it lies, instead of copying it in every call.

    w_t = w.t().contiguous()   ->   w_t = w.t()

This saves a pass over the tensor, and TF32 products get the operand layout that the tensor cores need. Valid where the
copy is only loaded from, by kernels that take each of its strides and use them for nothing else.
"""

import ast

from search.ir.buffers import Buffer, operator_of, viewed
from search.ir.errors import NotApplicable
from search.ir.function import Function
from search.ir.kernel import Kernel
from search.ir.readers import require_any_strides
from search.ir.value import Value, closure
from search.moves.move import Promise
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
    promise=Promise(torch_ops="clone|copy"),
)
def DROP_COPY(edit: Rewrite, target: Copy) -> None:
    kernel, (host, copy) = edit.kernel, target
    buffer, view = Buffer(kernel.graph, host, copy, alone=False), _view_in(copy)
    assert view
    require_any_strides(kernel, buffer, "the copy")
    _require_original_kept(host, copy, view, buffer)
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
