"""Moves as data, and the guards that their conditions make."""

from types import SimpleNamespace

import pytest

from search.domains.relax import without_fallbacks
from search.ir.graph import graph_of
from search.moves import MOVES, Action, NotApplicable, replay
from search.rewrite.guards import guards
from search.sites.sites import knob_values, with_knobs
from search.source.program import program_of
from tests.gallery.case import edited
from tests.search.test_structural import MOVE, SOURCE, TASK, assert_right, moved


@pytest.mark.parametrize("name", ["rmsnorm", "attention", "matmul/strided", "sum/pointer_walk"])
def test_an_action_comes_back_whole_from_its_json(name):
    actions = [action for move in MOVES for action in move.actions(SOURCE[name])]
    read = [Action.from_json(action.to_json()) for action in actions]
    assert len(set(actions)) == len(actions) > 5
    assert [(at, at.requires) for at in read] == [(at, at.requires) for at in actions]


def test_an_action_is_replayed_on_another_parent():
    seed = SOURCE["layernorm"]
    action = MOVE["pipeline"].actions(seed)[1]
    assert (action.kernel, str(action)) == ("layernorm_kernel", "loop 2")
    other = with_knobs(moved(seed, "constexpr drop_masks"), {"BLOCK": 256})
    loops = [line for line in replay(action, other).split("\n") if "for " in line]
    assert ["num_stages" in line for line in loops] == [False, True, False]
    knob = MOVE["num_warps"].actions(seed)[0]
    assert knob_values(replay(knob, other)) == knob_values(other) | knob.knobs


@pytest.mark.parametrize(
    ("action", "says"),
    [
        (Action("pipeline", "layernorm_kernel", "loop 9"), "no loop 9"),
        (Action("pipeline", "other", "loop 1"), "no kernel called other"),
        (Action("persistent", "layernorm_kernel", "", (("programs_per_sm", 3),)), "those arguments"),
        (Action("tile", "", "knobs", (("BLOCK_M", 64),)), "no knob called BLOCK_M"),
        (Action("descriptors", "layernorm_kernel", "", (("stores", True),)), "no tl.dot"),
        (Action("levitate"), "no move called levitate"),
    ],
)
def test_an_action_that_is_not_legal_on_a_file_says_why(action, says):
    with pytest.raises(NotApplicable, match=says):
        replay(action, SOURCE["layernorm"])


@pytest.mark.parametrize(
    ("name", "move", "some"),
    [
        ("rmsnorm", "whole_row", "0 < N <= 32768"),
        ("attention", "late_scale", "scale > 0"),
        ("matmul/strided", "descriptors", "lk == 1"),
    ],
)
def test_a_guard_is_read_back_as_the_conditions_of_its_action(name, move, some):
    action = MOVE[move].actions(SOURCE[name])[0]
    (guard,) = guards(graph_of(program_of(replay(action, SOURCE[name]))))
    assert some in map(str, action.requires)
    assert [at.kind for at in guard.conditions.values()] == [at.kind for at in action.requires]


def test_a_guard_goes_only_where_the_domain_implies_its_conditions():
    def is_dropped(source):
        launch = SimpleNamespace(kernel="attention_kernel")
        trace = SimpleNamespace(launches=[launch])
        return "_fallback[" not in without_fallbacks(source, {(1,): trace})

    guarded = moved("attention", "late_scale")
    passed_in = edited(SOURCE["attention"], "def run(q, k, v", "def run(q, k, v, scale", "D**-0.5", "scale")
    assert is_dropped(guarded)
    assert not is_dropped(moved(passed_in, "late_scale"))
    assert not is_dropped(edited(guarded, "D**-0.5 > 0", "N != 77"))


LAUNCH = "    rmsnorm_kernel[(M,)](x, w, y, N, 1e-6, BLOCK=BLOCK)"
STARS = {
    "a tuple": "    args = (x, w, y, N, 1e-6, BLOCK)\n    rmsnorm_kernel[(M,)](*args)",
    "two lists": "    tensors, numbers = [x, w, y], [N, 1e-6]\n    rmsnorm_kernel[(M,)](*tensors, *numbers, BLOCK)",
    "a wrapper's": "    def launch(*args):\n        rmsnorm_kernel[(args[0].shape[0],)](*args, BLOCK=BLOCK)\n"
    "    launch(x, w, y, N, 1e-6)",
}


@pytest.mark.parametrize("launch", STARS.values(), ids=STARS)
def test_a_launch_with_starred_arguments_gets_the_same_knobs_and_moves(launch):
    seed, source = SOURCE["rmsnorm"], edited(SOURCE["rmsnorm"], LAUNCH, launch)
    assert knob_values(source) == knob_values(seed)
    assert [move.actions(source) for move in MOVES] == [move.actions(seed) for move in MOVES]


@pytest.mark.slow
def test_a_launch_with_starred_arguments_is_rewritten_right():
    sources = {name: with_knobs(edited(SOURCE["rmsnorm"], LAUNCH, at), {"BLOCK": 512}) for name, at in STARS.items()}
    assert_right(TASK["rmsnorm"], {name: moved(source, "whole_row rows") for name, source in sources.items()}, "cpu")


def test_a_list_that_is_changed_before_the_launch_is_not_trusted():
    launch = "    args = [x, w, y, 1, 1e-6]\n    args[3] = N\n    rmsnorm_kernel[(M,)](*args, BLOCK=BLOCK)"
    assert "cannot tell what the launch" in MOVE["whole_row"].why_not(edited(SOURCE["rmsnorm"], LAUNCH, launch))
