"""Which styles of draft suit a task."""

import re
from collections.abc import Iterator
from dataclasses import replace

from harness import Harness
from harness.values.draft import Style
from harness.values.precision import Precision, allows_tf32

_CONVOLUTION = re.compile(r"conv(olution|_transpose|\dd)")
_PRODUCT = re.compile(r"mm$|matmul|linear|einsum|attention")
_POOLING = re.compile(r"avg_pool[23]d")
_NARROW = {Precision.FLOAT16: "float16", Precision.BFLOAT16: "bfloat16"}


def styles(harness: Harness) -> Iterator[Style]:
    """None is less precise than the seed. The first is the nearest to what `torch.compile` does."""
    task, survey = harness.task, harness.survey
    names, chosen = [name for name, _, _ in survey.operators], task.leniency.precisions
    convolves, multiplies = (any(map(kind.search, names)) for kind in (_CONVOLUTION, _PRODUCT))
    narrow = next((_NARROW[at] for at in chosen if at in _NARROW), "") * (convolves or multiplies)
    plain = Style(tf32=allows_tf32(chosen))
    # The CPU has no product of 16-bit operands with float32 sums.
    for precise in dict.fromkeys([replace(plain, narrow=narrow * survey.timed), plain] if task.may_mix else ()):
        yield from [precise, replace(precise, channels_last=True)][: 1 + convolves]
    has_library_work = multiplies or convolves or any(map(_POOLING.match, names))
    if has_library_work or not task.may_mix:
        yield replace(plain, templates=has_library_work, narrow=narrow)


def seed_styles(harness: Harness) -> Iterator[Style]:
    """A problem's convolutions are TF32, as cuDNN's are by default, so a first kernel in their place may be."""
    names = [name for name, _, _ in harness.survey.operators]
    is_cudnns = harness.task.is_model and any(map(_CONVOLUTION.search, names)) and not any(map(_PRODUCT.search, names))
    return (replace(at, tf32=at.templates and is_cudnns) for at in styles(harness) if not at.channels_last)
