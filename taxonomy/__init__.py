"""Labels for kernels, in the KernelSight vocabulary."""

from taxonomy.flags import flags_from_ptx
from taxonomy.names import infer_from_filename, infer_from_filename_l2, parse_l2_sequence
from taxonomy.vocabulary import ATTRIBUTE_FLAGS, L1_TO_ID, L2_PARENT_L1, L2_TO_ID, TAXONOMY, VOCAB_L1, VOCAB_L2

__all__ = [
    "ATTRIBUTE_FLAGS",
    "L1_TO_ID",
    "L2_PARENT_L1",
    "L2_TO_ID",
    "TAXONOMY",
    "VOCAB_L1",
    "VOCAB_L2",
    "flags_from_ptx",
    "infer_from_filename",
    "infer_from_filename_l2",
    "parse_l2_sequence",
]
