"""Run an exact float32 product on the tensor cores.

    tl.dot(a, b, input_precision="ieee")   ->   tl.dot(a, b, input_precision="bf16x6")

Triton then splits each number into three bfloat16 parts, which hold all 24 of its bits, and makes six products of
them. The three that it leaves out are no larger than float32's own rounding. Operands of other types are unaffected.
"""

import ast
from collections.abc import Iterator

from search.analysis.errors import NotApplicable
from search.analysis.kernel import Kernel
from search.analysis.rewrite import Rewrite
from search.moves.structural import structural

EXACT = ("input_precision='ieee'", "allow_tf32=False")


@structural("split_dot", "make an exact float32 product of six bfloat16 ones, on tensor cores", weight=6, retune=True)
def SPLIT_DOT(kernel: Kernel) -> Iterator[str]:
    exact = [keyword for call in kernel.calls("dot") for keyword in call.keywords if ast.unparse(keyword) in EXACT]
    if not exact:
        raise NotApplicable("no tl.dot asks for IEEE precision")
    edit = Rewrite(kernel)
    for keyword in exact:
        edit.replace(keyword, 'input_precision="bf16x6"')
    yield edit.result()
