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
SPATIAL_STATE_VOCAB: list[str] = _TABLES["spatial_states"]
INFERENCE_NOOP_L2 = frozenset(_TABLES["inference_noops"])
"""Operations that do nothing at inference time."""
ANCHOR_OVERRIDES_L2: dict[str, str] = _TABLES["anchors"]
"""Well-known microbenchmarks, by name."""
ANCHOR_OVERRIDES = {name: L2_PARENT_L1[l2] for name, l2 in ANCHOR_OVERRIDES_L2.items()}
KERNELBENCH_LEVEL1: dict[str, str] = _TABLES["kernelbench_level1"]

Label = tuple[str, str]
"""An L1 and an L2."""
UNKNOWN: Label = ("other", "other_misc")


def label(l2: str) -> Label:
    return L2_PARENT_L1[l2], l2
