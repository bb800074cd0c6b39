"""NumPy stand-ins for CUDA's maths library, which Triton's interpreter lacks."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

_SAME_NAME = (
    *("abs", "cbrt", "ceil", "copysign", "cos", "cosh", "exp", "exp2", "expm1", "floor", "fmod", "hypot", "isinf"),
    *("isnan", "log", "log10", "log1p", "log2", "rint", "sin", "sinh", "sqrt", "tan", "tanh", "trunc"),
)

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    **{name: np.vectorize(getattr(math, name), otypes=[float]) for name in ("erf", "erfc")},
    **dict.fromkeys(("pow", "fast_powf"), np.power),
    **dict.fromkeys(("div_rn", "fast_dividef"), np.divide),
    **{f"fast_{name}f": getattr(np, name) for name in ("cos", "exp", "log", "log2", "sin", "tanh")},
    "exp10": lambda x: 10.0**x,
    "fma": lambda a, b, c: a.astype(float) * b + c,
    "mul_rn": np.multiply,
    "nearbyint": np.rint,
    "rcp_rn": np.reciprocal,
    "round": lambda x: np.trunc(x.astype(float) + np.copysign(0.5, x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sqrt_rn": np.sqrt,
}
