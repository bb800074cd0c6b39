"""Equal programs get equal moves."""

from collections import Counter
from random import Random

import pytest

from search.moves import MOVES, replay
from tests.mutants import is_short
from tests.respell import CHANGES, respelled
from tests.search.test_host_moves import SOURCES as WITH_HOST_WORK
from tests.search.test_plain_pointers import SOURCES as BLOCK_POINTERS
from tests.search.test_structural import CHAINS, MOVE, SOURCE, TASK, assert_right, moved

PROGRAMS = SOURCE | {f"host {at}": source for at, source in enumerate(WITH_HOST_WORK)}
PROGRAMS |= {f"block pointers {name}": source for name, source in BLOCK_POINTERS.items()}
PROGRAMS |= {f"{name}, {moves}": (name, " ".join(moves.split()[:2])) for name, moves in CHAINS}


def actions_of(source):
    """With their conditions. A hint's knob is named by its place in the text, so only its values can agree."""
    return {
        move.name: Counter(at.arguments[0][1] if move.name == "hint" else at.to_json() for at in move.actions(source))
        for move in MOVES
    }


@pytest.mark.parametrize(
    "name", [at if is_short(SOURCE.get(at, "")) else pytest.param(at, marks=pytest.mark.slow) for at in PROGRAMS]
)
def test_a_respelled_kernel_gets_the_same_actions(name):
    source = PROGRAMS[name] if isinstance(PROGRAMS[name], str) else moved(*PROGRAMS[name])
    wanted = actions_of(source)
    for seed in range(2):
        other, changes = respelled(source, Random(f"{name} {seed}"), 12)
        assert actions_of(other) == wanted, (changes, other)


def test_every_kind_of_respelling_is_made():
    made = {change for name in ("matmul", "attention") for change in respelled(SOURCE[name], Random(0), 40)[1]}
    assert made == {change.__name__ for change in CHANGES}


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("name", "moves"), list(dict(CHAINS).items()))
def test_actions_that_are_replayed_on_a_respelled_kernel_keep_its_result(name, moves, device):
    source, (other, _) = SOURCE[name], respelled(SOURCE[name], Random(name), 12)
    for move in moves.split():
        action = MOVE[move].actions(source)[0]
        source, other = replay(action, source), replay(action, other)
    assert_right(TASK[name], {moves: other}, device)
