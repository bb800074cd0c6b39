"""Composing `best.py`, on files of plain Python whose winners return other values than the seed, to show who ran."""

import inspect
from dataclasses import dataclass
from enum import Enum

import pytest
import torch

from benchmarks.common import import_file
from harness.candidate.no_gpu import PretendCuda
from harness.values.probe import AS_BUILT, EVAL
from search.export.best import compose
from search.export.dispatch import Platform
from search.export.domain import Route
from search.tuning.examples import Example
from tests.routes import route
from tests.support import SEED

pytestmark = pytest.mark.internals

SOURCE = """\
\"\"\"A docstring.\"\"\"
import math

calls = 0


def helper(x):
    global calls
    calls += 1
    return {}  # kept


def run({}):
    return helper(x), calls, math.inf


if __name__ == "__main__":
    raise SystemExit
"""


def loaded(seed, *routes, entry="run"):
    source = compose(seed, routes, entry, Platform(90, 132, is_interpreted=True), ["a header\nwith a line break"])
    exec(source, names := {"__name__": "best"})
    return source, names


def picking(parameters, *calls, **modes):
    """A function that returns 1 where the winner gets the call, and 0 where the seed does."""
    seed = f"def run({parameters}):\n    return 0\n"
    return loaded(seed, route(seed, seed.replace("return 0", "return 1"), *calls, **modes))[1]["run"]


def ones(*shape, **options):
    return torch.ones(shape, **options)


def test_each_domain_gets_its_winner_and_any_other_call_the_seed():
    seed = SOURCE.format(0, "x, k")
    routes = [route(seed, SOURCE.format(number, "x, k"), Example(ones(2, 3), 4 + number)) for number in (1, 2)]
    source, names = loaded(seed, *routes)
    run = names["run"]
    results = [run(ones(2, 3), 5), run(ones(2, 3), k=6), run(ones(2, 4), 5), run(ones(2, 3), 5)]
    assert [result[:2] for result in results] == [(1, 1), (2, 2), (0, 3), (1, 4)]
    assert (source.count("# kept"), source.count("import math"), source.count("__main__")) == (3, 1, 1)
    remaining = iter(source.splitlines())
    assert all(line in remaining for line in seed.splitlines())


class Mode(Enum):
    FAST, SLOW = 1, 2


@dataclass
class Config:
    eps: float


X = ones(4, 8)
OTHERS = {
    "a flag": (Example(X, False), Example(X, True)),
    "a flag for an integer": (Example(X, 1), Example(X, True)),
    "a float for an integer": (Example(X, 1), Example(X, 1.0)),
    "a float": (Example(X, 1e-6), Example(X, 1e-5)),
    "a string": (Example(X, "{a}'\n"), Example(X, "b")),
    "None for a tensor": (Example(X, X), Example(X, None)),
    "a tensor for None": (Example(X, None), Example(X, X)),
    "a tensor left out": (Example(X, X), Example(X)),
    "a default given": (Example(X), Example(X, X)),
    "a dtype": (Example(X), Example(X.double())),
    "a dtype argument": (Example(X, torch.float16), Example(X, torch.bfloat16)),
    "a rank": (Example(X), Example(X[None])),
    "a size": (Example(X), Example(ones(4, 9))),
    "strides": (Example(X), Example(ones(8, 4).t())),
    "other strides": (Example(ones(8, 4).t()), Example(ones(4, 16)[:, ::2])),
    "alignment": (Example(X), Example(ones(33)[1:].view(4, 8))),
    "a device": (Example(X), Example(X.to("meta"))),
    "a layout": (Example(X), Example(X.to_sparse())),
    "a gradient": (Example(X), Example(ones(4, 8, requires_grad=True))),
    "a longer list": (Example([X, X]), Example([X, X, X])),
    "a tensor in a dict": (Example({"q": X, "k": (X, 2)}), Example({"q": X, "k": (X.half(), 2)})),
    "a key": (Example({"q": X}), Example({"k": X})),
    "an enum": (Example(X, Mode.FAST), Example(X, Mode.SLOW)),
    "a field": (Example(X, Config(0.5)), Example(X, Config(0.25))),
    "no tensor at all": (Example(X), Example("text")),
}


@pytest.mark.parametrize("name", OTHERS)
@pytest.mark.parametrize("parameters", ["x, y=None", "*args, **kwargs"])
def test_a_call_that_differs_in_any_way_runs_the_seed(name, parameters):
    tested, other = OTHERS[name]
    run = picking(parameters, tested)
    assert [run(*call.args, **call.kwargs) for call in (tested, other)] == [1, 0]


