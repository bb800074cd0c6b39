import asyncio

import pytest

from harness import Harness, load_task
from harness.values.probe import EVAL, TRAIN, Agreement, Probe
from tests.gallery import GROUPS
from tests.gallery.case import edited
from tests.seeds import PROBLEM, SOLUTION

CASES = {case.name: case for group in GROUPS.values() for case in group}
TIES, COMPARED = CASES["ties from the last to the first"], CASES["truncated, where the task's compare allows it"]
ROUNDED = edited(COMPARED.source, "scaled.to(", "libdevice.rint(scaled).to(")


@pytest.mark.parametrize(
    ("right", "seed", "wrong", "shape"),
    [
        (TIES, TIES.task.seed, "tied values dropped, in any order", (64, 1024, 6)),
        (COMPARED, ROUNDED, "halved, under the task's compare", (48, 700)),
    ],
    ids=["ties", "the task's compare"],
)
def test_a_winner_may_differ_from_its_seed_where_the_reference_allows_it(right, seed, wrong, shape):
    async def agreements():
        with Harness(right.task, "cpu") as harness:
            await harness.start()
            found = await harness.compare(seed, [right.source, CASES[wrong].source], Probe(shape, shape))
            return [comparison.agreement for comparison in found]

    assert asyncio.run(agreements()) == [Agreement.SAME, Agreement.DIFFERENT]


def test_the_reference_speaks_for_another_mode_only_where_the_seed_still_follows_it(tmp_path):
    """Each is within the tolerance of the reference, and they are nearly twice that far apart."""
    (tmp_path / "problem.py").write_text(PROBLEM)
    seed, winner = (edited(SOLUTION, "return y", f"return (y * (1 {sign} 3e-5))") for sign in "+-")
    turned = edited(winner, "(y * (1 - 3e-5))", "(y * (1 - 3e-5)).T.contiguous().T")
    # This one stays with the reference as it was built, whatever its own mode.
    stubborn = edited(
        winner, "self.scan(self.norm(x))", "self.scan(torch.nn.functional.batch_norm(x, None, None, training=True))"
    )
    shape = (24, 40)

    async def agreements():
        with Harness(load_task(tmp_path / "problem.py"), "cpu") as harness:
            await harness.start()
            asked = [(winner, {}), (winner, {"mode": TRAIN}), (turned, {}), (stubborn, {"mode": EVAL})]
            return [(await harness.compare(seed, [at], Probe(shape, shape, **how)))[0] for at, how in asked]

    as_built, in_training, transposed, in_eval = asyncio.run(agreements())
    assert (as_built.agreement, in_training.agreement) == (Agreement.SAME, Agreement.SAME)
    assert (transposed.agreement, in_eval.agreement) == (Agreement.DIFFERENT, Agreement.DIFFERENT)
    assert "the strides of output 0" in transposed.reason


def test_buffers_may_be_as_far_apart_as_two_right_ones_and_no_further(tmp_path):
    (tmp_path / "problem.py").write_text(PROBLEM)
    shape, lines = (24, 40), "y = self.norm(x)\n        self.norm.running_var *= {}\n        return self.scan(y) * {}"
    seed, *others = (
        edited(SOLUTION, "return self.scan(self.norm(x))", lines.format(1 + in_buffer, 1 + in_result))
        for in_buffer, in_result in [(3e-5, 3e-5), (-3e-5, -3e-5), (1e-3, -3e-5)]
    )

    async def agreements():
        with Harness(load_task(tmp_path / "problem.py"), "cpu") as harness:
            await harness.start()
            return [at.agreement for at in await harness.compare(seed, others, Probe(shape, shape))]

    assert asyncio.run(agreements()) == [Agreement.SAME, Agreement.DIFFERENT]


def test_a_running_mean_that_holds_only_rounding_is_judged_by_its_variance(tmp_path):
    (tmp_path / "problem.py").write_text(PROBLEM)
    shape, lines = (24, 40), "y = self.norm(x)\n        self.norm.running_mean.fill_({})\n        return self.scan(y)"
    seed, *others = (
        edited(SOLUTION, "return self.scan(self.norm(x))", lines.format(mean)) for mean in (8e-8, -2e-10, 1e-3)
    )

    async def agreements():
        with Harness(load_task(tmp_path / "problem.py"), "cpu") as harness:
            await harness.start()
            return [at.agreement for at in await harness.compare(seed, others, Probe(shape, shape))]

    assert asyncio.run(agreements()) == [Agreement.SAME, Agreement.DIFFERENT]
