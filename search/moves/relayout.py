"""Give an operand the layout that its reader is fastest on, by a copy that the host makes in each call.

    kernel[grid](a, b, ..., b.stride(0), b.stride(1))   ->   b_laid = packed(b.movedim(0, -1)).movedim(-1, 0)
                                                             kernel[grid](a, b_laid, ..., b_laid.stride(0), ...)

Hopper's TF32 and fp8 products need both operands K-major, and cuDNN converts to channels-last and back around a
convolution. Valid for a tensor that kernels only load from, by its strides or as the rows of a matrix.
"""

import ast
from collections.abc import Callable
from functools import partial

from search.ir.buffers import Buffer, convolutions, operator_of
from search.ir.errors import NotApplicable
from search.ir.function import Function
from search.ir.index import is_lane
from search.ir.kernel import Kernel
from search.ir.legality import disturber
from search.ir.polynomial import Polynomial
from search.ir.readers import loads_through, require_any_strides, require_strided, stride_axes
from search.ir.value import Value
from search.moves.fuse_bias import fuse_bias_of
from search.moves.move import CONVOLUTION, Promise
from search.moves.structural import numbered, structural
from search.rewrite.editor import bracket
from search.rewrite.rewrite import Rewrite

_PACK_KERNEL = """\
@{triton}.jit
def {name}(
    x_ptr, out_ptr, rows, columns, stride_batch, stride_row, stride_column,
    ROWS: {tl}.constexpr, COLUMNS: {tl}.constexpr,
):
    tile, down, across = {tl}.program_id(0).to({tl}.int64), {tl}.cdiv(rows, ROWS), {tl}.cdiv(columns, COLUMNS)
    batch = tile // across // down
    row = tile // across % down * ROWS + {tl}.arange(0, ROWS)[:, None]
    column = tile % across * COLUMNS + {tl}.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (column < columns)
    x = {tl}.load(x_ptr + batch * stride_batch + row * stride_row + column * stride_column, mask=inside)
    {tl}.store(out_ptr + (batch * rows + row) * columns + column, x, mask=inside)"""
_PACKED = '''\
def {name}(x):
    """As `contiguous`, which is up to four times slower on a transposed tensor, since it does not go tile by tile."""
    if x.is_contiguous():
        return x
    given = x.reshape(x.shape[0] if x.dim() > 2 else 1, -1, x.shape[-1])
    batches, rows, columns = given.shape
    out, wide = x.new_empty(x.shape), min({triton}.next_power_of_2(columns), 64)
    tall = 4096 // wide
    KERNEL[(batches * {triton}.cdiv(rows, tall) * {triton}.cdiv(columns, wide),)](
        given, out, rows, columns, given.stride(0), given.stride(1), given.stride(2), ROWS=tall, COLUMNS=wide
    )
    return out'''
_CHANNELS_LAST = '''\
def {name}(x):
    """cuDNN then reads and writes this layout as it is."""
    moved = x.movedim(1, -1)
    return (moved.contiguous() if x.requires_grad else PACKED(moved)).movedim(-1, 1)'''
_TURNED = '''\
def {name}(matrix, columns):
    """Its rows of so many elements, stored column by column. Also how many rows there are."""
    rows = matrix.numel() // max(columns, 1)
    return PACKED(matrix.as_strided((columns, rows), (1, columns))), rows'''


def _targets(kernel: Kernel) -> dict[str, Callable[[Rewrite], None]]:
    found: dict[str, Callable[[Rewrite], None]] = {}
    for dot in kernel.values("dot"):
        for side in (0, 1):
            if summed := _summed_axis(dot.inputs[side], side):
                for tensor in kernel.tensors(summed[0]["pointer"]):
                    found.setdefault(tensor.data.name, partial(_operand, tensor, *summed))
    for label, (host, call) in numbered(CONVOLUTION, convolutions(kernel.graph)).items():
        found[label] = partial(_around_convolution, label, host, call)
    return found


def _summed_axis(tile: Value, axis: int) -> tuple[Value, int] | None:
    """The load behind an operand, and its axis, from the right, along which the product sums."""
    # A tile that is fetched one turn ahead is carried round the loop.
    if tile.op in ("cast", "trans", "carried") and tile.rank == 2:
        return _summed_axis(tile.inputs[0], axis ^ (tile.op == "trans"))
    return (tile, axis) if tile.op == "load" and tile.rank == 2 else None


@structural(
    "relayout",
    "copy an operand to the layout that a product or a convolution is fastest on",
    targets=_targets,
    otherwise="no tl.dot takes a loaded tile, and the host calls no convolution",
    weight=6,
    retune=True,
    promise=Promise(convolutions=True),
)
def RELAYOUT(edit: Rewrite, change: Callable[[Rewrite], None]) -> None:
    change(edit)