def test_a_domain_lies_between_its_tested_sizes_and_keeps_their_relations():
    run = picking("x, offsets, n", *(Example(ones(n, 8), ones(n + 1), 8 * n) for n in (16, 48, 64, 160)))
    assert [run(ones(n, 8), ones(n + 1), 8 * n) for n in (0, 16, 24, 32, 160, 176)] == [0, 1, 0, 1, 1, 0]
    assert [run(ones(32, 8), ones(32), 256), run(ones(32, 8), ones(33), 255)] == [0, 0]


def test_a_tested_gradient_is_served_and_so_is_any_call_under_no_grad():
    wanting = ones(4, 8, requires_grad=True)
    with torch.no_grad():
        assert picking("x", Example(X))(wanting) == 1
    assert picking("x", Example(X), gradients=True)(wanting) == 1


def test_an_output_that_shares_memory_with_an_input_runs_the_seed():
    run, both = picking("x, out", Example(X, X.clone()), written=[1]), ones(2, 4, 8)
    assert [run(X, X.clone()), run(X, X), run(both[0], both[1])] == [1, 0, 0]


def test_an_export_that_was_timed_on_a_card_leaves_the_cpu_to_the_seed():
    seed = "def run(x):\n    return 0\n"
    exec(compose(seed, [route(seed, seed.replace("0", "1"), Example(X))], "run", Platform(90, 132, False)), names := {})
    assert names["run"](X) == 0


@pytest.mark.parametrize(("adds_no_torch", "served"), [(False, [1, 0]), (True, [1, 1])])
def test_a_kernel_in_torchs_place_gets_only_tensors_on_the_current_device(monkeypatch, adds_no_torch, served):
    run, found = picking("x", Example(X), adds_no_torch=adds_no_torch), []
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    for current in (0, 1):
        monkeypatch.setattr(torch.cuda, "current_device", lambda current=current: current)
        with PretendCuda("cpu"):
            found.append(run(X))
    assert found == served


def test_a_changed_setting_of_the_file_runs_the_seed_and_a_cache_is_the_winners_own():
    seed = "MODE = 'a'\nCACHE = {}\ndef run(x):\n    return CACHE.setdefault(MODE, 0)\n"
    _, names = loaded(seed, route(seed, seed.replace("0)", "1)"), Example(X)))
    assert [names["run"](ones(1)), names["run"](X), names["run"](X)] == [0, 1, 1]
    names["MODE"] = "b"
    assert names["run"](X) == 0


def test_another_value_of_a_switch_that_the_seed_reads_runs_the_seed(monkeypatch):
    seed = "import os\ndef run(x):\n    return 0 * len(os.getenv('PATH_', '')) + 5\n"
    run = loaded(seed, route(seed, seed.replace("5", "6"), Example(X)))[1]["run"]
    assert run(X) == 6
    monkeypatch.setenv("PATH_", "other")
    assert run(X) == 5


def test_a_winner_may_call_its_entry_point_by_another_name():
    seed = "def run(x):\n    return 0\n"
    run = loaded(seed, route(seed, "def kernel_function(data):\n    return 1\n", Example(X)))[1]["run"]
    assert [run(X), run(ones(1))] == [1, 0]


def test_with_no_winner_the_seed_comes_back():
    seed = SOURCE.format(0, "x")
    assert compose(seed, [], "run", None, ["a header"]) == f"# a header\n\n{seed}"


@pytest.mark.parametrize(
    "body",
    [
        ':\n    "Doc."\n    # Why.\n    return helper(x), k',
        ':\n\t"Doc."\n\treturn helper(x), k',
        ': "Doc."; return helper(x), k',
        ':\n    """Doc."""  # Why.\n\n    @staticmethod\n    def inner(): ...\n    return helper(x), k',
    ],
)
def test_the_seeds_other_names_and_its_signature_stay(body):
    seed = f"def helper(x):\n    return 0\ndef run(x: int, /, k=2, *, mode='a'){body}\n"
    _, names = loaded(seed, route(seed, seed.replace("return 0", "return 1"), Example(X)))
    assert (str(inspect.signature(names["run"])), names["run"].__doc__) == ("(x: int, /, k=2, *, mode='a')", "Doc.")
    assert (names["helper"](0), names["run"](X, mode="a"), names["run"](X, mode="b")) == (0, (1, 2), (0, 2))


@pytest.mark.parametrize("default", ["256", "BLOCK"])
def test_a_tuned_default_reaches_its_winner(default):
    seed = f"BLOCK = 256\ndef run(x, block={default}):\n    return block\n"
    run = loaded(seed, route(seed, seed.replace("256", "64"), Example(X)))[1]["run"]
    assert [run(X), run(ones(3)), run(X, 8)] == [64, 256, 8]
    assert str(inspect.signature(run)) == "(x, block=256)"


def test_an_entry_that_takes_one_tuple_is_dispatched_on_its_parts():
    seed = "def custom_kernel(data):\n    a, b = data\n    return 0\n"
    tested = route(seed, seed.replace("0", "1"), Example(ones(2), ones(3)), entry="custom_kernel")
    run = loaded(seed, tested, entry="custom_kernel")[1]["custom_kernel"]
    assert [run((ones(2), ones(size))) for size in (3, 4)] == [1, 0]


