"""Convert a product's operand once, on the host, and not each time that a tile of it is loaded.

    a = tl.load(a_ptr + at).to(tl.float16)   ->   kernel[grid](converted(a, torch.float16), ...)

Every program loads half the bytes, and the tensor cores read them straight from shared memory. Valid where the kernel
does nothing else with the tensor. It is converted in every call, since nothing would show that a weight has changed.
"""

import ast

from search.ir.dtypes import DType
from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel
from search.ir.legality import disturber
from search.ir.readers import loads_through, stride_axes
from search.ir.value import Value, closure
from search.moves.move import Promise
from search.moves.structural import structural
from search.rewrite.rewrite import Rewrite

_NARROW = ("float16", "bfloat16")
_CONVERTED = '''\
def {name}(tensor, dtype):
    """With the same strides, whatever they are."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride())) if tensor.numel() else 0
    return tensor.as_strided((span,), (1,)).to(dtype).as_strided(tensor.shape, tensor.stride())'''
Casts = dict[Value, list[Value]]


def _operands(kernel: Kernel) -> dict[str, Casts]:
    """Each by itself, and all together."""
    found = {
        at: casts for at in kernel.parameters.values() if at not in kernel.numbers and (casts := _casts(kernel, at))
    }
    every = {"all": found} if len(found) > 1 else {}
    return every | {parameter.data.name: {parameter: casts} for parameter, casts in found.items()}


def _casts(kernel: Kernel, parameter: Value) -> list[Value]:
    try:
        loads = loads_through(kernel, parameter)
    except NotApplicable:
        return []
    tiles = closure(loads, lambda at: (user for user in kernel.users(at) if user.op == "trans"))
    casts = [user for tile in tiles for user in kernel.users(tile) if user not in tiles]
    kinds = {at.dtype if at.op == "cast" and len(at.inputs) == 2 else None for at in casts}
    is_typed = any(parameter in at.inputs[0].bases for at in kernel.values("attribute"))
    is_read_only = not any(disturber(kernel, load, (0, len(kernel.function.trace))) for load in loads)
    is_multiplied = any(at.op == "dot" for at in kernel.function.downstream(casts))
    is_narrowed = len(kinds) == 1 and any(kind == DType.of(name) for kind in kinds for name in _NARROW)
    return casts if is_narrowed and is_multiplied and is_read_only and not is_typed else []


@structural(
    "hoist_cast",
    "convert a product's operand once, on the host",
    targets=_operands,
    otherwise="no tensor is only loaded and cast to 16 bits for a tl.dot",
    weight=8,
    retune=True,
    promise=Promise(),
)
def HOIST_CAST(edit: Rewrite, operands: Casts) -> None:
    helper, torch = edit.definition("converted", _CONVERTED), edit.module("torch")
    for parameter, casts in operands.items():
        for launch in edit.launches():
            name = parameter.data.name
            narrow = edit.fresh(f"{name.removesuffix('_ptr')}_narrow")
            launch.before(f"{narrow} = {helper}({launch.argument(name)}, {torch}.{min(casts[0].dtype)})")
            launch.pass_value(name, narrow)
            for stride, axis in stride_axes(launch.launch, edit.kernel, parameter).items():
                if axis is not None:
                    launch.pass_value(stride.data.name, f"{narrow}.stride({axis})")
        for call in (node for cast in casts for node in edit.nodes(cast)):
            assert isinstance(call, ast.Call)
            edit.replace(call, edit.of(edit.kernel.function.operands[call]["input"]))
