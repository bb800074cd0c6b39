import asyncio
from dataclasses import replace

import pytest

from harness import Harness, Status, UsageError, Verdict, evaluate, load_task
from harness.client.admission import advise, fit_to_seed
from harness.values.leniency import Leniency
from tests.gallery.case import TASKS, edited
from tests.support import RELU

SEED = load_task(RELU).seed
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def off_by(error):
    return edited(SEED, "tl.maximum(x, 0.0)", f"tl.maximum(x, 0.0) * {1 + error}")


@pytest.mark.parametrize("device", DEVICES)
def test_a_tf32_seed_is_told_the_tolerance_that_admits_it(device):
    task = load_task(TASKS / "sgemm")
    source = edited(task.seed, '"ieee"', '"tf32"')
    verdict = evaluate(task, source, device=device)
    assert (verdict.status, verdict.waive) == (Status.WRONG, ())
    assert 1e-3 <= verdict.tolerance <= 2e-2
    assert f"--tolerance {verdict.tolerance:g}" in verdict.reason
    assert evaluate(task, source, device=device, tolerance=verdict.tolerance).ok


@pytest.mark.parametrize(
    ("source", "waive"),
    [
        (edited(SEED, "tl.maximum(x, 0.0)", "tl.where(x > 50, 0.0, tl.maximum(x, 0.0))"), ("large",)),
        (edited(SEED, "torch.empty_like(x)", "x"), ("inplace",)),
        (off_by(0.5), ()),
    ],
)
def test_what_no_tolerance_admits(source, waive):
    verdict = evaluate(RELU, source, device="cpu")
    assert (verdict.status, verdict.tolerance, verdict.waive) == (Status.WRONG, None, waive)
    assert ("would admit" in verdict.reason) == bool(waive)


@pytest.mark.parametrize("stand_in", [None, off_by(0.9)], ids=["alone", "after a wrong stand-in"])
def test_a_mutant_may_not_be_much_less_accurate_than_an_admitted_seed(stand_in):
    async def statuses():
        with Harness(replace(load_task(RELU), leniency=Leniency(0.5)), "cpu") as harness:
            await harness.start()
            before = await harness.gate(off_by(0.02))
            await fit_to_seed(harness, off_by(0.001), stand_in=stand_in)
            return [before.status] + [(await harness.gate(off_by(error))).status for error in (0.001, 0.0015, 0.02)]

    assert asyncio.run(statuses()) == ["ok", "ok", "ok", "wrong"]


def test_advice_holds_for_an_error_that_differs_between_calls():
    """Only every fourth call on the largest shape shows the whole of it."""
    body = "    launch(x, y)\n    y[-1:].add_(0.004 * (len(x) > 4000 and next(calls) % 4 == 3))\n"
    counting = "import itertools, triton\ncalls = itertools.count()\n"
    source = edited(off_by(0.0004), "    launch(x, y)\n", body, "import triton\n", counting)
    verdict = evaluate(RELU, source, device="cpu", waive=["tiny", "negative", "zero-row"])
    assert verdict.tolerance >= 0.005
    assert evaluate(RELU, source, device="cpu", tolerance=verdict.tolerance, waive=verdict.waive).ok


def test_the_options_in_force_are_never_advised():
    async def advised():
        with Harness(replace(load_task(RELU), leniency=Leniency(0.1)), "cpu") as harness:
            await harness.start()
            await fit_to_seed(harness, off_by(0.004))
            return await advise(harness, off_by(0.004), Verdict(Status.WRONG, "it failed once"))

    assert asyncio.run(advised()) == Verdict(Status.WRONG, "it failed once")


@pytest.mark.parametrize("device", DEVICES)
def test_a_seed_whose_error_depends_on_the_draw_passes_the_limit_that_it_set(device):
    factor = "(1 + tl.where(tl.max(x) > 50, tl.exp2(-12 + tl.abs(tl.load(x_ptr)) % 8), 0.0))"
    seed = edited(SEED, "tl.maximum(x, 0.0)", f"tl.maximum(x, 0.0) * {factor}")

    async def fitted():
        with Harness(replace(load_task(RELU), leniency=Leniency(0.2)), device) as harness:
            await harness.start()
            await fit_to_seed(harness, seed)
            assert (await harness.gate(seed)).ok
            return harness.task.leniency.seed_errors

    (errors,) = {asyncio.run(fitted()) for _ in range(3)}
    assert 0 < dict(errors)["large"] < 0.1


@pytest.mark.parametrize("options", [{"tolerance": 1}, {"tolerance": float("nan")}, {"waive": ["ordinary"]}])
def test_a_senseless_leniency_is_refused(options):
    with pytest.raises(UsageError):
        evaluate(RELU, SEED, **options)
