"""A task's family, by the ordered rules in `families.json`. The families are those of kbench's catalog."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

_RULES: list[list[str]] = json.loads(Path(__file__).with_name("families.json").read_text(encoding="utf-8"))
FAMILIES: list[str] = [family for family, _ in _RULES]
_PATTERNS = [(family, re.compile(rf"\b(?:{words})\b")) for family, words in _RULES if words]


def family_of(name: str, keywords: Sequence[str] = ()) -> str:
    """The name outranks the keywords: a VAE task may name a model only for its shapes."""
    for texts in ([name], keywords):
        words = "|".join(re.sub(r"[\W_]+", " ", text).lower() for text in texts)
        for family, pattern in _PATTERNS:
            if pattern.search(words):
                return family
    return FAMILIES[-1]
