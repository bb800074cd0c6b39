"""A worker's place among the cards, and among the ranks of a task for several GPUs."""

from dataclasses import dataclass

ANOTHER_RANK = "another rank failed"
"""The reason that a rank gives when it has nothing to report of its own."""


@dataclass(frozen=True)
class Seat:
    cards: tuple[int, ...] = ()
    """One for each rank, counting among the visible ones. With none, all stay visible."""
    rank: int = 0
    size: int = 1
    meeting: str = ""
    """The name of the file in which the ranks find each other."""

    @property
    def visible(self) -> list[int]:
        """A rank sees its peers' cards too, or it could not reach their memory."""
        return list(dict.fromkeys(self.cards))

    @property
    def device(self) -> int:
        """Its own card's place in `visible`."""
        return self.visible.index(self.cards[self.rank]) if self.cards else 0


ANYWHERE = Seat()
