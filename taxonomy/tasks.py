"""The labels of a whole task, from the best evidence there is."""

from collections.abc import Sequence
from dataclasses import dataclass

from taxonomy.aten import Operator, label_operators
from taxonomy.multihot import l1_multihot_from_l2_multihot, multihot_from_ids
from taxonomy.names import parse_l2_sequence
from taxonomy.vocabulary import L2_TO_ID, UNKNOWN, VOCAB_L2, Label

# What a kernel with several operations is known by. Whatever is not listed comes last.
_RANKS = (
    *("attention", "conv", "matmul", "loss", "normalization", "softmax", "pooling", "reduction", "activation"),
    *("memory_movement_embedding", "memory_movement_gather", "memory_movement_scatter", "elementwise"),
)


@dataclass(frozen=True)
class Labels:
    sequence: tuple[Label, ...]
    source: str
    """`aten`, `name`, `keywords` or `none`."""

    @property
    def main(self) -> Label:
        if self.source != "aten":
            return self.sequence[0]
        return min(self.sequence, key=lambda at: next((n for n, rank in enumerate(_RANKS) if rank in at), len(_RANKS)))

    @property
    def l2_multihot(self) -> list[int]:
        return multihot_from_ids((L2_TO_ID[l2] for _, l2 in self.sequence), len(VOCAB_L2))

    @property
    def l1_multihot(self) -> list[int]:
        return l1_multihot_from_l2_multihot(self.l2_multihot)


def label_task(name: str, keywords: Sequence[str] = (), operators: Sequence[Operator] = ()) -> Labels:
    """Names mislead, so the operators that the reference runs come first."""
    evidence = [("aten", label_operators(operators)), ("name", parse_l2_sequence(name))]
    evidence += [("keywords", parse_l2_sequence(keyword)) for keyword in keywords]
    known = (Labels(tuple(found), source) for source, found in evidence if found and found != [UNKNOWN])
    return next(known, Labels((UNKNOWN,), "none"))
