"""Sets of labels as rows of 0 and 1."""

from collections.abc import Iterable, Sequence

from taxonomy.vocabulary import L1_TO_ID, L2_PARENT_L1, VOCAB_L1, VOCAB_L2


def multihot_from_ids(ids: Iterable[int], dim: int) -> list[int]:
    """An id out of range, such as the -1 that pads a row, is ignored."""
    present = set(map(int, ids))
    return [int(index in present) for index in range(dim)]


def l1_multihot_from_l2_multihot(row: Sequence[int]) -> list[int]:
    if len(row) != len(VOCAB_L2):
        raise ValueError(f"an L2 row has {len(VOCAB_L2)} entries, not {len(row)}")
    parents = (L1_TO_ID[L2_PARENT_L1[l2]] for l2, is_set in zip(VOCAB_L2, row, strict=True) if is_set)
    return multihot_from_ids(parents, len(VOCAB_L1))
