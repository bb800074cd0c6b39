"""A fault in one move must not cost a search its results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from search.ir.errors import NotApplicable
from search.moves.action import Action
from search.moves.move import Move


def contained(move: Move, report: Callable[[str], None]) -> Move:
    """Where the move raises an error of its own, this one does not apply, and reports the first such error."""
    faults: list[Exception] = []

    @contextmanager
    def watched() -> Iterator[None]:
        try:
            yield
        except NotApplicable:
            raise
        except Exception as error:
            if not faults:
                faults.append(error)
                report(f"The move {move.name} has a fault, and was skipped where that showed: {error!r}.")
            raise NotApplicable(repr(error)) from error

    @watched()
    def plan(source: str) -> Sequence[Action]:
        return tuple(move.plan(source))

    return replace(move, plan=plan, take=watched()(move.take))
