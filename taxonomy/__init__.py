"""Labels for kernels, in the KernelSight vocabulary."""

from taxonomy.aten import infer_from_aten, label_operators
from taxonomy.flags import flags_from_ptx, flags_of_launch
from taxonomy.multihot import l1_multihot_from_l2_multihot, multihot_from_ids
from taxonomy.names import infer_from_filename, infer_from_filename_l2, parse_l2_sequence
from taxonomy.spatial import spatial_state
from taxonomy.tasks import Labels, label_task
from taxonomy.vocabulary import (
    ANCHOR_OVERRIDES,
    ANCHOR_OVERRIDES_L2,
    ATTRIBUTE_FLAGS,
    INFERENCE_NOOP_L2,
    L1_TO_ID,
    L2_PARENT_L1,
    L2_TO_ID,
    SPATIAL_STATE_VOCAB,
    TAXONOMY,
    VOCAB_L1,
    VOCAB_L2,
)

__all__ = [
    "ANCHOR_OVERRIDES",
    "ANCHOR_OVERRIDES_L2",
    "ATTRIBUTE_FLAGS",
    "INFERENCE_NOOP_L2",
    "L1_TO_ID",
    "L2_PARENT_L1",
    "L2_TO_ID",
    "SPATIAL_STATE_VOCAB",
    "TAXONOMY",
    "VOCAB_L1",
    "VOCAB_L2",
    "Labels",
    "flags_from_ptx",
    "flags_of_launch",
    "infer_from_aten",
    "infer_from_filename",
    "infer_from_filename_l2",
    "l1_multihot_from_l2_multihot",
    "label_operators",
    "label_task",
    "multihot_from_ids",
    "parse_l2_sequence",
    "spatial_state",
]
