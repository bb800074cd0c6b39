"""Labels read from the name of a task or a file."""

import re
from pathlib import PurePath

from taxonomy.vocabulary import L2_PARENT_L1

_UNKNOWN = ("other", "other_misc")

# Each L2 label answers to its own last words (`rmsnorm`, `log_softmax`), and to these.
_SYNONYMS = {
    "activation_swish": ["silu", "swiglu"],
    "attention_scaled_dot_product": ["attention", "scaleddotproductattention", "sdpa"],
    "conv_conv1d_standard": ["conv1d"],
    "conv_conv2d_standard": ["conv2d"],
    "conv_conv3d_standard": ["conv3d"],
    "elementwise_div": ["divide"],
    "elementwise_mul": ["multiply", "rope"],
    "elementwise_scaling": ["scale"],
    "elementwise_sub": ["subtract"],
    "matmul_gemm": ["matmul", "linear"],
    "reduction_max": ["topk"],
}
_LABELS = {
    l2.removeprefix(f"{l1}_").replace("_", ""): l2 for l2, l1 in L2_PARENT_L1.items() if not l2.endswith("other")
}
_LABELS |= {word: l2 for l2, words in _SYNONYMS.items() for word in words}
_LONGEST_PHRASE = 6


def parse_l2_sequence(name: str) -> list[tuple[str, str]]:
    """The `(l1, l2)` label of each operation the name mentions, in order. Paths and `.py` are accepted."""
    words = [word.lower() for word in re.findall(r"\d+[dD](?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", _stem(name))]
    labels = []
    start = 0
    while start < len(words):
        # The longest phrase wins: `log softmax` before `softmax`, `max pool` before `max`.
        ends = range(min(len(words), start + _LONGEST_PHRASE), start, -1)
        end = next((end for end in ends if "".join(words[start:end]) in _LABELS), None)
        if end is not None:
            l2 = _LABELS["".join(words[start:end])]
            labels.append((L2_PARENT_L1[l2], l2))
        start = end or start + 1
    return labels or [_UNKNOWN]


def infer_from_filename_l2(name: str) -> tuple[str, str]:
    """The `(l1, l2)` label of the first operation the name mentions."""
    return parse_l2_sequence(name)[0]


def infer_from_filename(name: str) -> str:
    """The L1 label of the first operation the name mentions."""
    return infer_from_filename_l2(name)[0]


def _stem(name: str) -> str:
    return PurePath(name).name.removesuffix(".py")
