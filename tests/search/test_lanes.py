import pytest

from harness import Status
from search.evolve import Proposal
from search.loop.lanes import Lanes
from search.record.trial import Trial


def lanes_after(seconds, judges=1):
    lanes = Lanes()
    for compile_s, judge_s in seconds:
        given = vars(Proposal("", (1,), "tile"))
        lanes.observe(Trial(0, **given, khash="", status=Status.OK, compile_s=compile_s, judge_s=judge_s))
    return lanes.count(14 * judges, judges)


@pytest.mark.parametrize(("judge_s", "judges", "expected"), [(0.01, 1, 21), (0.25, 1, 9), (2, 1, 4), (0.25, 4, 36)])
def test_a_slow_judge_gets_no_long_queue(judge_s, judges, expected):
    assert lanes_after([(1, judge_s)] * 10, judges) == expected


def test_trials_that_never_reach_a_judge_keep_the_compile_workers_busy():
    assert lanes_after([]) == lanes_after([(1, 0)] * 10) == 21


def test_neither_one_slow_verdict_nor_an_early_phase_counts_for_long():
    assert lanes_after([(1, 0.01)] * 9 + [(1, 15)]) == lanes_after([(1, 2)] * 100 + [(1, 0.01)] * 32) == 21
