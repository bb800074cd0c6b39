"""Writes values out again under their author's names, for a move that changes what they range over."""

from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel
from search.ir.operations import ELEMENTWISE, HINTS
from search.ir.value import Value
from search.rewrite.editor import bracket
from search.rewrite.file import FileEdit
from search.rewrite.printing import printed

_PLAIN = {*ELEMENTWISE, "constant", "import", "attribute", "choice"}
_SHAPING = {*HINTS, "expand", "broadcast_to"}
_ON_TILES = {"both": "and", "either": "or"}


class Copier:
    """A subclass says what the indices become. Shapes follow from those, so the old ones are dropped."""

    def __init__(self, edit: FileEdit, source: Kernel) -> None:
        self.edit, self.source = edit, source
        self.lines: list[str] = []
        self._texts: dict[Value, str] = {}

    def __call__(self, value: Value) -> str:
        if value not in self._texts:
            self._texts[value] = self._named(value, self.special(value) or self._plain(value))
        return self._texts[value]

    def special(self, value: Value) -> str:
        """Empty for a value that is simply written out from its operands."""
        raise NotImplementedError

    def load(self, load: Value, *masks: str) -> str:
        tests = dict.fromkeys(filter(None, [*masks, self(load["mask"]) if "mask" in load.names else ""]))
        other = self(load["other"]) if "other" in load.names else "0"
        return f"{self.edit.tl}.load({self(load['pointer'])}{f', mask={joined(*tests)}, other={other}' * bool(tests)})"

    def _plain(self, value: Value) -> str:
        op, tl = value.op, self.edit.tl
        if op in _SHAPING:
            return self(value.inputs[0])
        if op == "full":
            return f"{tl}.full([1], {self(value['value'])}, {self(value['dtype'])})"
        if op in ("named", "outer") and value.data and value.data.is_outer:
            return str(value.data.name)
        if op == "not" and not value.is_static:
            return f"{bracket(self(value.inputs[0]))} == 0"
        if op in _ON_TILES and not value.is_static:
            value = value.table.make(_ON_TILES[op], *value.inputs)
        if op == "choice" and not value.inputs[0].is_static:
            return f"{tl}.where({', '.join(map(self, value.inputs))})"
        if op in _PLAIN and value.data != "shape" and (text := printed(self.edit, value, self, in_kernel=True)):
            return text
        raise NotApplicable(f"what line {self.source.function.line(value)} computes cannot be moved")

    def _named(self, value: Value, text: str) -> str:
        """What is in a branch stays an expression, since Triton does not compile the arm that is not taken."""
        function, holders = self.source.function, self.source.function.variables.holders(value)
        region = function.region(value) if value in function.first else None
        is_optional = any(getattr(at, "is_exit", True) is False for at in (region.outwards() if region else ()))
        is_kept = value.is_static and (value.op != "named" or value.data.is_static)
        if text.isidentifier() or is_kept or is_optional or not (holders or value.op == "load"):
            return text
        name = self.edit.fresh(holders[0].name if holders else "loaded")
        self.lines.append(f"{name} = {text}")
        return name


def joined(*tests: str) -> str:
    return " & ".join(map(bracket, tests)) if len(tests) > 1 else "".join(tests)
