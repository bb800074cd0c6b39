"""What a captured kernel does with its parameters: which it reads and writes, and which tiles are its own to choose."""

from collections.abc import Collection
from dataclasses import dataclass

from search.ir.kernel import Kernel
from search.ir.operations import ATOMICS, LOADS, LOCKS, WRITES
from search.ir.tiles import tiles
from search.ir.value import Value, closure
from search.source.edits import Text
from search.source.program import program_of

_OPAQUE = ("helper", "inline_asm_elementwise")
_PASSING = ("cast", "choice", "add", "sub")


@dataclass(frozen=True)
class Uses:
    read: frozenset[str]
    """The tensors that it may read."""
    written: frozenset[str]
    """Those that it can be seen to store to."""
    is_clear: bool
    """Whether it can write to no others."""
    has_addresses: bool
    """Whether it makes pointers of integers."""
    tiles: frozenset[str]
    tied: frozenset[str]
    """Those that the host or another kernel depends on."""
    by_program: frozenset[str]
    """Those that only the program id steps by, so that the grid must follow them."""


def uses_of(text: str, name: str, tensors: Collection[str]) -> Uses:
    program = program_of(text)
    kernel = Kernel(program, Text(text), next(node for node in program.kernels if node.name == name))

    def targets(*ops: str) -> list[set[str]]:
        found = ({base.data.name for base in at.inputs[0].bases} for at in kernel.values(*ops))
        return [names & set(tensors) for names in found]

    loads, stores = targets(*LOADS, *ATOMICS, *LOCKS), targets(*WRITES)
    handed = {base.data.name for call in kernel.values(*_OPAQUE) for at in call.inputs for base in at.bases}
    is_opaque = not handed.isdisjoint(tensors) or program.is_gluon(kernel.node)
    own = [tile for tile in tiles(kernel) if tile.name in kernel.parameters]
    return Uses(
        read=frozenset(tensors if is_opaque or not all(loads) else set().union(*loads)),
        written=frozenset(set().union(*stores)),
        is_clear=all(stores) and not is_opaque,
        has_addresses="pointer_type" in text and not all([*loads, *stores]),
        tiles=frozenset(at.name for at in own),
        tied=frozenset(at.name for at in own if at.covers or _is_layout(kernel, kernel.parameters[at.name])),
        by_program=frozenset(at.name for at in own if at.needs_grid),
    )


def _is_layout(kernel: Kernel, tile: Value) -> bool:
    """Whether memory is laid out by this tile: a tile's number is read from a table, or is itself an index.

    So it is with an expert for each block of rows, and with a partial sum for each program.
    """
    sized = {at for at in kernel.function.downstream([tile]) if kernel.is_fixed(at) and at.shape == ()} | {tile}
    steps = [at for at in kernel.values("mul") if not sized.isdisjoint(at.inputs)]
    numbers = [
        number for at in steps if (number := at.beside(tile)) and number.shape == () and not kernel.is_fixed(number)
    ]
    sources = closure(numbers, lambda at: at.inputs[at.op == "choice" :] if at.op in _PASSING else ())
    pointers = [at.inputs[0] for at in kernel.values(*LOADS, *WRITES)]
    unscaled = closure(pointers, lambda at: () if at in steps else at.inputs)
    bare = closure(numbers, lambda at: at.inputs[:1] if at.op == "cast" else ())
    return any(at.op in LOADS for at in sources) or any(at in unscaled for at in bare)
