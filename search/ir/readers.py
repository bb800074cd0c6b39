"""The kernels that get a host tensor, and what each does with its pointer."""

from search.ir.buffers import Buffer
from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel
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
