"""Finds a race that ptxas before 13.3 can compile into a right kernel for Hopper (triton-lang/triton, issue 9433).

A `wgmma` reads its first operand from registers while the warp runs on. Where a loop leaves some unfinished at its end,
ptxas may fill those registers again for the next turn. The result is then wrong now and then, and often only slightly.
"""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import lru_cache

import triton

_FROM_REGISTERS = re.compile(r"wgmma\.mma_async[^;]*\},\s*\{")
_LEAVES_SOME = re.compile(r"wgmma\.wait_group\S*\s+[1-9]")
_LINE = re.compile(r"^(\.L\w+):|/\*\w+\*/\s+(@\S+ )?([A-Z][\w.]*)([^;]*);", re.MULTILINE)
_PRODUCT = re.compile(r"[A-Z]GMMA")
_DESTINATION = re.compile(r" (?:U?P\w, )?R(\d+)\b")
_ONLY_READ = re.compile(r"ST|RED|BAR|WARPSYNC|NANOSLEEP|BRX|R2P|[A-Z]SETP")
_WIDTHS = {4: re.compile(r"\.128|^LDSM.*\.4$"), 2: re.compile(r"\.64|\.WIDE|^LDSM.*\.2$|^CS2R$|^D(ADD|MUL|FMA)")}
_OPERAND_REGISTERS = 4

Groups = tuple[frozenset[int], ...]
"""The registers that unfinished products read, oldest first. The last group is still open."""


@dataclass(frozen=True)
class _Instruction:
    name: str
    operands: str
    is_predicated: bool

    @property
    def written(self) -> range:
        if _ONLY_READ.match(self.name) or not (found := _DESTINATION.match(self.operands)):
            return range(0)
        width = next((width for width, pattern in _WIDTHS.items() if pattern.search(self.name)), 1)
        return range(int(found[1]), int(found[1]) + width)

    def after(self, groups: Groups) -> Groups:
        if _PRODUCT.match(self.name):
            first = re.match(r" R\d+, R(\d+)", self.operands)
            read = range(int(first[1]), int(first[1]) + _OPERAND_REGISTERS) if first else ()
            groups = (*groups[:-1], groups[-1].union(read), *[frozenset[int]()] * ("gsb0" in self.operands))
        elif self.name == "WARPGROUP.DEPBAR.LE":
            groups = groups[-1 - int(self.operands.rpartition(",")[2], 16) :]
        # What the hardware can have in flight is far less, and a loop that never waits must not grow this for ever.
        return groups[-64:]


@lru_cache(maxsize=64)
def overwrites_an_operand(ptx: str, cubin: bytes) -> bool:
    return bool(_LEAVES_SOME.search(ptx) and _FROM_REGISTERS.search(ptx)) and has_race(disassembled(cubin))


def disassembled(cubin: bytes) -> str:
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output(
            [triton.knobs.nvidia.nvdisasm.path, "-c", file.name], text=True, stderr=subprocess.DEVNULL
        )


def has_race(sass: str) -> bool:
    """Whether, on any path, an instruction writes a register that an unfinished product reads."""
    code, labels = list[_Instruction](), dict[str, int]()
    for label, predicate, name, operands in _LINE.findall(sass):
        if label:
            labels[label] = len(code)
        else:
            code.append(_Instruction(name, operands, bool(predicate)))
    waiting: list[tuple[int, Groups]] = [(0, (frozenset(),))]
    seen = set(waiting)
    while waiting:
        place, groups = waiting.pop()
        at = code[place]
        if any(register in group for register in at.written for group in groups):
            return True
        targets = [labels[name] for name in re.findall(r"\.L\w+", at.operands) if at.name.startswith("BR")]
        goes_on = at.is_predicated or "," in at.operands or at.name.partition(".")[0] not in ("BRA", "EXIT", "RET")
        for state in ((other, at.after(groups)) for other in targets + [place + 1] * goes_on if other < len(code)):
            if state not in seen:
                seen.add(state)
                waiting.append(state)
    return False
