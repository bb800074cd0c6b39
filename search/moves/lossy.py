"""Moves that give up accuracy. They are off without `--allow-lossy`, and the task's tolerance still holds.

tl.dot(a, b, input_precision="ieee")   ->   tl.dot(a, b, input_precision="tf32")
libdevice.exp(x)                       ->   tl.exp(x)
"""

from collections.abc import Callable

from search.ir.errors import NotApplicable
from search.ir.value import Value
from search.moves.split_dot import precision_of, set_precision
from search.moves.structural import structural
from search.rewrite.rewrite import Rewrite

_APPROXIMATE: dict[str, Callable[..., Value]] = {
    **{name: lambda x, name=name: x.then(name) for name in ("exp", "exp2", "sqrt", "rsqrt")},
    "sqrt_rn": lambda x: x.then("sqrt"),
    "div_rn": lambda x, y: x.then("fdiv", y),
    "tanh": lambda x: (x * 2).then("sigmoid") * 2 - 1,
}


# Three TF32 products recover nearly all of float32's accuracy.
@structural(
    "tf32",
    "let float32 products use TF32 tensor cores",
    arguments={"precision": ("tf32x3", "tf32")},
    weight=5,
    retune=True,
    lossy=True,
)
def TF32(edit: Rewrite, precision: str) -> None:
    finer = {"ieee", "bf16x6", "tf32x3"} - {precision}
    if not (exact := [dot for dot in edit.kernel.editable("dot") if precision_of(dot) in finer]):
        raise NotApplicable("no tl.dot asks for more than TF32")
    set_precision(edit, exact, precision)


@structural("approximate", "use the hardware's approximate functions", weight=2, lossy=True)
def APPROXIMATE(edit: Rewrite) -> None:
    exact = [
        at for at in edit.kernel.editable(*_APPROXIMATE) if "libdevice" in (at.data or "") or at.op.endswith("_rn")
    ]
    if not exact:
        raise NotApplicable("the kernel calls no exact function that has a fast form")
    edit.substitute({value: _APPROXIMATE[value.op](*value.inputs[: 1 + (value.op == "div_rn")]) for value in exact})
