"""Moves that give up accuracy. They are off without `--allow-lossy`, and the task's tolerance still holds.

tl.dot(a, b, input_precision="ieee")   ->   tl.dot(a, b, input_precision="tf32")
libdevice.exp(x)                       ->   tl.exp(x)
"""

import ast
from collections.abc import Iterator

from search.analysis.errors import NotApplicable
from search.analysis.kernel import Kernel
from search.analysis.rewrite import Rewrite
from search.moves.split_dot import EXACT
from search.moves.structural import structural

_APPROXIMATE = {
    **{name: f"{{tl}}.{name}({{0}})" for name in ("exp", "exp2", "sqrt", "rsqrt")},
    "sqrt_rn": "{tl}.sqrt({0})",
    "div_rn": "{tl}.fdiv({0}, {1})",
    "tanh": "2 * {tl}.sigmoid(2 * ({0})) - 1",
}


@structural("tf32", "let float32 products use TF32 tensor cores", weight=5, retune=True, lossy=True)
def TF32(kernel: Kernel) -> Iterator[str]:
    exact = [
        keyword
        for call in kernel.calls("dot")
        for keyword in call.keywords
        if ast.unparse(keyword) in (*EXACT, "input_precision='bf16x6'", "input_precision='tf32x3'")
    ]
    if not exact:
        raise NotApplicable("no tl.dot asks for more than TF32")
    # Three TF32 products recover nearly all of float32's accuracy.
    for precision in ("tf32x3", "tf32"):
        edit = Rewrite(kernel)
        for keyword in exact:
            edit.replace(keyword, f'input_precision="{precision}"')
        yield edit.result()


@structural("approximate", "use the hardware's approximate functions", weight=2, lossy=True)
def APPROXIMATE(kernel: Kernel) -> Iterator[str]:
    exact = [
        c
        for c in kernel.calls(*_APPROXIMATE)
        if "libdevice" in kernel.program.called(c) or kernel.op(c).endswith("_rn")
    ]
    if not exact:
        raise NotApplicable("the kernel calls no exact function that has a fast form")
    edit = Rewrite(kernel)
    for call in reversed(exact):
        edit.replace(call, _APPROXIMATE[kernel.op(call)].format(*map(edit.of, kernel.operands(call)), tl=edit.tl))
    yield edit.result()
