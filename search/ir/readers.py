"""The kernels that get a host tensor, and what each does with its pointer."""

from collections.abc import Collection

from search.ir.buffers import SIZES, Buffer
from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel
from search.ir.launch import Launch
from search.ir.operations import HINTS, JOINS
from search.ir.value import Value, closure


def readers(kernel: Kernel, buffer: Buffer, what: str) -> dict[Kernel, Value]:
    """Each with the parameter that it gets the tensor as. `kernel` must be the first, so a move is offered once."""
    nodes = dict.fromkeys(launch.kernel for launch in buffer.launches)
    if next(iter(nodes), None) is not kernel.node:
        raise NotApplicable(f"{'another' if nodes else 'no'} kernel is the first to read {what} on line {buffer.line}")
    found = (kernel if node is kernel.node else Kernel(kernel.program, kernel.text, node) for node in nodes)
    return {reader: reader.parameters[buffer.functions[reader.node]] for reader in found}


def loads_through(kernel: Kernel, parameter: Value) -> list[Value]:
    """Provided that the kernel only offsets this pointer and loads through it."""
    pointers = closure([parameter], lambda value: (user for user in kernel.users(value) if _offsets(user, value)))
    name, loads = parameter.data.name, []
    for pointer in pointers:
        if pointer.op in ("choice", "carried") and not pointers.keys() >= set(pointer.inputs[pointer.op == "choice" :]):
            raise NotApplicable(f"a pointer of {kernel.name} does not always point into {name}")
        for user in (at for at in kernel.users(pointer) if at not in pointers and at.data not in ("dtype", "type")):
            if user.op != "load" or pointer in user.inputs[1:]:
                raise NotApplicable(f"line {kernel.function.line(user)} does more with {name} than load from it")
            loads.append(user)
    return sorted(loads, key=lambda load: load.id)


def _offsets(user: Value, pointer: Value) -> bool:
    return user.op in ("add", *JOINS) or (user.op in ("sub", "expand", *HINTS) and user.inputs[0] is pointer)


def require_any_strides(kernel: Kernel, buffer: Buffer, what: str, allowed: Collection[str] = ()) -> None:
    """That the tensor could be laid out in any way. The host may call the `allowed` operators on it."""
    found, launches = readers(kernel, buffer, what), {launch.value for launch in buffer.launches}
    if not buffer.asked.keys() - SIZES <= {"stride", "strides", "new_empty", "new_zeros", "new_full", *allowed}:
        raise NotApplicable(f"the host relies on the layout of {what} on line {buffer.line}")
    queries = (pair for name in ("stride", "strides") for pair in buffer.asked[name])
    if not all(set(own.users[query]) <= launches for own, query in queries):
        raise NotApplicable(f"the host relies on the strides of {what} on line {buffer.line}")
    for reader, pointer in found.items():
        for launch in (launch for launch in buffer.launches if launch.kernel is reader.node):
            require_strided(reader, pointer, stride_axes(launch, reader, pointer))


def stride_axes(launch: Launch, reader: Kernel, pointer: Value) -> dict[Value, int | None]:
    """The parameters that get one of the tensor's strides."""
    tensor = launch.given(pointer.data.name)
    given = {parameter: launch.given(name) for name, parameter in reader.parameters.items()}
    return {
        at: value.inputs[1].integer
        for at, value in given.items()
        if value and value.op == "stride" and value.inputs[0] is tensor
    }


def require_strided(kernel: Kernel, pointer: Value, axes: dict[Value, int | None]) -> None:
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
