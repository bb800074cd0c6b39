"""What each variable of a function holds at each point. Moves reason about values; this is how they get a name."""

import ast
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field

from search.ir.value import Value, closure
from search.source.scopes import Binding


@dataclass(eq=False)
class Definition:
    binding: Binding = field(repr=False)
    value: Value
    node: ast.AST | None = None
    """The target or the parameter. Where control flow joins there is none, but `sources`."""
    sources: list["Definition"] = field(default_factory=list, repr=False)

    def writes(self) -> list[ast.AST]:
        return [at.node for at in closure([self], lambda at: at.sources) if at.node]


class Variables:
    def __init__(self) -> None:
        self.current: dict[Binding, Definition] = {}
        self.log: list[Definition] = []
        self._history: dict[Binding, tuple[list[int], list[Definition | None]]] = defaultdict(lambda: ([], []))
        self._holders: dict[Value, dict[Binding, None]] = defaultdict(dict)

    def set(self, binding: Binding, definition: Definition | None, point: int) -> None:
        points, definitions = self._history[binding]
        points.append(point)
        definitions.append(definition)
        if definition:
            self.current[binding] = definition
            self.log.append(definition)
            self._holders[definition.value][binding] = None
        else:
            self.current.pop(binding, None)

    def at(self, binding: Binding, point: int) -> Definition | None:
        points, definitions = self._history.get(binding, ((), ()))
        return definitions[count - 1] if (count := bisect_right(points, point)) else None

    def holds(self, binding: Binding, value: Value, point: int) -> bool:
        return (definition := self.at(binding, point)) is not None and definition.value is value

    def holders(self, value: Value) -> list[Binding]:
        """The variables that ever hold it, the earliest first."""
        return list(self._holders.get(value, ()))
