"""What a GPU worker keeps for a timed shape: two sets of inputs with their answers, and the buffers to pass."""

import torch

from harness.candidate.ranks import RANKS
from harness.check.memory import Arguments, checksum
from harness.check.oracle import Case
from harness.check.problem import Problem
from harness.values.verdict import Shape


class Fixture:
    def __init__(self, problem: Problem, shape: Shape) -> None:
        self.cases = [Case(problem, shape, timed=True) for _ in range(2)]
        self.buffers = Arguments()
        self.graph_buffers = Arguments()
        """All graphs share them. On an H100, a short kernel's atomics take 0.1 µs more at one address than another."""
        self.size = sum(tensor.untyped_storage().nbytes() for tensor in self._tensors())
        self._checksum = checksum(self._tensors())

    def unseen_case(self) -> Case:
        """Where there is no room for a third, it takes the place of the first."""
        problem, shape = self.cases[0].problem, self.cases[0].shape
        if not problem.is_huge(shape):
            return Case(problem, shape, timed=True)
        self.cases[0] = self.cases[1]
        self.cases[0] = Case(problem, shape, timed=True)
        self._checksum = checksum(self._tensors())
        return self.cases[0]

    def is_intact(self) -> bool:
        """A wild write by one candidate must not make the next one look wrong."""
        return checksum(self._tensors()) == self._checksum

    def _tensors(self) -> list[torch.Tensor]:
        return [tensor for case in self.cases for tensor in case.tensors()]


class Fixtures:
    """The most recently used fixtures that fit in a share of the card's memory."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._held: dict[tuple[Problem, Shape], Fixture] = {}

    def get(self, problem: Problem, shape: Shape) -> Fixture:
        fixture = self._held.pop((problem, shape), None)
        while self._held and self.size > self._budget:
            del self._held[next(iter(self._held))]
        self._held[problem, shape] = fixture if RANKS.all(fixture) and fixture else Fixture(problem, shape)
        return self._held[problem, shape]

    def clear(self) -> None:
        self._held.clear()

    def drop_damaged(self) -> bool:
        damaged = [key for key, fixture in self._held.items() if not fixture.is_intact()]
        for key in damaged:
            del self._held[key]
        return bool(damaged)

    @property
    def size(self) -> int:
        return sum(at.size + at.buffers.size + at.graph_buffers.size for at in self._held.values())
