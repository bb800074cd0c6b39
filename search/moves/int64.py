"""Compute offsets in 64 bits, for tensors of 2**31 elements or more.

    row = tl.program_id(0)   ->   row = tl.program_id(0).to(tl.int64)

Valid where the program id feeds pointers. Block pointers and descriptors take 32-bit offsets.
"""

from search.ir.errors import NotApplicable
from search.moves.structural import structural
from search.rewrite.rewrite import Rewrite


@structural("int64", "compute offsets in 64 bits", weight=0.1)
def INT64(edit: Rewrite) -> None:
    kernel = edit.kernel
    if kernel.values("make_block_ptr", "descriptor_load", "descriptor_store"):
        raise NotApplicable("block pointers and descriptors take 32-bit offsets")
    addressing = kernel.function.upstream(access["pointer"] for access in kernel.accesses)
    ids = [value for value in kernel.editable("program_id") if value in addressing]
    narrow = [at for at in ids if not all(user.op == "cast" and user.dtype.is_wide for user in kernel.users(at))]
    if not narrow:
        raise NotApplicable("no 32-bit program id feeds a pointer")
    int64 = kernel.table.make("import", data="triton.language.int64")
    edit.substitute({value: value.then("cast", int64) for value in narrow})
