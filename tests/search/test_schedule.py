from types import SimpleNamespace

import pytest

from harness import Status
from harness.values.card import typical_card
from search.evolve import Proposal
from search.loop.schedule import Schedule
from search.record.trial import Trial


def fruitless_trials(shapes, throughput, latency_us=100, copied=2960e9):
    """How many trials follow the first leaders, if none of them gains."""
    survey = SimpleNamespace(timed_shapes=[(n,) for n in range(shapes)], timed=True, card=typical_card("sm_90"))
    survey.copied_bytes_per_s = copied
    schedule, count = Schedule(survey, "GB/s"), 0

    def observe(shape, leader):
        figures = {"latency_us": latency_us, "throughput": throughput, "leader": leader}
        schedule.observe(Trial(count, **vars(Proposal("", shape, "tile")), khash="", status=Status.OK, **figures))

    for shape in survey.timed_shapes:
        observe(shape, leader=True)
    while (shape := schedule.next_shape(go_on=False)) is not None:
        observe(shape, leader=False)
        count += 1
    return count


@pytest.mark.parametrize(("shapes", "slow", "at_the_limit"), [(1, 150, 150), (3, 450, 150), (5, 750, 200)])
def test_shapes_at_the_memorys_limit_share_their_patience(shapes, slow, at_the_limit):
    assert (fruitless_trials(shapes, 2000), fruitless_trials(shapes, 3000)) == (slow, at_the_limit)


def test_the_memorys_limit_is_what_this_card_was_seen_to_copy():
    assert [fruitless_trials(3, 2800, copied=rate) for rate in (2800e9, 2960e9)] == [150, 450]


def test_a_kernel_that_reads_only_a_few_of_its_experts_is_not_taken_to_be_at_the_limit():
    assert [fruitless_trials(3, rate) for rate in (3150, 12_000)] == [150, 450]


def test_a_call_whose_data_stays_in_l2_is_not_held_to_the_memorys_limit():
    assert fruitless_trials(3, 3000, latency_us=5) == 450