def test_an_entry_that_is_no_def_is_wrapped_and_a_decorator_runs_once():
    seed = "from functools import partial\ndef inner(k, x):\n    return 0\nrun = partial(inner, 2)\n"
    run = loaded(seed, route(seed, seed.replace("0", "1"), Example(X)))[1]["run"]
    assert [run(X), run(ones(3))] == [1, 0]
    seed = "def twice(f):\n    return lambda x: 2 * f(x)\n@twice\ndef run(x):\n    return 3\n"
    run = loaded(seed, route(seed, seed.replace("3", "5"), Example(X)))[1]["run"]
    assert [run(X), run(ones(3))] == [10, 6]


def test_a_winners_operator_does_not_replace_the_seeds():
    seed = """import torch
@torch.library.custom_op("khone_test::add", mutates_args=())
def add(x: torch.Tensor) -> torch.Tensor:
    return x + 0
@add.register_fake
def _(x):
    return torch.empty_like(x)
def run(x):
    return add(x).max().item()
"""
    run = loaded(seed, route(seed, seed.replace("+ 0", "+ 1"), Example(X)))[1]["run"]
    assert [run(X), run(ones(3))] == [2, 1]


MODULE = """import torch
from torch import nn

def scale(x):
    return x * 1

class Block(nn.Module):
    def forward(self, x):
        return scale(x)

class ModelNew(nn.Module):
    def __init__(self, width=8, stride=1):
        super().__init__()
        self.tile = 0
        self.linear = nn.Linear(8, width)
        self.blocks = nn.Sequential(Block(), nn.MaxPool1d(1, stride))

    def forward(self, x):
        return self.blocks(x).max().item() + self.tile
"""


def test_a_module_keeps_its_weights_and_its_layers_follow_the_winner_only_in_its_domain():
    winner = MODULE.replace("x * 1", "x * 2").replace("tile = 0", "tile = 10")
    options = {"entry": "ModelNew", "attributes": {"ModelNew": {"tile": "10"}}, "gradients": True}
    names = loaded(MODULE, route(MODULE, winner, Example(X), **options), entry="ModelNew")[1]
    model = (built := names["ModelNew"])()
    assert list(model.state_dict()) == ["linear.weight", "linear.bias"]
    assert [model(X), model(ones(3, 8)), model.blocks(X).max().item()] == [12, 1, 1]
    assert [built(width=9)(X), built(stride=2)(X), built().double()(X), built().eval()(X)] == [1, 1, 1, 1]
    model.tile = 5
    assert model(X) == 6
    either = route(MODULE, winner, Example(X), **options, modes=(AS_BUILT, EVAL))
    assert loaded(MODULE, either, entry="ModelNew")[1]["ModelNew"]().eval()(X) == 12


def test_an_entry_point_that_is_a_module_stays_one():
    seed = MODULE + "run = ModelNew().float()\n"
    run = loaded(seed, route(seed, seed.replace("x * 1", "x * 2"), Example(X), gradients=True))[1]["run"]
    assert (run(X), run(ones(3, 8)), list(run.state_dict())) == (2, 1, ["linear.weight", "linear.bias"])


def test_torch_compile_takes_one_graph_for_each_winner_and_one_for_the_seed(tmp_path):
    seed, graphs = "def run(x, eps):\n    return x + 0\n", []
    routes = [
        route(
            seed, seed.replace("0", str(low)), *(Example(ones(n, 100), 0.5) for n in (low, 2 * low - 1)), compiled=True
        )
        for low in (4, 8, 16)
    ]
    untraced = route(seed, seed.replace("0", "99"), Example(ones(40, 100), 0.5))
    (tmp_path / "best.py").write_text(loaded(seed, untraced, *routes)[0])
    run = import_file(tmp_path / "best.py").run
    compiled = torch.compile(run, dynamic=True, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    added = [int(compiled(ones(n, 100), 0.5)[0, 0]) - 1 for n in range(2, 50)]
    assert added == [0] * 2 + [4] * 4 + [8] * 8 + [16] * 16 + [0] * 18
    assert (len(graphs), int(run(ones(40, 100), 0.5)[0, 0])) == (4, 100)


def test_winners_share_the_kernels_that_are_alike():
    call = route("def run(x, w): ...", "", Example(X, X)).domain
    tiles = [Route(SEED.replace("1024", size), call, 1) for size in ("2048", "4096")]
    assert compose(SEED, tiles, "run", None).count("@triton.jit") == 1
    hinted = [Route(at.source.replace("mask=mask)", "mask=mask, cache_modifier='.cs')"), call, 1) for at in tiles]
    assert compose(SEED, hinted, "run", None).count("@triton.jit") == 2
