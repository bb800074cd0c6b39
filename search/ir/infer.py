"""What follows for a value from its operands: its tile's shape, its type, and what it can change with."""

from collections.abc import Iterable
from itertools import zip_longest

from search.ir.dtypes import ARGUMENT, FRACTION, GIVEN, PRODUCT, UNKNOWN, WHOLE, DType, literal_type
from search.ir.operations import (
    ATOMICS,
    COMPARISONS,
    ELEMENTWISE,
    HINTS,
    JOINS,
    LOADS,
    REDUCTIONS,
    SCANS,
    SIZE_ARITHMETIC,
    SYMBOLS,
)
from search.ir.value import TileShape, Value

_COUNTS = {"program_id", "num_programs", "swizzle2d", "iteration"}
_SCALARS = {*_COUNTS, "constant", "parameter", "import", "outer", "counter", "tuple", "make_tensor_descriptor"}
_SCALARS |= {"next_power_of_2", "int", "len", "argument", "call"}
_FOLDED = {*SYMBOLS, "tuple", "item", "attribute", "float", "int", "len", "minimum", "maximum", "next_power_of_2"}
_BROADCAST = {*ELEMENTWISE, *ATOMICS, "atomic_cas", "load", "store"}
_SAME_SHAPE = {*SCANS, *HINTS, "convert_layout", "advance", "sort", "flip", "softmax", "result"}
_SAME_TYPE = {*HINTS, "expand", "trans", "reshape", "broadcast_to", "zeros_like", "gather", "sort", "flip", "result"}
_OFFSETS = {*HINTS, "sub", "expand", "trans", "reshape", "broadcast_to", "cast", "result"}
_OFFSETS |= {"advance", "make_block_ptr", "make_tensor_descriptor"}
_FRACTIONAL = ELEMENTWISE - SIZE_ARITHMETIC - {"and", "or", "xor", "neg", "pos", "invert", "abs", "where", "umulhi"}
_NO_TYPE, _INT1, _INT32, _UNKNOWN = DType(), DType.of("int1"), DType.of("int32"), DType.of(UNKNOWN)


def infer(value: Value) -> None:
    """Asked again for a loop's values if what it carries turns out to change in shape, type or tensor."""
    op, inputs = value.op, value.inputs
    value.shape, value.dtype = _shape(value), _dtype(value)
    if op in ("carried", "result", "counter", "iteration"):
        value.loops = value.data.around if op == "result" else value.data.around | {value.data}
        value.is_static = op == "counter" and value.data.kind == "static_range"
    else:
        for operand in inputs:
            if not operand.loops <= value.loops:
                value.loops = value.loops | operand.loops if value.loops else operand.loops
        value.is_static = _is_static(value)
    if op == "parameter":
        value.bases = frozenset(() if value.is_static else (value,))
    elif op in _OFFSETS:
        value.bases = inputs[0].bases
    elif op in ("add", "where", *JOINS):
        value.bases = frozenset[Value]().union(*(at.bases for at in inputs[op in ("where", "choice") :]))


def _is_static(value: Value) -> bool:
    if value.op in ("parameter", "named"):
        return bool(value.data.is_static)
    if value.op == "attribute" and value.data in ("dtype", "type", "shape"):
        return True
    is_folded = value.op in _FOLDED or value.op in ("choice", "cdiv", "call")
    return value.op in ("constant", "import", "outer") or (is_folded and all(at.is_static for at in value.inputs))


def broadcast(values: Iterable[Value]) -> TileShape | None:
    whole: TileShape = ()
    for value in values:
        if value.shape is None:
            return None
        if not whole or whole == value.shape:
            whole = value.shape
        elif value.shape:
            axes = zip_longest(reversed(whole), reversed(value.shape))
            whole = tuple(a if b is None or (a is not None and a.literal != 1) else b for a, b in axes)[::-1]
    return whole


