"""What the host's own allocations and views say of a tensor's sizes and strides."""

from functools import reduce

from search.ir import calls
from search.ir.buffers import EMPTY, operator_of
from search.ir.launch import Launch
from search.ir.polynomial import ONE, Polynomial
from search.ir.value import Value

_LIKE = {"empty_like", "zeros_like", "contiguous"}
_SIZED = {"empty", "zeros", "new_empty", "new_zeros", "view", "reshape"}


def is_fresh(tensor: Value) -> bool:
    """Whether it is new memory with nothing in it, and dense."""
    operator = operator_of(tensor)
    return operator is not None and operator.name in EMPTY and not {"memory_format", "out"} & set(tensor.names)


def is_contiguous(tensor: Value) -> bool:
    if not (operator := operator_of(tensor)) or "memory_format" in tensor.names:
        return False
    if operator.name in ("empty_like", "zeros_like", "view", "reshape", "flatten"):
        return is_contiguous(operator.operands[0])
    return operator.name in _SIZED | _LIKE


def host_size(launch: Launch, size: Polynomial) -> Polynomial:
    """A size of the kernel's, in such terms that two which the host has made alike are equal."""
    return _resolved(launch, size.substituted(launch.size))


def _resolved(launch: Launch, size: Polynomial) -> Polynomial:
    def atom(value: Value) -> Polynomial:
        match value:
            case Value("item", (Value("attribute", (tensor,)) as whole, axis)) if whole.data == "shape":
                sizes = _shape(launch, tensor)
                if sizes and axis.integer is not None and -len(sizes) <= axis.integer < len(sizes):
                    return sizes[axis.integer]
                return Polynomial.of(calls.item(whole.with_inputs([_model(tensor)]), axis))
            case Value("stride", (tensor, axis)) if is_contiguous(tensor) and axis.integer is not None:
                if sizes := _shape(launch, tensor):
                    return reduce(Polynomial.__mul__, sizes[axis.integer % len(sizes) + 1 :], ONE)
            case Value("query", (tensor,)) if value.data == "numel":
                return _count(launch, tensor)
        return Polynomial.of(value)

    return size.substituted(atom)


def _model(tensor: Value) -> Value:
    """The first tensor that has this one's shape."""
    operator = operator_of(tensor)
    return _model(operator.operands[0]) if operator and operator.name in _LIKE and operator.operands else tensor


def _count(launch: Launch, tensor: Value) -> Polynomial:
    operator = operator_of(tensor := _model(tensor))
    if operator and operator.name in ("view", "reshape", "flatten"):
        return _count(launch, operator.operands[0])
    if sizes := _shape(launch, tensor):
        return reduce(Polynomial.__mul__, sizes, ONE)
    return Polynomial.of(tensor.table.make("query", tensor, data="numel"))


def _shape(launch: Launch, tensor: Value) -> list[Polynomial] | None:
    operator = operator_of(tensor := _model(tensor))
    if not (operator and operator.name in _SIZED):
        return None
    given = [at for at, name in zip(tensor.inputs[1:], tensor.names[1:], strict=True) if name in ("", "size", "*")]
    given = given[operator.name == "reshape" and tensor.inputs[0].op == "import" :]
    if len(given) == 1 and given[0].op == "attribute" and given[0].data == "shape":
        return _shape(launch, given[0].inputs[0])
    is_listed = len(given) == 1 and given[0].op == "tuple"
    # One argument that is no tuple here may yet be one when the program runs.
    if "*" in tensor.names or not (is_listed or len(given) > 1):
        return None
    sizes = [_resolved(launch, launch.size(at)) for at in (given[0].inputs if is_listed else given)]
    if (rest := Polynomial.of(-1)) in sizes:
        others = reduce(Polynomial.__mul__, (at for at in sizes if at != rest), ONE)
        if not (quotient := _count(launch, operator.operands[0]).divided(others)):
            return None
        sizes[sizes.index(rest)] = quotient
    return sizes
