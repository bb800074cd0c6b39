"""`torch.compile` gets ready beside the judge, on tensors that have no memory."""

import asyncio
from dataclasses import replace

import pytest
import torch

from harness import Harness, load_task
from harness.judges.baseline import Compiled
from harness.judges.stretches import Stretches
from tests.gallery.case import edited
from tests.support import RELU

pytestmark = pytest.mark.internals


def whole(x):
    return x.mul_(2)


def by_routes(x):
    for route in range(2):
        x[x.tolist().index(route)] += 2
    return x


@pytest.mark.parametrize(("function", "expected"), [(whole, [0, 2]), (by_routes, [2, 3])])
def test_getting_ready_runs_nothing_and_is_not_repeated(monkeypatch, function, expected):
    graphs = []
    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", lambda graph, *_, **__: graphs.append(graph) or graph)
    compiled, x = Compiled(function), torch.arange(2.0)
    compiled.prepare(x)
    assert (x.tolist(), len(graphs)) == ([0, 1], function is whole)
    assert (compiled.function(x).tolist(), len(graphs)) == (expected, function is whole)


def broken(x):
    doubled = x * 2
    torch._dynamo.graph_break()
    return doubled + 1


def test_what_follows_a_graph_break_compiles_in_a_stretch_of_its_own(monkeypatch):
    events = []

    def compile_fx(graph, *_, **__):
        events.append("compile")
        return lambda *inputs: events.append("run") or graph(*inputs)

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", compile_fx)
    compiled, x = Compiled(broken), torch.arange(2.0)
    compiled.prepare(x)
    timing = Stretches(lambda: compiled.function(x).tolist())
    compiled.pause = timing.pause
    while (found := timing.advance()) is None:
        events.append("|")
    assert (found, " ".join(events)) == ([1, 3], "compile run | compile | run")


def test_what_inductor_times_while_it_compiles_has_the_card_to_itself(monkeypatch):
    from torch._inductor.fx_passes.pad_mm import get_do_bench
    from torch._inductor.runtime.benchmarking import benchmarker

    # Without a GPU, a later trace crashes if the process's first was on a thread that has ended.
    with torch._subclasses.FakeTensorMode():
        events = []

    def compile_fx(graph, *_, **__):
        events.append("compile")
        get_do_bench()(list)
        events.append("compile")
        return lambda *inputs: events.append("run") or graph(*inputs)

    def work():
        compiled.prepare(x)
        timing.pause()
        return compiled.function(x).tolist()

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", compile_fx)
    monkeypatch.setattr(benchmarker, "benchmark_gpu", lambda *_, **__: events.append("time"))
    compiled, x, timing = Compiled(broken), torch.arange(2.0), Stretches(work)
    compiled.pause = timing.pause
    while timing.advance() is None:
        events.append("|")
    assert " ".join(events).split(" | ")[1::2] == ["time", "run", "time", "run"]


def test_an_error_in_a_stretch_reaches_the_caller():
    work = Stretches(lambda: work.pause() or 1 / 0)
    assert work.advance() is None
    with pytest.raises(ZeroDivisionError):
        work.advance()


@pytest.mark.gpu
@pytest.mark.parametrize("first", ["x * 2", "x * 2 + 0 * (x.new_ones(2049, 2051) @ x.new_ones(2051, 2047)).mean()"])
def test_a_reference_with_a_graph_break_is_timed(first):
    task = load_task(RELU)
    body = f"doubled = {first}\n    torch._dynamo.graph_break()\n    return torch.relu(doubled) / 2"

    async def times():
        with Harness(replace(task, code=edited(task.code, "return torch.relu(x)", body)), "cuda") as harness:
            await harness.start()
            return await harness.compiled_times()

    (figures,) = asyncio.run(times())
    assert figures.latency_us > 0
