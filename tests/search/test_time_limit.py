"""`--time` covers the run's ending too."""

import asyncio
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from harness import load_task
from search.domains.finish import CUT_SHORT
from search.domains.keeper import Keeper
from search.driver.driver import Driver, Options
from tests.support import RELU, scripted_sampler

TASK = load_task(RELU)


def run(folder, **limits):
    options = Options(folder, device="cpu", own_sampler=scripted_sampler([TASK.seed]))
    driver = Driver(TASK, TASK.seed.replace("1024", "32"), replace(options, **limits))
    return asyncio.run(driver.run(on_signals=False))


@pytest.mark.slow
def test_domains_stop_growing_when_the_time_is_up_and_grow_on_resuming(tmp_path):
    run(tmp_path, trials=2)
    (tmp_path / "summary.json").unlink()
    late, resumed = run(tmp_path, time=1, began=time.monotonic() - 9), run(tmp_path, trials=2)
    assert (late.verified, CUT_SHORT in late.notes, ".." in late.domains[0]) == (True, True, False)
    assert (CUT_SHORT in resumed.notes, ".." in resumed.domains[0]) == (False, True)


def test_domains_leave_time_for_the_last_checks(tmp_path, monkeypatch):
    deadlines, began = [], time.monotonic()

    async def finish(keeper, summary, deadline):
        deadlines.append(deadline - began)
        return summary

    monkeypatch.setattr(Keeper, "finish", finish)
    monkeypatch.setattr(Keeper, "last_checks_s", lambda _: 300)
    run(tmp_path, trials=1, time=1_000, began=began)
    assert deadlines == [pytest.approx(702)]


def test_domains_leave_time_for_the_last_size_to_compile(tmp_path, monkeypatch):
    reserves = []

    async def finish(keeper, summary, deadline):
        reserves.append(keeper.last_checks_s())
        (history,) = keeper._leaders.history.values()
        history.append(replace(history[0], compile_s=100.0))
        reserves.append(keeper.last_checks_s())
        return summary

    monkeypatch.setattr(Keeper, "finish", finish)
    run(tmp_path, trials=1)
    assert reserves[1] - reserves[0] == pytest.approx(100)


def test_no_time_is_kept_for_a_gate_s_wait_for_busy_workers(tmp_path, monkeypatch):
    reserves = []

    async def finish(keeper, summary, deadline):
        leaders, harness = keeper._leaders, keeper._harness
        ((shape, seed),) = leaders.best.items()
        harness.survey, leaders.best[shape] = replace(harness.survey, timed=True), replace(seed, gate_s=1_000.0)
        for judged_s in (100, 200):
            leaders.gated[seed.source, shape] = replace(leaders.gated[seed.source, shape], seconds=judged_s)
            reserves.append(keeper.expected_s())
        leaders.gated.clear()
        reserves.append(keeper.expected_s())
        return summary

    monkeypatch.setattr(Keeper, "finish", finish)
    run(tmp_path, trials=1)
    assert reserves == pytest.approx([300, 600, 3_000], abs=5)


def test_a_model_with_a_quick_gate_still_gets_seconds_to_end_on_a_gpu(tmp_path, monkeypatch):
    reserves = []

    async def finish(keeper, summary, deadline):
        harness = keeper._harness
        for is_model, timed in ((True, True), (True, False), (False, True)):
            keeper._harness = SimpleNamespace(
                task=SimpleNamespace(is_model=is_model, ranges=()), survey=replace(harness.survey, timed=timed)
            )
            reserves.append(keeper.expected_s())
        return summary

    monkeypatch.setattr(Keeper, "finish", finish)
    monkeypatch.setattr(Keeper, "_checks_s", lambda _: 1.0)
    run(tmp_path, trials=1)
    assert reserves == [9, 1, 1]


def test_the_search_leaves_time_for_the_ending_but_keeps_half(tmp_path, monkeypatch):
    shares = []

    async def search(driver, loop, deadline):
        shares.append((deadline() - driver.options.began) / driver.options.time)
        return "time"

    monkeypatch.setattr(Driver, "_search", search)
    for expected_s in (2_000, 1e9):
        monkeypatch.setattr(Keeper, "expected_s", lambda _, seconds=expected_s: seconds)
        run(tmp_path, time=10_000)
    assert [round(share, 1) for share in shares] == [0.8, 0.5]
