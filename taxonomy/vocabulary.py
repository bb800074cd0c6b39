"""The label tables. An id is a position in `vocabulary.json`, so that file's order never changes."""

import json
from pathlib import Path

_TABLES = json.loads(Path(__file__).with_name("vocabulary.json").read_text(encoding="utf-8"))

TAXONOMY: dict[str, list[str]] = _TABLES["classes"]
ATTRIBUTE_FLAGS: list[str] = _TABLES["attribute_flags"]
L2_PARENT_L1 = {l2: l1 for l1, children in TAXONOMY.items() for l2 in children}
VOCAB_L1 = list(TAXONOMY)
VOCAB_L2 = list(L2_PARENT_L1)
L1_TO_ID = {label: index for index, label in enumerate(VOCAB_L1)}
L2_TO_ID = {label: index for index, label in enumerate(VOCAB_L2)}