def _packed(edit: Rewrite) -> str:
    return edit.definition("packed", _PACKED.replace("KERNEL", edit.definition("pack_kernel", _PACK_KERNEL)))


def _packing(edit: Rewrite, name: str, template: str) -> str:
    return edit.definition(name, template.replace("PACKED", _packed(edit)))


def _operand(tensor: Value, load: Value, axis: int, edit: Rewrite) -> None:
    kernel, name = edit.kernel, tensor.data.name
    loads = loads_through(kernel, tensor)
    if any(disturber(kernel, at, (0, len(kernel.function.trace))) for at in loads):
        raise NotApplicable(f"{kernel.name} may write what it reads through {name}")
    address, _ = kernel.index.unwrapped(kernel.index.of(load["pointer"]))
    steps = [address.coefficient(at).atom for at in address.atoms if at.op == "laid" and at.data == (axis,)]
    if not any(steps) or any(
        is_lane(at) and at.data == (axis,) and not address.coefficient(at).atoms for at in address.atoms
    ):
        raise NotApplicable(f"{name} is K-major already, or has no stride along K")
    if all(stride_axes(launch, kernel, tensor).keys() & set(steps) for launch in kernel.launches):
        _by_strides(edit, tensor, list(filter(None, steps)))
    else:
        _as_matrix(edit, tensor, loads, next(filter(None, steps)))


def _by_strides(edit: Rewrite, tensor: Value, steps: list[Value]) -> None:
    kernel, name = edit.kernel, tensor.data.name
    for launch in edit.launches():
        axes, given = stride_axes(launch.launch, kernel, tensor), launch.launch.given(name)
        require_strided(kernel, tensor, axes)
        # Of several axes that a convolution sums over, the channels come first.
        inner, origin = min(axes[at] or 0 for at in steps if at in axes), given and operator_of(given)
        is_last = inner == max(at or 0 for at in axes.values()) and not (
            origin and origin.name in ("t", "T", "transpose", "permute")
        )
        if is_last or (origin and origin.name == "movedim"):
            raise NotApplicable(f"{name} is K-major already")
        laid = edit.fresh(f"{name.removesuffix('_ptr')}_laid")
        moved = f"{bracket(launch.argument(name))}.movedim({inner}, -1)"
        launch.before(f"{laid} = {_packed(edit)}({moved}).movedim(-1, {inner})")
        launch.pass_value(name, laid)
        for parameter, axis in axes.items():
            launch.pass_value(parameter.data.name, f"{laid}.stride({axis})")


def _as_matrix(edit: Rewrite, tensor: Value, loads: list[Value], pitch: Value) -> None:
    kernel, index, name, rows = edit.kernel, edit.kernel.index, tensor.data.name, edit.fresh("rows")
    for load in loads:
        offset = index.of(load["pointer"]) - Polynomial.of(tensor)
        row = offset.coefficient(pitch)
        column = offset - row * Polynomial.of(pitch)
        conditions = (index.conditions(load["mask"]) if "mask" in load.names else []) or []
        beyond, (opened, wrapped) = column - Polynomial.of(pitch), index.unwrapped(column)
        if pitch.op != "parameter" or not (beyond in conditions or wrapped == [opened - Polynomial.of(pitch)]):
            raise NotApplicable(f"line {kernel.function.line(load)} does not keep within the rows of {name}")
        edit.set_operand(load, "pointer", tensor + index.value(column) * edit.text(rows) + index.value(row))
    edit.add_parameter(rows)
    edit.leaves_dead_code()
    for launch in edit.launches():
        laid, helper = edit.fresh(f"{name.removesuffix('_ptr')}_laid"), _packing(edit, "by_columns", _TURNED)
        launch.before(f"{laid}, {rows} = {helper}({launch.argument(name)}, {launch.argument(pitch.data.name)})")
        launch.pass_value(name, laid)
        launch.pass_value(rows, rows)


def _around_convolution(label: str, host: Function, output: Value, edit: Rewrite) -> None:
    (call,), given = host.places[output], output.inputs[1]
    assert isinstance(call, ast.Call)
    buffer = Buffer(edit.kernel.graph, host, output)
    if (
        given.op == "call"
        and given.inputs[0].op == "function"
        and given.inputs[0].data.name.startswith("channels_last")
    ):
        raise NotApplicable(f"the convolution on line {call.lineno} gets channels last already")
    require_any_strides(edit.kernel, buffer, "the convolution", allowed={"contiguous"})
    first = [*call.args, *(at.value for at in call.keywords)][0]
    edit.replace(first, f"{_packing(edit, 'channels_last', _CHANNELS_LAST)}({edit.of(first)})")
    for function, copy in buffer.asked.get("contiguous", ()):
        for node in function.places[copy]:
            assert isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
            edit.replace(node, edit.of(node.func.value))
    # Once the bias is fused, the convolution is out of this move's sight, so the two go in this order.
    edit.then(partial(fuse_bias_of, label))
