"""How far into its tensor a pointer is, as a value of the kernel."""

from dataclasses import replace

from search.ir.errors import NotApplicable
from search.ir.value import Value
from search.rewrite.rewrite import Rewrite


class Offsets:
    """A pointer that a loop or a branch sets gets a twin for that distance."""

    def __init__(self, edit: Rewrite, parameter: Value) -> None:
        self._edit, self._parameter = edit, parameter
        self._twins: dict[Value, Value] = {}

    def of(self, pointer: Value) -> Value:
        match pointer:
            case Value("add" | "sub", (left, right)):
                base, step = (left, right) if self._parameter in left.bases else (right, left)
                return step if base is self._parameter and pointer.op == "add" else self.of(base).then(pointer.op, step)
            case Value("expand", (inner,)):
                return pointer.with_inputs([self.of(inner)])
            case Value("carried" | "choice"):
                return self._twins.get(pointer) or self._twin(pointer)
            case Value(_, (inner, *_)):
                return self.of(inner)
        return pointer.table.constant(0)

    def _twin(self, join: Value) -> Value:
        edit, edges = self._edit, self._edit.kernel.function.edges.get(join, [])[:2]
        edit.require_own(join)
        if not edges:
            return join.with_inputs([join.inputs[0], *map(self.of, join.inputs[1:])])
        twin = self._twins[join] = edit.text(edit.fresh(f"{edges[0].name}_offset"))
        for edge in edges:
            others = {
                at
                for at in edit.kernel.function.upstream([edge.value])
                if at.op == "carried" and self._parameter in at.bases
            }
            if edge.block == "body" and any(at is not join and at.data is join.data for at in others):
                raise NotApplicable(f"{edge.name} is set from another pointer that its loop changes")
            edit.rejoin(replace(edge, name=twin.data), self.of(edge.value))
        return twin
