"""Add a torch convolution's bias inside the kernels that read its output.

    y = self.conv(x)              y, conv_bias = without_bias(self.conv, x)
    kernel[grid](y, ...)     ->   kernel[grid](y, ..., bias_ptr=..., CHANNELS=..., PLANE=...)
    tl.load(y_ptr + at)           tl.load(y_ptr + at) + tl.load(bias_ptr + at // PLANE % CHANNELS)

After cuDNN, torch adds the bias in a pass of its own over the whole output, which can cost as much as the convolution.
Valid where only kernels read the output, and none writes it. `without_bias` is the guard: in any case that it does not
cover, torch adds the bias and the kernels add zero.
"""

import ast
import re
from collections.abc import Iterator
from functools import partial

from search.analysis.editor import ATOM, PRODUCT, SUM, bracket
from search.analysis.errors import NotApplicable
from search.analysis.kernel import Kernel
from search.analysis.pointers import Pointers, pointers_from
from search.analysis.rewrite import Rewrite
from search.analysis.route import Route
from search.moves.structural import any_of, structural
from search.source.program import Program

_CONVOLUTION = re.compile(r"torch\.nn\.Conv(Transpose)?[123]d")
_WITHOUT_BIAS = '''\
def {name}(conv, x):
    """A convolution's output, and the bias that is yet to be added to it, with the elements in a channel."""
    is_plain = conv.padding_mode == "zeros" and not isinstance(conv.padding, str) and x.dim() == conv.weight.dim()
    if conv.bias is None or not is_plain or conv._forward_hooks or conv._forward_pre_hooks:
        return conv(x), None
    geometry = conv.stride, conv.padding, conv.dilation, conv.transposed, conv.output_padding, conv.groups
    y, bias = {torch}.convolution(x, conv.weight, None, *geometry), conv.bias
    if y.is_contiguous() and y.numel() < 2**31 and bias.is_contiguous() and bias.dtype == y.dtype:
        return y, (bias, y.shape[2:].numel())
    return y.add_(bias.view(-1, *[1] * (y.dim() - 2))), None'''


@structural("fuse_bias", "add a torch convolution's bias where a kernel loads its output", weight=8)
def FUSE_BIAS(kernel: Kernel) -> Iterator[str]:
    calls = [call for call in kernel.program.calls if _is_convolution(kernel.program, call)]
    return any_of([partial(_fused, kernel, call) for call in calls], "the host calls no convolution layer of torch")


def _is_convolution(program: Program, call: ast.Call) -> bool:
    """`self.layer(x)`, where the class only ever makes that a convolution."""
    owner = next((at for at in program.ancestors(call) if isinstance(at, ast.ClassDef)), None)
    match call:
        case ast.Call(ast.Attribute(ast.Name("self"), layer), [_], []) if owner:
            named = [at for at in program.under(owner) if isinstance(at, ast.Attribute) and at.attr == layer]
            made = [program.assigned(at) for at in named if isinstance(at.ctx, ast.Store)]
            return bool(made) and all(at and _CONVOLUTION.fullmatch(program.called(at)) for at in made)
    return False


def _fused(kernel: Kernel, convolution: ast.Call) -> Iterator[str]:
    route, edit = Route(kernel, convolution), Rewrite(kernel)
    if not (readers := route.kernels()):
        raise NotApplicable(f"no kernel gets the output of the convolution on line {convolution.lineno}")
    if kernel is not next(iter(readers)):
        return
    pending, bias, plane = map(edit.fresh, ("conv_bias", "channel_bias", "plane"))
    bias_ptr, channels, size = map(edit.fresh, ("conv_bias_ptr", "CHANNELS", "PLANE"))
    _split(edit, convolution, pending)
    for function in (function for function in route.functions if not kernel.program.is_kernel(function)):
        edit.append_parameter(function, f"{pending}=None")
    for call in route.calls:
        edit.set_keyword(call, pending, pending)
    for launch, tensor in route.launches.items():
        nothing = f"({edit.of(tensor, ATOM)}.new_zeros(1), 1)"
        edit.before(_own_statement(kernel, launch.call), f"{bias}, {plane} = {pending} or {nothing}")
        for name, value in ((bias_ptr, bias), (channels, f"{bias}.numel()"), (size, plane)):
            edit.set_keyword(launch.call, name, value)
    for reader, pointer in readers.items():
        if not (reader.is_only_launched() and route.launches.keys() >= set(reader.launches)):
            raise NotApplicable(f"{reader.name} is also launched on other tensors")
        for name in (bias_ptr, channels, size):
            edit.add_parameter(name, constexpr=name != bias_ptr, function=reader.function)
        pointers = pointers_from(reader, pointer)
        offset_of = _Offsets(edit, reader, pointers)
        for load in pointers.loads:
            address = f"{bias_ptr} + {bracket(offset_of(load.pointer), PRODUCT)} // {size} % {channels}"
            masked = f", mask={edit.of(load.mask)}, other=0.0" if load.mask else ""
            edit.replace(load.call, f"{edit.of(load.call)} + {edit.tl}.load({address}{masked})")
    yield edit.result()


