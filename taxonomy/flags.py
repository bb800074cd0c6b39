"""Attribute flags that a kernel's PTX shows directly."""

import re

from taxonomy.vocabulary import ATTRIBUTE_FLAGS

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
