"""A tensor that one launch writes and the next one reads."""

from dataclasses import dataclass
from itertools import pairwise

from search.ir.buffers import Buffer, memory_of
from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel
from search.ir.launch import Launch
from search.ir.layouts import is_contiguous, is_fresh
from search.ir.operations import ATOMICS, LOCKS
from search.ir.value import Value


@dataclass(frozen=True)
class Side:
    kernel: Kernel
    launch: Launch
    memory: Value

    @property
    def parameters(self) -> list[Value]:
        """Those that get the tensor."""
        return [at for name, at in self.kernel.parameters.items() if self._memory(name) is self.memory]

    def accesses(self, *ops: str) -> list[Value]:
        """Those of the tensor."""
        own = set(self.parameters)
        return [at for at in self.kernel.values(*ops) if own & self.kernel.tensors(at["pointer"])]

    def tensor(self, access: Value) -> Value:
        (only, *others) = self.kernel.tensors(access["pointer"]) or (None,)
        if only is None or others:
            raise NotApplicable(f"cannot tell which tensor line {self.kernel.function.line(access)} is about")
        return only

    def others(self, *ops: str) -> set[Value | None]:
        """The memory, other than the tensor's, that these accesses touch."""
        return {self._memory(self.tensor(at).data.name) for at in self.kernel.values(*ops)} - {self.memory}

    def _memory(self, name: str) -> Value | None:
        return memory_of(given) if (given := self.launch.given(name)) else None


@dataclass(frozen=True)
class Handover:
    writer: Side
    reader: Side

    @property
    def is_private(self) -> bool:
        """Whether nothing else sees what is in the tensor."""
        first = self.writer.launch
        try:
            launches = Buffer(first.graph, first.host, self.writer.memory).launches
        except NotApplicable:
            return False
        return {at.call for at in launches} == {first.call, self.reader.launch.call}

    def require_independent(self) -> None:
        """As one kernel, a program's second half may run before another's first."""
        writer, reader, writes = self.writer, self.reader, ("store", *ATOMICS, *LOCKS)
        for side in (writer, reader):
            if side.kernel.values("helper", "make_block_ptr", "make_tensor_descriptor", "descriptor_load", *LOCKS):
                raise NotApplicable(f"{side.kernel.name} reaches memory in a way that cannot be followed")
        if writer.accesses("load", *ATOMICS) or reader.accesses(*ATOMICS):
            raise NotApplicable(f"{writer.kernel.name} does more than store to the tensor")
        shared = writer.others(*writes) & reader.others("load", *writes) | writer.others("load") & reader.others(
            *writes
        )
        if shared or None in writer.others(*writes) | reader.others(*writes):
            raise NotApplicable("the two kernels share another tensor that one of them writes")


def handovers(kernel: Kernel) -> dict[str, Handover]:
    """Those in which this kernel writes, by the number of its launch among all the file's."""
    program, found = kernel.program, dict[str, Handover]()
    for number, (first, second) in enumerate(pairwise(program.launches), 1):
        if first.kernel is not kernel.node or second.kernel not in program.tuned_kernels:
            continue
        launch, later = Launch(kernel.graph, first), Launch(kernel.graph, second)
        other = kernel if second.kernel is kernel.node else Kernel(program, kernel.text, second.kernel)
        for memory in dict.fromkeys(map(memory_of, launch.value.inputs)) if later.host is launch.host else ():
            writer, reader = Side(kernel, launch, memory), Side(other, later, memory)
            if is_fresh(memory) and writer.accesses("store") and reader.accesses("load"):
                sides = (at.launch.given(own.data.name) for at in (writer, reader) for own in at.parameters)
                # Of any other tensor, `contiguous` and `reshape` may make a copy.
                if is_contiguous(memory) or set(sides) == {memory}:
                    found.setdefault(f"launch {number}", Handover(writer, reader))
    return found
