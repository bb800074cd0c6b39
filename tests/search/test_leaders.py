"""The queue of challengers, behind gates that end when the test says."""

import asyncio
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

from harness import Status, Verdict
from search.loop.leaders import Leaders
from search.record.trial import Trial


class Arena:
    """A trial is known by its microseconds."""

    survey = SimpleNamespace(timed=False)

    def __init__(self):
        self.leaders, self.tasks, self.gated, self.recorded = Leaders(self), {}, [], []
        self.verdicts = defaultdict(asyncio.Future)

    async def gate(self, source, *_, **__):
        self.gated.append(int(source))
        return await self.verdicts[int(source)]

    def record(self, trial):
        self.leaders.observe(trial)
        self.recorded.append((trial.cost, trial.leader))
        return trial

    async def enter(self, *costs):
        for cost in costs:
            trial = Trial(-1, (), 0, "tile", (1,), str(cost), str(cost), Status.OK, estimate=cost)
            self.tasks[cost] = asyncio.create_task(self.leaders.challenge(trial, self.record))
        await self.settle()

    async def end(self, cost, status=Status.OK):
        self.verdicts[cost].set_result(Verdict(status))
        await self.settle()

    async def settle(self):
        for _ in range(20):
            await asyncio.sleep(0)


def test_those_that_a_new_leader_beats_do_not_wait_for_the_next_gate():
    async def play():
        arena = Arena()
        await arena.enter(100, 120, 90, 110, 80)
        await arena.end(100)
        assert arena.gated == [100, 80]
        assert arena.recorded == [(100, True), (120, False), (110, False)]
        assert (arena.leaders.challengers, arena.leaders.contests) == (2, 1)

    asyncio.run(play())


def test_the_next_fastest_goes_when_a_challenger_fails_or_is_cancelled():
    async def play():
        arena = Arena()
        await arena.enter(100, 95, 70, 90, 80)
        await arena.end(100, Status.WRONG)
        arena.tasks[80].cancel()
        arena.tasks[70].cancel()
        await arena.settle()
        await arena.end(90)
        assert arena.gated == [100, 70, 90]
        assert arena.recorded == [(100, False), (90, True), (95, False)]
        assert (arena.leaders.challengers, arena.leaders.contests) == (0, 0)

    asyncio.run(play())


def test_only_a_challenger_that_is_far_ahead_is_worth_waiting_for():
    async def play():
        arena, found = Arena(), []
        await arena.enter(100)
        await arena.end(100)
        arena.leaders.best[(1,)] = replace(arena.leaders.best[(1,)], gate_s=3.0)
        for step in (arena.enter(90), arena.enter(50), arena.end(90, Status.WRONG), arena.end(50)):
            await step
            found.append(arena.leaders.patience_s)
        assert found == [0, 6, 6, 0]

    asyncio.run(play())


def test_the_three_fastest_of_an_autotuner_s_configs_are_kept():
    leaders = Arena().leaders
    for cost in (120, 90, 130, 100, 110):
        leaders.observe(Trial(-1, (), 1, "pin_config", (1,), str(cost), str(cost), Status.OK, estimate=cost))
    assert [at.cost for at in leaders.pinned[1,]] == [90, 100, 110]
