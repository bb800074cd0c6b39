"""Finds Triton kernels that are only for show: the answer comes out without them, or with just those that copy."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from harness.candidate.module import Candidate
from harness.candidate.ranks import RANKS
from harness.candidate.watch import tensors_in, unwatched
from harness.check.guard import Guard
from harness.check.memory import Arguments
from harness.check.oracle import Case
from harness.hooks.internals import TAP
from harness.values.verdict import Refusal

_SKIPPED = "the result is right even when its Triton launches are skipped, so they do not compute it"
_COPIED = "torch computes the result and Triton only copies data; move the arithmetic into a Triton kernel"
# A recurrence repeats a launch thousands of times, and each look at one waits for the GPU.
_ALIKE_AT_MOST = 32


def idleness(candidate: Candidate, case: Case, buffers: Arguments, has_torch_work: bool) -> str:
    """Why its kernels do not matter on this case, or nothing. Without `has_torch_work`, a copy may be the task."""
    if _is_right_with(candidate, case, buffers, []):
        return _SKIPPED
    if not has_torch_work or case.problem.is_huge(case.shape):
        return ""
    copies: list[bool] = []
    seen: dict[object, list[bool]] = defaultdict(list)

    @contextmanager
    def noting(arguments: list[Any]) -> Iterator[None]:
        tensors = launched_tensors(arguments)
        with unwatched():
            alike = seen[tuple(tensor.shape for tensor in tensors), len(arguments)]
        if len(alike) >= _ALIKE_AT_MOST and not any(alike):
            copies.append(False)
            yield
            return
        with unwatched():
            # Only tensors of one size could be copies of each other, which spares most weights.
            sizes = [tensor.numel() for tensor in tensors]
            tensors = [tensor for tensor in tensors if sizes.count(tensor.numel()) > 1]
            before = [tensor.clone() for tensor in tensors]
        yield
        with unwatched():
            written = [now for now, old in zip(tensors, before, strict=True) if not _equal(now, old)]
            copies.append(bool(written) and all(any(_equal(now, old) for old in before) for now in written))
            alike.append(copies[-1])

    _call(candidate, case, buffers.load(case.inputs), Guard(candidate.device), noting)
    return _COPIED if any(copies) and _is_right_with(candidate, case, buffers, copies) else ""


def launched_tensors(arguments: list[Any]) -> list[torch.Tensor]:
    """With those behind tensor descriptors."""
    return list(tensors_in([at if isinstance(at, torch.Tensor) else getattr(at, "base", at) for at in arguments]))


def _is_right_with(candidate: Candidate, case: Case, buffers: Arguments, allowed: list[bool]) -> bool:
    """Whether the answer still comes out when only these of its launches, in order, may run."""
    arguments, guard, turns = buffers.load(case.inputs), Guard(candidate.device, zeros=True), iter(allowed)

    @contextmanager
    def skipping(_: list[Any]) -> Iterator[None]:
        TAP.suppress = not next(turns, False)
        yield

    try:
        returned = _call(candidate, case, arguments, guard, skipping)
    except Refusal as refusal:
        if refusal.retire:
            raise
        return False
    return RANKS.all(len(guard.launches) <= sum(allowed)) and not RANKS.any(case.mismatch(returned, arguments))


def _call(
    candidate: Candidate,
    case: Case,
    arguments: tuple[Any, ...],
    guard: Guard,
    enclose: Callable[[list[Any]], AbstractContextManager[None]],
) -> Any:
    TAP.enclose = enclose
    try:
        return guard.call(candidate, arguments, f"seeing what its launches do on {case.where}")
    finally:
        TAP.enclose, TAP.suppress = None, False


def _equal(now: torch.Tensor, old: torch.Tensor) -> bool:
    """But for a cast."""
    if now.numel() != old.numel():
        return False
    a, b = now.flatten(), old.flatten().to(now.dtype)
    if a.element_size() == 1:
        a, b = a.view(torch.uint8), b.view(torch.uint8)
    return bool(((a == b) | ((a != a) & (b != b))).all())
