"""Compute offsets in 64 bits, for tensors of 2**31 elements or more.

    row = tl.program_id(0)   ->   row = tl.program_id(0).to(tl.int64)

Valid where the program id feeds pointers. Block pointers and descriptors take 32-bit offsets.
"""

from collections.abc import Iterator

from search.analysis.errors import NotApplicable
from search.analysis.kernel import Kernel
from search.analysis.rewrite import Rewrite
from search.moves.structural import structural


@structural("int64", "compute offsets in 64 bits", weight=0.1)
def INT64(kernel: Kernel) -> Iterator[str]:
    if kernel.calls("make_block_ptr", "descriptor_load", "descriptor_store"):
        raise NotApplicable("block pointers and descriptors take 32-bit offsets")
    edit, flow = Rewrite(kernel), kernel.flow
    addressing = flow.feeding(access.pointer for access in kernel.accesses)
    widened = {
        flow.resolve(kernel.operands(call)[0]) for call in kernel.calls("to", "cast") if "int64" in edit.of(call)
    }
    narrow = [call for call in kernel.program_ids() if call in addressing and call not in widened]
    if not narrow:
        raise NotApplicable("no 32-bit program id feeds a pointer")
    for call in narrow:
        edit.replace(call, f"{edit.of(call)}.to({edit.tl}.int64)")
    yield edit.result()
