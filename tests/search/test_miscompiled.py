"""Right kernels into which Triton 3.6's assembler puts a race."""

import asyncio
from dataclasses import replace

import pytest
import triton

from harness import Harness, Status, load_task
from search import load_trace
from search.domains.examiner import Examiner
from search.driver.driver import Driver, Options
from search.record.trial import Trial
from tests.gallery.case import edited
from tests.support import scripted_sampler

pytestmark = [
    pytest.mark.slow,
    pytest.mark.internals,
    pytest.mark.skipif(not triton.__version__.startswith("3.6."), reason="Triton 3.8 works around the fault"),
]
SHAPE = (4096, 4096, 4096)
TASK = replace(load_task("matmul"), shapes=(SHAPE,))
NEGATED = edited(TASK.seed, "acc += tl.dot(a, b)", "acc = tl.dot(-a, b, acc)", "acc.to(", "(-acc).to(")
RACY, ALSO_RACY = (edited(NEGATED, "64, 64, 32", f"128, 128, {depth}") for depth in (32, 64))


def test_a_candidate_is_refused_but_a_seed_is_not(tmp_path):
    options = Options(tmp_path, trials=3, device="cpu", own_sampler=scripted_sampler([ALSO_RACY, TASK.seed]))
    assert asyncio.run(Driver(TASK, RACY, options).run()).verified
    rows = {row["source"]: row for row in load_trace(tmp_path).to_pylist()}
    assert [rows[at]["status"] for at in (RACY, ALSO_RACY, TASK.seed)] == ["ok", "compile_error", "ok"]
    assert "overwrite the first operand" in rows[ALSO_RACY]["reason"]


@pytest.mark.parametrize(("seed", "is_served"), [(TASK.seed, False), (ALSO_RACY, True)], ids=["sound", "racy"])
def test_a_winner_gets_no_size_at_which_it_has_a_race_that_the_seed_lacks(seed, is_served):
    async def cost():
        with Harness(TASK, "cpu") as harness:
            await harness.start()
            first = Trial(0, (), 0, "", SHAPE, seed, "", Status.OK)
            examiner = Examiner(harness, seed, seed, "run", first)
            await examiner.start(axes=(0, 1, 2))
            return await examiner.costs([await examiner.sketch(RACY, first)], SHAPE)

    assert (asyncio.run(cost()) != [None]) == is_served
