"""What Triton's IR shows of a kernel once its constants are known: its masks, and what its loops depend on."""

import re
from functools import cached_property

_VALUE = r"%[\w.$-]+"
_MASKED = re.compile(rf"tt\.load {_VALUE}(#\d+)?, %|tt\.store [^,\n]+, [^,\n]+, %|boundaryCheck = array<i32: \d")
_FOR = re.compile(rf"scf\.for {_VALUE} = ({_VALUE}) to ({_VALUE}) step ({_VALUE})")
_DEFINITION = re.compile(rf"(?m)^\s*({_VALUE})(?::\d+)? = (.*)$")


class Ttir:
    def __init__(self, text: str) -> None:
        self._text = text
        self._loops: list[tuple[str, str, str]] = _FOR.findall(text)

    @property
    def is_masked(self) -> bool:
        return bool(_MASKED.search(self._text))

    def is_persistent(self, fills_card: bool) -> bool:
        """Whether a program loops over tiles: in strides of the grid, or from its id on a grid sized to the card."""
        if "scf.while" in self._text:
            steps = re.findall(rf"arith\.addi {_VALUE}, ({_VALUE})", self._text.partition("scf.while")[2])
            if fills_card or any(self._follows(step, "tt.get_num_programs") for step in steps):
                return True
        return any(
            self._follows(step, "tt.get_num_programs") or (fills_card and self._follows(start, "tt.get_program_id"))
            for start, _, step in self._loops
        )

    @property
    def has_uneven_work(self) -> bool:
        """Whether some programs may loop longer than others, as under a causal mask."""
        return any(
            self._follows(stop, "tt.load")
            or (self._follows(stop, "tt.get_program_id") and not self._follows(start, "tt.get_program_id"))
            for start, stop, _ in self._loops
        )

    @cached_property
    def _definitions(self) -> dict[str, str]:
        return dict(_DEFINITION.findall(self._text))

    def _follows(self, value: str, operation: str) -> bool:
        seen, pending = set(), [value]
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                if (definition := self._definitions.get(name, "")).startswith(operation):
                    return True
                pending += re.findall(_VALUE, definition)
        return False
