"""What a move is: the actions that it can take on a file, and the file that each of them gives."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from search.ir.errors import NotApplicable
from search.moves.action import Action


@dataclass(frozen=True)
class Promise:
    """Where in a profile a move is likely to pay, and so is tried before any knob. By default: on any heavy kernel."""

    torch_ops: str = ""
    """A pattern for the torch operators whose time it saves."""
    convolutions: bool = False
    """Also on torch's convolutions, where an action's target is one."""
    few_programs: bool = False
    """Only on a launch that leaves much of the card idle."""
    short_kernels: bool = False
    """Only where the launches are so short that their latency counts."""
    products: bool = False
    """Only in a kernel with a `tl.dot`."""
    after: int = 0
    """The trials that a shape has first."""
    is_last: bool = False
    """Whether no rewrite can follow it. Until it is due, it is then not tried by chance either."""


CONVOLUTION = "convolution"
"""With a number, the target of an action on a convolution of torch's."""
ON_CONVOLUTIONS = Promise(torch_ops="conv")
ON_TUNED_PRODUCTS = Promise(products=True, after=20)
"""For a move that takes a few percent off a product, which shows only once its tiles are about right."""


@dataclass(frozen=True)
class Move:
    name: str
    summary: str
    plan: Callable[[str], Iterable[Action]]
    """If there is none, it raises `NotApplicable` with the reason."""
    take: Callable[[str, Action], str]
    """The action may come from another file. It raises `NotApplicable` if it is not legal on this one."""
    weight: float = 1.0
    """How often to try it before the run has learned anything."""
    structural: bool = False
    retune: bool = False
    """Whether it often pays only once the knobs are tuned again."""
    lossy: bool = False
    promise: Promise | None = None
    capability: int | None = None
    """The one kind of GPU on which its result runs, such as 90. Triton's interpreter cannot run it."""

    def actions(self, source: str) -> Sequence[Action]:
        return _actions(self, source)

    def variants(self, source: str) -> list[str]:
        """The files that its actions give."""
        found: dict[str, None] = {}
        for action in self.actions(source):
            with suppress(NotApplicable):
                found[self.take(source, action)] = None
        return [variant for variant in found if variant != source]

    def why_not(self, source: str) -> str:
        """Empty if it applies."""
        try:
            return "" if next(iter(self.plan(source)), None) else "it finds no change to make that fits on a GPU"
        except NotApplicable as reason:
            return str(reason)


@lru_cache(maxsize=1024)
def _actions(move: Move, source: str) -> tuple[Action, ...]:
    try:
        return tuple(move.plan(source))
    except NotApplicable:
        return ()
