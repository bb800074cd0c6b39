"""The ways in which a kernel's author may have traded accuracy for speed on purpose."""

import re
from collections.abc import Iterable
from enum import StrEnum


class Precision(StrEnum):
    TF32 = "TF32 products"
    FLOAT16 = "float16 arithmetic"
    BFLOAT16 = "bfloat16 arithmetic"
    TANH_GELU = "the tanh form of GELU"
    CUDNN = "cuDNN's TF32"
    """No choice, but torch's default for convolutions and recurrent layers. Timed calls keep it."""

    @property
    def tolerance(self) -> float:
        """For where no reference can be run at this precision: the default of the 16-bit type with as many bits."""
        return 2e-2 if self is Precision.BFLOAT16 else 4e-3


_IN_TTIR = {
    Precision.TF32: re.compile(r"tt\.dot .*inputPrecision = tf32\b.*xf32> \*|warp_group_dot [^*]*\* \S+xf32,"),
    Precision.FLOAT16: re.compile(r"[x< ]f16\b"),
    Precision.BFLOAT16: re.compile(r"[x< ]bf16\b"),
}


def precisions_in(ttir: str) -> list[Precision]:
    return [precision for precision, pattern in _IN_TTIR.items() if pattern.search(ttir)]


def allows_tf32(precisions: Iterable[Precision]) -> bool:
    """Whether a kernel that uses these has products no more accurate than TF32's."""
    return not {Precision.TF32, Precision.FLOAT16, Precision.BFLOAT16}.isdisjoint(precisions)


def spelt_out(precisions: Iterable[Precision]) -> str:
    return " and ".join(precisions)
