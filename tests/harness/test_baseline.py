"""`torch.compile` gets ready beside the judge, on tensors that have no memory."""

import pytest
import torch

from harness.judges.baseline import Compiled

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
