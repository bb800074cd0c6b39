"""What the loop asks of a sampler."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Protocol, runtime_checkable

from harness.values.verdict import Shape
from search.moves import Action, Move
from search.record.trial import Trial
from search.spaces.space import Space

# What the trace calls the moves that no sampler makes.
AGENT, CCCL, DRAFT, WARM_START = "agent", "cccl", "draft", "warm_start"
DROP_CONFIG = "drop_config"


@dataclass(frozen=True)
class Proposal:
    source: str
    shape: Shape
    move: str
    parents: tuple[int, ...] = ()
    generation: int = 0
    """0 for the seed, as written or repaired. It is judged however often it has been before."""
    action: Action | None = None
    """What makes it of its first parent, where a move did."""

    @staticmethod
    def of(source: str, shape: Shape, move: str, parents: Sequence[Trial], action: Action | None = None) -> "Proposal":
        generation = 1 + max(parent.generation for parent in parents)
        return Proposal(source, shape, move, tuple(parent.trial for parent in parents), generation, action)


class Sampler(Protocol):
    def observe(self, trial: Trial) -> None:
        """Called for every trial in order, those of a resumed run first. Each shape's first right one is the seed."""

    def propose(self, shape: Shape) -> Proposal | None:
        """The next candidate for a shape; None if there is nothing to change."""


@runtime_checkable
class Steerable(Protocol):
    def steer(self, space: Space) -> None:
        """Called once, before any trial. A sampler without this has its proposals moved into the space instead."""


@runtime_checkable
class Impatient(Protocol):
    def glimpse(self, trial: Trial) -> None:
        """A challenger's first time, before its duel and gate. It has no number yet, and is observed later."""


@runtime_checkable
class Forward(Protocol):
    def promising(self, shape: Shape) -> Proposal | None:
        """A candidate that should go ahead of all others, an autotuner's own configs included."""


SamplerFactory = Callable[[Random, Sequence[Move]], Sampler]
