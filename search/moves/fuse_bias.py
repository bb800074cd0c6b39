"""Add a torch convolution's bias inside the kernels that read its output.

    y = self.conv(x)              y, conv_bias = without_bias(self.conv, x)
    kernel[grid](y, ...)     ->   kernel[grid](y, ..., bias_ptr=..., CHANNELS=..., PLANE=...)
    tl.load(y_ptr + at)           tl.load(y_ptr + at) + tl.load(bias_ptr + at // PLANE % CHANNELS)

After cuDNN, torch adds the bias in a pass of its own over the whole output, which can cost as much as the convolution.
Valid for a layer or `F.conv2d` and its kin, where only kernels read the output and none writes it. The helper is the
guard: in any case that it does not cover, torch adds the bias and the kernels add zero.
"""

import ast

from search.ir.buffers import Buffer, convolutions, is_convolution, layer_of, operator_of
from search.ir.errors import NotApplicable
from search.ir.function import Function
from search.ir.kernel import Kernel
from search.ir.readers import loads_through, readers, require_any_strides
from search.ir.value import Value
from search.moves.move import CONVOLUTION, ON_CONVOLUTIONS
from search.moves.structural import numbered, structural
from search.rewrite.launches import LaunchEdit
from search.rewrite.offsets import Offsets
from search.rewrite.rewrite import Rewrite
from search.source.program import argument

Convolution = tuple[Function, Value]

_WITHOUT_BIAS = '''\
def {name}(conv, x):
    """A convolution's output, and the bias that is yet to be added to it, with the stride of its channels."""
    is_plain = conv.padding_mode == "zeros" and not isinstance(conv.padding, str) and x.dim() == conv.weight.dim()
    if conv.bias is None or not is_plain or conv._forward_hooks or conv._forward_pre_hooks:
        return conv(x), None
    geometry = conv.stride, conv.padding, conv.dilation, conv.transposed, conv.output_padding, conv.groups
    y, bias = {torch}.convolution(x, conv.weight, None, *geometry), conv.bias
    is_dense = {is_dense}
    if is_dense and y.numel() < 2**31 and bias.is_contiguous() and bias.dtype == y.dtype:
        return y, (bias, y.stride(1))
    return y.add_(bias.view(-1, *[1] * (y.dim() - 2))), None'''
_BIAS_APART = '''\
def {name}(y, bias, sides):
    """A convolution's output, and the bias that is yet to be added to it, with the stride of its channels."""
    if bias is None:
        return y, None
    is_dense = {is_dense}
    if is_dense and y.dim() == 2 + sides and y.numel() < 2**31 and bias.is_contiguous() and bias.dtype == y.dtype:
        return y, (bias, y.stride(1))
    return y.add_(bias.view(-1, *[1] * sides)), None'''


def _convolutions(kernel: Kernel) -> dict[str, Convolution]:
    found = numbered(CONVOLUTION, convolutions(kernel.graph))
    return {label: at for label, at in found.items() if layer_of(*at) or _bias_of(*at)}


def _bias_of(host: Function, call: Value) -> ast.expr | None:
    """For `F.conv2d(x, weight, bias)` and its kin."""
    operator, (node,) = operator_of(call), host.places[call]
    is_function = operator and call.inputs[0].op == "import" and is_convolution(operator.name)
    bias = argument(node, "bias", 2) if is_function and isinstance(node, ast.Call) else None
    return bias if bias and host.value[bias].op != "constant" else None


@structural(
    "fuse_bias",
    "add a torch convolution's bias where a kernel loads its output",
    targets=_convolutions,
    otherwise="the host calls no convolution of torch's that has a bias",
    weight=8,
    promise=ON_CONVOLUTIONS,
)
def FUSE_BIAS(edit: Rewrite, convolution: Convolution) -> None:
    _fuse(edit, convolution)


def fuse_bias_of(label: str, edit: Rewrite) -> None:
    """As the last step of another move on that convolution."""
    if convolution := _convolutions(edit.kernel).get(label):
        _fuse(edit, convolution)


