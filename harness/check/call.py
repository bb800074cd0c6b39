"""One call of a candidate with everything watched: its allocations, its operators, its launches, its streams."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.candidate.module import Candidate
from harness.candidate.watch import Watch
from harness.check.guard import Guard
from harness.check.memory import Arguments, Inputs
from harness.check.official import official_objection
from harness.check.oracle import Case
from harness.values.verdict import OWN_CHECK, Refusal, Status


@dataclass(frozen=True)
class Call:
    returned: Any
    arguments: Inputs
    watch: Watch


def checked_call(candidate: Candidate, case: Case, buffers: Arguments) -> Call:
    """Call the candidate, and refuse it unless its result is right and it kept to its own memory."""
    call = guarded_call(candidate, case, buffers)
    case.require_unchanged(call.arguments, case.where)
    if problem := case.mismatch(call.returned, call.arguments):
        cause = "" if candidate.has_known_weights else f"; {candidate.weights}"
        if case.problem.is_random:
            cause += "; the reference draws random numbers, which only the same calls of torch can repeat"
        raise Refusal(Status.WRONG, f"{case.where}: {problem}{cause}")
    if case.is_official and (
        why := official_objection(case.problem, case.shape, case.inputs, call.returned, call.arguments, case.answer)
    ):
        raise Refusal(Status.WRONG, f"{case.where}: it is within khone's limits, but {OWN_CHECK}: {why}")
    return call


def guarded_call(candidate: Candidate, case: Case, buffers: Arguments) -> Call:
    """Call the candidate, and refuse it if it writes outside a buffer."""
    arguments = buffers.load(case.inputs)
    guard = Guard(candidate.device, exact=not case.is_timed)
    returned = guard.call(candidate, arguments, f"running on {case.where}")
    guard.verify(case.where)
    buffers.verify(case.where)
    return Call(returned, arguments, guard)


def require_same_launches(first: Sequence[object], again: Sequence[object], case: Case) -> None:
    """Of two calls on the same data."""
    if again != first:
        reason = "it launches other kernels or grids for data it has seen before; results may not be cached"
        raise Refusal(Status.REJECTED, f"{case.where}: {reason}")
