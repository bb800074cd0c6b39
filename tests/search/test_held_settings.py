"""A module that was built with other settings runs the seed, wherever it holds them."""

import inspect
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from benchmarks.common import import_file
from harness.source.lookups import looked_up_once
from harness.values.draft import MARK
from harness.values.probe import PICKER
from search.export.best import compose
from search.export.dispatch import Platform
from search.tuning.examples import Example
from tests.routes import route

pytestmark = pytest.mark.internals

X = torch.ones(4, 8)
MODULE = '''import enum, functools, logging, os, types
from dataclasses import dataclass
import numpy as np
import torch
import torch.nn.functional as F
import triton
from torch import nn

@dataclass
class Config:
    inner: object
    unread: int = 0

class Options:
    __slots__ = ("_eps",)
    def __init__(self, eps):
        self._eps = eps
    def eps(self):
        return self._eps

Mode = enum.Enum("Mode", "A B")

def scaled(by):
    def scale(x):
        return x * by
    return scale

class Block(nn.Module):
    def __init__(self, held):
        super().__init__()
        self.held = held

    def inner(self, x):
        return x

def fields(config):
    return config.inner.n

def host(x, held):
    """Plain."""
    return x + 0

class ModelNew(nn.Module):
    def __init__(self, is_other=False):
        super().__init__()
        self.held = ({1}) if is_other else ({0})

    def forward(self, x):
        return host(x, self.held)
'''
DATA = {
    "a dataclass": ("Config(0.5)", "Config(1.5)"),
    "a config in a config": ("Config(types.SimpleNamespace(n=1))", "Config(types.SimpleNamespace(n=2))"),
    "a config of another kind": ("Config(1)", "None"),
    "a private slot": ("Options(0.5)", "Options(1.5)"),
    "an enum": ("Mode.A", "Mode.B"),
    "a dict beside a tensor": ("dict(n=1, w=torch.ones(1))", "dict(n=2, w=torch.ones(1))"),
    "a config that layers share": (
        "nn.Sequential(*map(Block, [Config(1)] * 2))",
        "nn.Sequential(*map(Block, map(Config, (1, 2))))",
    ),
}
TRACEABLE = {
    "a field that the file does not read": ("Config(1, unread=1)", "Config(1, unread=2)"),
    "a long table": ("[*map(Config, range(40))]", "[*map(Config, range(1, 41))]"),
    "a function": ("F.relu", "F.silu"),
    "a builtin": ("F.gelu", "torch.tanh"),
    "a list of functions": ("[F.relu]", "[F.relu, F.silu]"),
    "a layer in a list": ("[nn.LeakyReLU(0.1)]", "[nn.LeakyReLU(0.2)]"),
    "a long list": ("[0.125] * 200", "[0.125] * 199 + [1.0]"),
    "torch's attention": ("nn.MultiheadAttention(8, 2)", "nn.MultiheadAttention(8, 4)"),
    "torch's activation": tuple(
        f"nn.TransformerEncoderLayer(8, 2, 8, activation={at!r}).eval()" for at in ("relu", "gelu")
    ),
}
UNTRACEABLE = {
    "a numpy scalar": ("1 / np.sqrt(4)", "1 / np.sqrt(9)"),
    "an array": ("np.arange(2000)", "np.arange(2000) * (np.arange(2000) != 1000)"),
    "a slice": ("slice(2)", "slice(3)"),
    "a set": ("{'a', 'b'}", "{'a', 'c'}"),
    "a lambda": ("lambda x: x", "lambda x: -x"),
    "a lambda's number": ("lambda x: x * 0.5", "lambda x: x * 1.5"),
    "a closure": ("scaled(0.5)", "scaled(1.5)"),
    "a partial": ("functools.partial(F.elu, alpha=0.5)", "functools.partial(F.elu, alpha=1.5)"),
}
BAKED = TRACEABLE | UNTRACEABLE