def _fuse(edit: Rewrite, convolution: Convolution) -> None:
    kernel, (host, output) = edit.kernel, convolution
    buffer = Buffer(kernel.graph, host, output)
    found = readers(kernel, buffer, "the convolution")
    pending, bias, plane = map(edit.fresh, ("conv_bias", "channel_bias", "plane"))
    names = [edit.fresh(name) for name in ("conv_bias_ptr", "CHANNELS", "PLANE")]
    _split(edit, host, output, pending, _density_test(kernel, buffer))
    for function in (function for function in buffer.functions if not kernel.program.is_kernel(function)):
        edit.append_parameter(function, f"{pending}=None")
    for call in buffer.calls:
        edit.set_keyword(call, pending, pending)
    for launch in buffer.launches:
        own, tensor = LaunchEdit(edit, edit.names, launch), buffer.functions[launch.kernel]
        _own_statement(launch.host, launch.call)
        own.before(f"{bias}, {plane} = {pending} or ({own.argument(tensor)}.new_zeros(1), 1)")
        for name, value in zip(names, (bias, f"{bias}.numel()", plane), strict=True):
            edit.set_keyword(launch.call, name, value)
    for reader, pointer in found.items():
        if not (
            reader.is_only_launched() and {at.call for at in reader.launches} <= {at.call for at in buffer.launches}
        ):
            raise NotApplicable(f"{reader.name} is also launched on other tensors")
        inner = edit.within(reader)
        for name in names:
            inner.add_parameter(name, constexpr=name != names[0])
        offsets, (biases, channels, size) = Offsets(inner, pointer), map(edit.text, names)
        changes = {}
        for load in loads_through(reader, pointer):
            masked = {"mask": load["mask"], "other": load.table.constant(0.0)} if "mask" in load.names else {}
            changes[load] = load + (biases + offsets.of(load["pointer"]) // size % channels).then("load", **masked)
        inner.substitute(changes)


def _density_test(kernel: Kernel, buffer: Buffer) -> str:
    """An offset gives the channel in channels last too, unless the host may copy the tensor to another layout."""
    try:
        require_any_strides(kernel, buffer, "the convolution")
    except NotApplicable:
        return "y.is_contiguous()"
    return "y.is_contiguous() or y.movedim(1, -1).is_contiguous()"


def _split(edit: Rewrite, host: Function, output: Value, pending: str, is_dense: str) -> None:
    (call,) = host.places[output]
    assert isinstance(call, ast.Call)
    statement, bias = _own_statement(host, call), _bias_of(host, output)
    name, template = (edit.fresh("bias_apart"), _BIAS_APART) if bias else (edit.fresh("without_bias"), _WITHOUT_BIAS)
    edit.define(template.format(name=name, torch=edit.module("torch"), is_dense=is_dense).replace("    ", edit.unit))
    if bias:
        given = edit.of(bias)
        edit.replace(bias, "None")
        split = f"{name}({edit.of(call)}, {given}, {output.inputs[0].data[-2]})"
    else:
        split = f"{name}({edit.of(call.func)}, {edit.of([*call.args, *(at.value for at in call.keywords)][0])})"
    match statement:
        case ast.Assign([target], value) if value is call:
            edit.replace(target, f"{edit.of(target)}, {pending}")
            edit.replace(call, split)
        case _:
            edit.before(statement, f"{(named := edit.fresh('convolved'))}, {pending} = {split}")
            edit.replace(call, named)


def _own_statement(host: Function, call: ast.Call) -> ast.stmt:
    """The statement that a call is in, provided that the call is made once whenever that runs."""
    program, statement = host.program, host.statement(call)
    around = [at for at in program.ancestors(call) if program.holds(statement, at)]
    if not all(
        isinstance(at, ast.Assign | ast.Return | ast.Expr | ast.Call | ast.keyword | ast.Attribute) for at in around
    ):
        raise NotApplicable(f"the call on line {call.lineno} is part of a larger statement")
    return statement
