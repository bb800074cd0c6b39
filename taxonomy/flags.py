"""Attribute flags that a kernel's compiled code shows."""

import re

from taxonomy.ttir import Ttir
from taxonomy.vocabulary import ATTRIBUTE_FLAGS

_MOST_PER_SM = 32
_INSTRUCTIONS = {
    "sparse": re.compile(r"mma(_async)?\.sp\b"),
    "tma": re.compile(r"cp\.(reduce\.)?async\.bulk\.tensor"),
    "cluster": re.compile(r"\.reqnctapercluster|barrier\.cluster"),
    "masked": re.compile(r"@!?%p\d+\s+(ld|st)\.(volatile\.)?global"),
    "vectorized_store": re.compile(r"st\.global\S*\.v[248]\."),
    "atomic_accum": re.compile(r"\b(atom|red)\.global\S*\.(add|min|max)\b"),
    "ldgsts": re.compile(r"cp\.async\.c[ag]\.shared"),
}


def flags_from_ptx(ptx: str) -> list[str]:
    """The flags whose instructions the PTX holds, in vocabulary order. `persistent` is not visible there."""
    return [flag for flag in ATTRIBUTE_FLAGS if flag in _INSTRUCTIONS and _INSTRUCTIONS[flag].search(ptx)]


def flags_of_launch(ptx: str, ttir: Ttir, programs: int, sms: int) -> list[str]:
    """All eight, in vocabulary order. PTX also guards a store that one thread makes, so masks come from the IR."""
    found = set(flags_from_ptx(ptx)) - {"masked"}
    found |= {"masked"} if ttir.is_masked else set()
    found |= {"persistent"} if ttir.is_persistent(programs % sms == 0 and programs <= _MOST_PER_SM * sms) else set()
    return [flag for flag in ATTRIBUTE_FLAGS if flag in found]
