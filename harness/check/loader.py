"""Loads candidates for a problem. Where names do not say which weight is which, it tries a guess."""

from enum import Enum, auto
from functools import partial

from harness.candidate.module import Candidate
from harness.candidate.siblings import SIBLINGS
from harness.check.call import guarded_call
from harness.check.memory import Arguments
from harness.check.oracle import Case
from harness.check.problem import Problem
from harness.hooks.autotuners import hasten_autotuners
from harness.values.leniency import MAX_ERROR
from harness.values.verdict import Shape


class _Guess(Enum):
    NONE = auto()
    BY_SHAPE = auto()
    SQUARES_TRANSPOSED = auto()


class Loader:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._guesses: dict[str, _Guess] = {}
        """By what a solution's weights lack, which its mutants have in common with it."""

    def load(self, source: str, shape: Shape) -> Candidate:
        """A guess is tried at this shape. It would spoil a weight that the solution derived from the right one."""
        candidate = self._built(source, _Guess.NONE)
        if candidate.has_known_weights:
            return candidate
        for guess in _Guess:
            if candidate.weights not in self._guesses and self._is_near(self._built(source, guess), shape):
                self._guesses[candidate.weights] = guess
        guess = self._guesses.get(candidate.weights, _Guess.NONE)
        return candidate if guess is _Guess.NONE else self._built(source, guess)

    def _built(self, source: str, guess: _Guess) -> Candidate:
        problem = self._problem
        SIBLINGS.provide(problem.task.modules)
        candidate = Candidate(source, problem.task.entry, problem.device, problem.recipe, problem.is_random)
        if guess is not _Guess.NONE and problem.recipe:
            candidate.guess_weights(problem.recipe, turns_squares=guess is _Guess.SQUARES_TRANSPOSED)
        return candidate

    def _is_near(self, candidate: Candidate, shape: Shape) -> bool:
        hasten_autotuners(vars(candidate.module))
        call = guarded_call(candidate, case := Case(self._problem, shape), Arguments())
        return not case.mismatch(call.returned, call.arguments, partial(max, MAX_ERROR))
