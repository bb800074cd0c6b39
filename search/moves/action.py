"""An action is one use of a move, as data: it can be stored, compared, and taken again on another file."""

import json
from dataclasses import dataclass, field
from typing import Any

from search.ir.conditions import Condition, Kind

KNOBS = "knobs"
Argument = int | str | bool | None


@dataclass(frozen=True)
class Action:
    move: str
    kernel: str = ""
    target: str = ""
    """A part of the kernel, such as `loop 2`; `knobs` if the arguments are knobs' new values; else empty."""
    arguments: tuple[tuple[str, Argument], ...] = ()
    requires: tuple[Condition[str], ...] = field(default=(), compare=False)
    """What the host must test before it launches the result."""

    @property
    def knobs(self) -> dict[str, Any]:
        return dict(self.arguments) if self.target == KNOBS else {}

    def __str__(self) -> str:
        parts = [self.target * (self.target != KNOBS), *(f"{name}={value}" for name, value in self.arguments)]
        return ", ".join(filter(None, parts))

    def to_json(self) -> str:
        requires = [{"kind": at.kind.name.lower(), "operands": at.operands} for at in self.requires]
        return json.dumps(vars(self) | {"arguments": dict(self.arguments), "requires": requires})

    @staticmethod
    def from_json(text: str) -> "Action":
        fields = json.loads(text)
        requires = tuple(Condition(Kind[at["kind"].upper()], tuple(at["operands"])) for at in fields["requires"])
        return Action(**fields | {"arguments": tuple(fields["arguments"].items()), "requires": requires})