def _split(edit: Rewrite, convolution: ast.Call, pending: str) -> None:
    name, statement = edit.fresh("without_bias"), _own_statement(edit.kernel, convolution)
    edit.define(_WITHOUT_BIAS.format(name=name, torch=edit.module("torch")).replace("    ", edit.unit))
    call = f"{name}({edit.of(convolution.func)}, {edit.of(convolution.args[0])})"
    match statement:
        case ast.Assign([target], value) if value is convolution:
            edit.replace(target, f"{edit.of(target)}, {pending}")
            edit.replace(convolution, call)
        case _:
            edit.before(statement, f"{(output := edit.fresh('convolved'))}, {pending} = {call}")
            edit.replace(convolution, output)


def _own_statement(kernel: Kernel, call: ast.Call) -> ast.stmt:
    """The statement that a call is in, provided that the call is made once whenever that runs."""
    program, statement = kernel.program, kernel.flow.statement(call)
    around = [at for at in program.ancestors(call) if program.holds(statement, at)]
    if not all(
        isinstance(at, ast.Assign | ast.Return | ast.Expr | ast.Call | ast.keyword | ast.Attribute) for at in around
    ):
        raise NotApplicable(f"the call on line {call.lineno} is part of a larger statement")
    return statement


class _Offsets:
    """Spells how far into the tensor a pointer is. Each variable that holds one gets a twin for that distance."""

    def __init__(self, edit: Rewrite, kernel: Kernel, pointers: Pointers) -> None:
        self._edit, self._pointers = edit, pointers
        parameter, *variables = pointers.writes
        for repeated in pointers.offsets + [load.mask for load in pointers.loads if load.mask]:
            if kernel.has_effect(repeated) or not pointers.nodes.isdisjoint(ast.walk(repeated)):
                raise NotApplicable(f"the address or mask on line {repeated.lineno} cannot be computed twice")
        names = dict.fromkeys(write.id for write in variables if isinstance(write, ast.Name))
        self._twins = {name: edit.fresh(f"{name}_offset") for name in names}
        if twin := self._twins.get(getattr(parameter, "arg", "")):
            edit.before(kernel.body[0], f"{twin} = 0")
        for write in variables:
            match statement := kernel.flow.statement(write):
                case ast.Assign([ast.Name(name)], value):
                    edit.before(statement, f"{self._twins[name]} = {self(value)}")
                case ast.AugAssign(ast.Name(name), operator, step):
                    edit.before(statement, f"{self._twins[name]} {_sign(operator)}= {edit.of(step)}")

    def __call__(self, pointer: ast.expr) -> str:
        match pointer:
            case ast.BinOp(left, operator, right):
                base, step = (left, right) if left in self._pointers.nodes else (right, left)
                if self(base) == "0" and isinstance(operator, ast.Add):
                    return self._edit.of(step)
                return f"{bracket(self(base), SUM)} {_sign(operator)} {self._edit.of(step, PRODUCT)}"
            case ast.Subscript(value):
                return bracket(self(value)) + ast.unparse(ast.Subscript(ast.Name(""), pointer.slice))
        return self._twins.get(ast.unparse(pointer), "0")


def _sign(operator: ast.operator) -> str:
    return "+" if isinstance(operator, ast.Add) else "-"