def _shape(value: Value) -> TileShape | None:
    op, inputs = value.op, value.inputs
    if op in _SCALARS:
        return ()
    if op in _BROADCAST:
        return broadcast(inputs)
    match op:
        case "carried":
            # Only an unrolled loop may change a variable's shape.
            return broadcast(inputs) if value.data.kind == "static_range" else inputs[0].shape
        case "choice":
            # Only a constant test may pick between shapes, and seldom does.
            known = [arm for arm in inputs[1:] if arm.shape is not None]
            return broadcast(known) if known else None
        case "arange":
            return (value["end"] if value["start"].literal == 0 else value["end"] - value["start"],)
        case "full" | "reshape" | "broadcast_to":
            return _listed(value["shape"])
        case "make_block_ptr":
            return _listed(value["block_shape"])
        case "descriptor_load":
            return _listed(inputs[0]["block_shape"]) if inputs[0].op == "make_tensor_descriptor" else None
        case "gather":
            return value["index"].shape
        case "attribute":
            return () if inputs[0].shape == () or value.data in ("dtype", "type", "shape") else None
        case "item":
            return inputs[0].shape if inputs[0].shape == () or inputs[0].op in ("max", "min") else None
    if not inputs or (first := inputs[0].shape) is None:
        return None
    if op in _SAME_SHAPE:
        return first
    if op == "expand" and max(value.data) < len(first) + len(value.data):
        sizes, one = iter(first), value.table.constant(1)
        return tuple(one if at in value.data else next(sizes) for at in range(len(first) + len(value.data)))
    if op == "trans" and len(first) == 2 and len(inputs) == 1:
        return first[::-1]
    if op == "dot" and (second := inputs[1].shape):
        return first[:-1] + second[-1:]
    if op in REDUCTIONS and first:
        axis, keeps = value.get("axis"), value.get("keep_dims")
        if (axis and axis.integer is None) or (keeps and not keeps.literal):
            return None
        gone = range(len(first)) if axis is None else [axis.literal]
        one = value.table.constant(1)
        return tuple(one if at in gone else size for at, size in enumerate(first) if keeps or at not in gone)
    return None


def _listed(value: Value) -> TileShape | None:
    sizes = value.plain
    if sizes.op == "attribute" and sizes.data == "shape":
        return sizes.inputs[0].shape
    return sizes.inputs if sizes.op == "tuple" else None


def _dtype(value: Value) -> DType:
    op, inputs = value.op, value.inputs
    if op in ("constant", "import", "outer", "tuple", "attribute"):
        return _NO_TYPE
    if op in _COUNTS or op in ("arange", "argmax", "argmin"):
        return _INT32
    if op in COMPARISONS or op in ("not", "both", "either", "isnan", "isinf"):
        return _INT1
    if op == "parameter":
        return _NO_TYPE if value.data.is_static else DType.of(ARGUMENT)
    if op == "named":
        return (
            inputs[0].dtype
            if value.data.is_static
            else DType.of(ARGUMENT, *[FRACTION] * (type(inputs[0].literal) is float))
        )
    if stated := value.get("dtype") or value.get("out_dtype"):
        return _named_by(stated.plain)
    if op in LOADS or op in ATOMICS:
        return _element_of(inputs[0])
    if op == "dot":
        return value["acc"].dtype if "acc" in value.names else DType.of(PRODUCT, *{"float64"} & inputs[0].dtype)
    if op == "carried" and value.data.kind != "static_range":
        # Triton holds a variable to the type that it had before the loop.
        first = literal_type(inputs[0].literal)
        return DType.of(first) if first else inputs[0].dtype
    if op == "item":
        is_place = inputs[0].op in ("max", "min") and inputs[1].literal == 1
        return _INT32 if is_place else inputs[0].dtype
    if op in _SAME_TYPE or op in REDUCTIONS or op in SCANS:
        return inputs[0].dtype
    if op in ELEMENTWISE or op in ("choice", "carried", "counter", "next_power_of_2"):
        joined = _NO_TYPE
        for operand in inputs[op in ("where", "choice") :]:
            if not operand.dtype <= joined:
                joined = DType(joined | operand.dtype) if joined else operand.dtype
        is_fraction = op in _FRACTIONAL or any(type(at.literal) is float for at in inputs)
        return DType(joined | {FRACTION}) if is_fraction and joined and joined <= WHOLE else joined
    return _UNKNOWN


def _named_by(dtype: Value) -> DType:
    match dtype:
        case Value("import") if dtype.data.startswith("triton."):
            return DType.of(dtype.data.rpartition(".")[2])
        case Value("attribute", (Value("attribute", (pointer,)),)) if dtype.data == "element_ty":
            return _element_of(pointer)
        case Value("choice", (_, first, second)):
            return DType(_named_by(first.plain) | _named_by(second.plain))
        case Value("attribute", (tile,)) if dtype.data == "dtype":
            return tile.dtype
    return DType.of(f"{GIVEN} {dtype.data.name}" if dtype.op == "parameter" else f"{UNKNOWN} {dtype.id}")


def _element_of(pointer: Value) -> DType:
    names = sorted(base.data.name for base in pointer.bases)
    return DType.of(f"element of {' or '.join(names) or pointer.id}")
