"""Make a real loop of an unrolled one around a `tl.dot`. Only a real loop is pipelined, and it compiles much sooner.

    for k in tl.static_range(0, K, BK):   ->   for k in range(0, K, BK):

Valid where the count is only computed with, and every variable that outlives a step was set before the loop.
"""

from search.ir.errors import NotApplicable
from search.ir.function import Loop
from search.ir.kernel import Kernel
from search.ir.value import Value, closure
from search.moves.structural import labelled, structural
from search.rewrite.rewrite import Rewrite

_NEED_CONSTANTS = {"arange", "static_assert", "item", "helper"}


def _unrolled(kernel: Kernel) -> dict[str, Loop]:
    return labelled(
        kernel, (at for at in kernel.loops if at.kind == "static_range" and kernel.values("dot", within=at))
    )


@structural(
    "roll",
    "turn a tl.static_range around a tl.dot into a loop that can be pipelined",
    targets=_unrolled,
    otherwise="no tl.static_range holds a tl.dot",
    weight=5,
    retune=True,
)
def ROLL(edit: Rewrite, loop: Loop) -> None:
    kernel, function = edit.kernel, edit.kernel.function
    constants = closure([loop.counter], lambda value: (user for user in kernel.users(value) if user.is_static))
    tests = {branch.test for branch in function.branches}
    for value in constants:
        users = [user for user in kernel.users(value) if _needs_constant(kernel, user)]
        if users or value in tests:
            raise NotApplicable(f"line {function.line([*users, value][0])} may need the loop's count at compile time")
    for name in (name for name, result in loop.leaks.items() if result in function.live):
        raise NotApplicable(f"{name} is first set in the loop, and read after it")
    for carried in kernel.carried(loop):
        if None not in (ranks := {at.shape and at.rank for at in (carried.initial, carried.next)}) and len(ranks) > 1:
            raise NotApplicable(f"{carried.name} changes its shape in the loop")
    edit.require_own(loop)
    edit.replace(loop.header.func, "range")


def _needs_constant(kernel: Kernel, user: Value) -> bool:
    if user.op == "tuple":
        return any(at.op in ("full", "reshape", "broadcast_to", "item") for at in kernel.users(user))
    return user.op in _NEED_CONSTANTS or (user.is_static and user.op in ("named", "counter"))
