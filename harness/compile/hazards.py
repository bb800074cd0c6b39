"""Finds two faults that ptxas can compile into a right kernel for Hopper, and that no test is sure to show.

A `wgmma` reads its first operand from registers while the warp runs on. Where a loop leaves some unfinished at its end,
ptxas before 13.3 may fill those registers again for the next turn (triton-lang/triton, issue 9433). The result is then
wrong now and then, and often only slightly.

Where products in two branches read one buffer, ptxas 12.8 may compute its address in the first branch alone. The result
is then wrong at the sizes that skip that branch.
"""

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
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
_FIRST_OPERAND = re.compile(r" R\d+, R(\d+)")
_UNIFORM_DESTINATION = re.compile(r" (?:U?P\w, )?UR(\d+)\b(.*)")
_UNIFORM_REGISTERS = 64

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
            first = _FIRST_OPERAND.match(self.operands)
            read = range(int(first[1]), int(first[1]) + _OPERAND_REGISTERS) if first else ()
            groups = (*groups[:-1], groups[-1].union(read), *[frozenset[int]()] * ("gsb0" in self.operands))
        elif self.name == "WARPGROUP.DEPBAR.LE":
            groups = groups[-1 - int(self.operands.rpartition(",")[2], 16) :]
        # What the hardware can have in flight is far less, and a loop that never waits must not grow this for ever.
        return groups[-64:]

    @property
    def addresses(self) -> range:
        """The uniform registers that say where a product's operands lie: two for each that is in shared memory."""
        if not (found := re.search(r"gdesc\[UR(\d+)\]", self.operands)):
            return range(0)
        return range(int(found[1]) + 2 * bool(_FIRST_OPERAND.match(self.operands)), int(found[1]) + 4)

    def leaves_unset(self, unset: frozenset[int]) -> frozenset[int]:
        if not (found := _UNIFORM_DESTINATION.match(self.operands)):
            return unset
        written = range(int(found[1]), int(found[1]) + 1 + bool(_WIDTHS[2].search(self.name)))
        is_known = unset.isdisjoint(map(int, re.findall(r"UR(\d+)", found[2])))
        return unset.difference(written) if is_known else unset.union(written)


@lru_cache(maxsize=64)
def fault_in(name: str, ptx: str, cubin: bytes) -> str:
    """Disassembling takes a while, so each fault is looked for only in the kind of kernel that it is known in."""
    may_race = _LEAVES_SOME.search(ptx) and _FROM_REGISTERS.search(ptx)
    is_specialised = "setmaxnreg" in ptx and "wgmma" in ptx
    sass = disassembled(cubin) if may_race or is_specialised else ""
    if may_race and has_race(sass):
        return (
            f"ptxas lets {name} overwrite the first operand of a `tl.dot` that is still running;"
            " pass that operand as it is loaded, or use a newer Triton"
        )
    if is_specialised and has_unset_address(sass):
        return f"ptxas sets the address of a product's operand in {name} only in a branch that may be skipped"
    return ""


def disassembled(cubin: bytes) -> str:
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output(
            [triton.knobs.nvidia.nvdisasm.path, "-c", file.name], text=True, stderr=subprocess.DEVNULL
        )


def has_race(sass: str) -> bool:
    """Whether, on any path, an instruction writes a register that an unfinished product reads."""
    code, successors = _parsed(sass)
    waiting: list[tuple[int, Groups]] = [(0, (frozenset(),))]
    seen = set(waiting)
    while waiting:
        place, groups = waiting.pop()
        at = code[place]
        if any(register in group for register in at.written for group in groups):
            return True
        for state in ((other, at.after(groups)) for other in successors(place)):
            if state not in seen:
                seen.add(state)
                waiting.append(state)
    return False


def has_unset_address(sass: str) -> bool:
    """Whether, on any path, a product's address comes from a register that nothing has written."""
    code, successors = _parsed(sass)
    unset, waiting = {0: frozenset(range(_UNIFORM_REGISTERS))}, [0]
    while waiting:
        place = waiting.pop()
        if not unset[place].isdisjoint(code[place].addresses):
            return True
        after = code[place].leaves_unset(unset[place])
        for other in successors(place):
            if other not in unset or not after <= unset[other]:
                unset[other] = after.union(unset.get(other, ()))
                waiting.append(other)
    return False


def _parsed(sass: str) -> tuple[list[_Instruction], Callable[[int], Iterator[int]]]:
    """The instructions, and for the place of one, those that may run next."""
    code, labels = list[_Instruction](), dict[str, int]()
    for label, predicate, name, operands in _LINE.findall(sass):
        if label:
            labels[label] = len(code)
        else:
            code.append(_Instruction(name, operands, bool(predicate)))

    def successors(place: int) -> Iterator[int]:
        at = code[place]
        targets = [labels[name] for name in re.findall(r"\.L\w+", at.operands)] if at.name.startswith("BR") else []
        is_conditional = at.is_predicated or ("," in at.operands and not at.name.startswith("BRX"))
        goes_on = is_conditional or at.name.partition(".")[0] not in ("BRA", "BRX", "EXIT", "RET")
        return (other for other in targets + [place + 1] * goes_on if other < len(code))

    return code, successors
