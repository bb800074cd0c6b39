"""The questions on which moves' legality rests, each answered once."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass

from search.ir.errors import NotApplicable
from search.ir.function import Carried, Loop, Span
from search.ir.kernel import Kernel
from search.ir.launch import Launch
from search.ir.operations import EFFECTS, LOADS, LOCKS, WRITES
from search.ir.value import Value, closure


def may_overlap(kernel: Kernel, first: Value, second: Value) -> bool:
    """Whether two accesses may touch one tensor. Two parameters do only where a launch gives them the same."""
    ours, theirs = (kernel.tensors(access.inputs[0]) for access in (first, second))
    for shared, other in (first.inputs[0], second.inputs[0]), (second.inputs[0], first.inputs[0]):
        # No parameter points into shared memory that the kernel allocates, but one may be an offset into it.
        if shared.op == "local_ptr" and _uses_alloc(shared) and kernel.tensors(other) and not _uses_alloc(other):
            return False
    if not (ours and theirs and ours.isdisjoint(theirs)):
        return True
    pairs = [
        (launch.given(a.data.name), launch.given(b.data.name))
        for launch in kernel.launches
        for a in ours
        for b in theirs
    ]
    return any(a is not None and a is b for a, b in pairs)


def _uses_alloc(pointer: Value) -> bool:
    return any(at.op == "alloc" for at in closure([pointer], lambda value: () if value.op == "load" else value.inputs))


def disturber(kernel: Kernel, load: Value, span: Span) -> Value | None:
    """Something in this span after which the load might give another value."""
    if "volatile" in load.names:
        return load
    effects = kernel.values(*EFFECTS, within=span)
    return next((at for at in effects if at.op not in WRITES or at.op in LOCKS or may_overlap(kernel, load, at)), None)


def computed_in(kernel: Kernel, values: Iterable[Value], loop: Loop) -> list[Value]:
    """These values and what they need, as far as the loop is the first to compute it."""
    first = kernel.function.first

    def inside(values: Iterable[Value]) -> list[Value]:
        return [value for value in values if first.get(value, -1) >= loop.span[0]]

    return list(closure(inside(values), lambda value: inside(value.inputs)))


def is_invariant(kernel: Kernel, value: Value, loop: Loop) -> bool:
    """Whether it is the same in every iteration, and could be computed before the first."""
    if loop in value.loops:
        return False
    parts = computed_in(kernel, [value], loop)
    loads = [part for part in parts if part.op in LOADS]
    is_certain = all(kernel.function.region(load) is loop for load in loads)
    return (
        is_certain
        and not any(part.op in EFFECTS for part in parts)
        and not any(disturber(kernel, at, loop.span) for at in loads)
    )


@dataclass(frozen=True)
class Accumulation:
    """`total = combine(total, term)`, where the loop does nothing else with the total. Its terms may be reordered."""

    total: Carried
    combine: str
    term: Value


def accumulation(kernel: Kernel, carried: Carried) -> Accumulation | None:
    total, update = carried.value, carried.next
    if set(kernel.users(total)) - {carried.result} != {update} or kernel.users(update) != [total]:
        return None
    if update.op in ("add", "maximum", "minimum") and len(update.inputs) == 2 and (term := update.beside(total)):
        return Accumulation(carried, update.op, term) if term is not total else None
    if update.op == "dot" and update.get("acc") is total and total not in update.inputs[:2]:
        return Accumulation(carried, "add", update)
    return None


def require_independent_programs(kernel: Kernel, otherwise: str = "") -> None:
    if kernel.values(*LOCKS):
        raise NotApplicable(f"its programs may wait for one another{otherwise}")


def require_no_early_start(kernel: Kernel) -> None:
    """For a move that may put an access to memory at the very start of a program."""
    if kernel.values("gdc_wait"):
        raise NotApplicable("its programs may start before the kernel ahead of them has ended")


def only_orders_launches(kernel: Kernel, statement: ast.stmt) -> bool:
    """Whether it is a dependent launch's wait or signal, which means the same in every program and at any line."""
    span, bindings = kernel.function.span[statement], kernel.program.scopes[kernel.node].bindings
    own = kernel.values(*EFFECTS, *LOADS, "program_id", "num_programs", within=span)
    names = {at.id for at in ast.walk(statement) if isinstance(at, ast.Name)} & bindings.keys()
    return (
        bool(own)
        and all(at.op.startswith("gdc_") for at in own)
        and all(name in kernel.parameters and len(bindings[name].writes) == 1 for name in names)
        and not any(isinstance(at, ast.Return) for at in ast.walk(statement))
    )


def rewritable(kernel: Kernel) -> list[Launch]:
    """The kernel's launches, where they can all be rewritten."""
    if kernel.node.args.vararg or kernel.node.args.kwarg:
        raise NotApplicable(f"{kernel.name} takes a variable number of arguments")
    if kernel.program.wrapper(kernel.node, "autotune"):
        raise NotApplicable("an autotuner chooses the knobs; pin_config comes first")
    if not kernel.is_only_launched():
        raise NotApplicable(f"{kernel.name} is also used other than in `{kernel.name}[grid](...)`")
    return kernel.launches