@pytest.fixture
def exported(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")

    def export(held, other, is_draft):
        seed = MODULE.format(held, other)
        winner = seed.replace("x + 0", "x + 1").replace("Plain", MARK if is_draft else "Plain")
        own = route(seed, winner, Example(X), entry="ModelNew", gradients=True, compiled=True)
        (tmp_path / "best.py").write_text(compose(seed, [own], "ModelNew", Platform(90, 132, is_interpreted=True)))
        return import_file(tmp_path / "best.py").ModelNew

    return export


def is_served(model):
    return bool(model(X).max() == 2)


@pytest.mark.parametrize("name", DATA)
def test_any_winner_is_guarded_on_plain_data(exported, name):
    built = exported(*DATA[name], is_draft=False)
    assert (is_served(built()), is_served(built(is_other=True))) == (True, False)


@pytest.mark.parametrize("name", DATA | BAKED)
def test_a_draft_is_guarded_on_all_that_it_may_have_written_into_its_kernels(exported, name):
    built = exported(*(DATA | BAKED)[name], is_draft=True)
    assert (is_served(built()), is_served(built(is_other=True))) == (True, False)


@pytest.mark.parametrize("name", ["a function", "a closure", "a long table", "a field that the file does not read"])
def test_a_winner_that_keeps_the_host_code_takes_any_value_of_the_rest(exported, name):
    assert is_served(exported(*BAKED[name], is_draft=False)(is_other=True))


@pytest.mark.parametrize("register", ["register_forward_hook", "register_forward_pre_hook"])
def test_a_hook_on_a_layer_runs_the_seed_and_one_on_the_module_does_not(exported, register):
    model = exported("nn.Sequential(nn.ReLU())", "None", is_draft=True)()
    getattr(model, register)(lambda *_: None)
    with getattr(model.held[0], register)(lambda *_: None):
        assert not is_served(model)
    assert is_served(model)


@pytest.mark.parametrize("method", ["forward", "inner"])
def test_a_method_that_an_instance_has_replaced_runs_the_seed(exported, method):
    model = exported("Block(1)", "None", is_draft=True)()
    assert is_served(model)
    setattr(model.held, method, torch.tanh)
    assert not is_served(model)


def test_a_logger_is_no_setting(exported):
    assert is_served(exported("logging.getLogger('a')", "logging.getLogger('b')", is_draft=True)(is_other=True))


def test_the_environment_stays_out_of_an_export(exported, tmp_path, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "not for the file")
    assert is_served(exported("os.environ", "None", is_draft=True)())
    assert "not for the file" not in (tmp_path / "best.py").read_text()


def test_a_changed_field_of_a_global_runs_the_seed():
    seed = "import types\nCONFIG = types.SimpleNamespace(n=1)\ndef run(x):\n    return 0 * CONFIG.n\n"
    own = route(seed, seed.replace("0 *", "1 *"), Example(X))
    exec(compose(seed, [own], "run", Platform(90, 132, is_interpreted=True)), names := {})
    assert names["run"](X) == 1
    names["CONFIG"].n = 2
    assert names["run"](X) == 0


def test_a_draft_leaves_the_cpu_to_the_seed_without_the_interpreter(exported, monkeypatch):
    model = exported("1", "2", is_draft=True)()
    monkeypatch.delenv("TRITON_INTERPRET")
    assert not is_served(model)


@pytest.mark.slow
@pytest.mark.parametrize("name", DATA | BAKED)
def test_torch_compile_takes_the_guard_in_one_graph(exported, tmp_path, name):
    exported(*(DATA | BAKED)[name], is_draft=True)
    best = tmp_path / "best.py"
    # As on a card, where the guard does not ask for the interpreter.
    best.write_text(best.read_text().replace("triton.knobs.runtime.interpret", "True"))
    torch.compiler.reset()
    compiled = torch.compile(import_file(best).ModelNew(), fullgraph=True, backend="eager")
    assert is_served(compiled) == (name not in UNTRACEABLE)


@pytest.mark.parametrize("is_draft", [False, True])
def test_each_layer_is_looked_up_once_and_keeps_its_own_tests(exported, is_draft):
    nested = "nn.Sequential(*(nn.Sequential(nn.LeakyReLU(0.25), Block(at)) for at in range(11)))"
    model = exported(nested, "None", is_draft)()
    guard = inspect.getsource(type(model).forward.__globals__[PICKER]).partition("training = ")[0]
    assert guard.count("._modules[") == len([*model.modules()]) - 1
    for activation, block in model.held:
        for layer, name in ((activation, "negative_slope"), (block, "held")):
            with mock.patch.object(layer, name, 0.5):
                assert not is_served(model)
            assert is_served(model)


def test_a_layers_short_name_changes_no_string_and_hides_no_other_name():
    path = "self._modules['a\"]']"
    tests = [f"type({path}).__name__ == 'Block'", f"{path}.held == {path!r}", "layer_1 == 1", "_layer_1 == 2"]
    owner = SimpleNamespace(_modules={'a"]': type("Block", (), {"held": path})()})
    short = " and ".join(looked_up_once(tests, "self __layer_1"))
    names = {"self": owner, "layer_1": 1, "_layer_1": 2, "__layer_1": 3}
    assert eval(short, names)
    assert names["__layer_1"] == 3
