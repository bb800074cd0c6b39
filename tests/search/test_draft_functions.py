"""Drafts of references as people write them: with literal tensors, sizes that Inductor fixes, and settings."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import khone
from harness.draft.errors import NoDraft
from harness.draft.literals import computed_literal
from harness.values.draft import MARK
from tests import support
from tests.drafting import DEVICES

WANTS_DRAFTS = True
CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [
        (torch.tensor, (0.5,), {}),
        (torch.tensor, ([1, 2, 3],), {}),
        (torch.tensor, ([True, False],), {}),
        (torch.tensor, ([[1, 0.25], (float("-inf"), 4)],), {}),
        (torch.tensor, (), {"data": [[7]], "dtype": torch.float16}),
        (torch.as_tensor, ([1, 2],), {"dtype": torch.float64}),
        (torch.Tensor.new_tensor, (torch.ones(1, dtype=torch.bfloat16), [0.1, 2]), {}),
    ],
)
def test_a_literal_is_computed_as_torch_makes_it(function, args, kwargs):
    found = computed_literal(function, args, kwargs, CPU)
    torch.testing.assert_close(found, function(*args, **kwargs), rtol=0, atol=0)


def test_data_that_is_not_written_out_is_no_literal():
    others = (torch.ones(2), torch.ones(2).numpy(), [torch.ones(())], [])
    assert [computed_literal(torch.tensor, (data,), {}, CPU) for data in others] == [None] * 4


def test_a_long_literal_is_named_as_the_obstacle():
    with pytest.raises(NoDraft, match="more than 64 numbers"):
        computed_literal(torch.tensor, ([0.5] * 65,), {}, CPU)


def with_literals(x):
    grey = (x * torch.tensor([0.3, 0.6, 0.1], device=x.device)).sum(-1)
    return torch.minimum(grey, torch.tensor(0.5)) / x.new_tensor(x.shape[0]).sqrt()


def with_assignments(x):
    y = x[:, [2, 0, 1]] * torch.Tensor([1, 2, 3]).to(x.device)
    y[:, 0] = 0
    y[y < -1] = -1.0
    return y


def scaled(x, by):
    return (x * by).tanh()


def convolved(x, weight):
    return F.silu(F.conv1d(F.pad(x, (3, 0)), weight[:, None], groups=x.shape[1]))


def in_chunks(q, k):
    batch, length, heads, size = q.shape
    q, k = (at.reshape(batch, length // 16, 16, heads, size).permute(0, 1, 3, 2, 4) for at in (q, k))
    return (q @ k.mT).tanh()


@pytest.mark.internals
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("function", "shapes", "drafts"),
    [
        (with_literals, [[(8, 9, 3)]], 1),
        (with_assignments, [[(7, 3)]], 1),
        (scaled, [[(7, 9), 0.5], [(8, 9), 0.25]], 2),
        (convolved, [[(2, 8, 20), (8, 4)], [(2, 16, 30), (16, 4)]], 2),
        (in_chunks, [[(2, 32, 2, 16)] * 2, [(3, 48, 3, 16)] * 2], 1),
    ],
    ids=[
        "literals",
        "assignments",
        "a draft for each float",
        "a draft for each number of channels",
        "one draft for all numbers of heads",
    ],
)
def test_every_example_gets_a_draft(function, shapes, drafts, device):
    examples = [tuple(at if type(at) is float else torch.randn(at, device=device) for at in call) for call in shapes]
    tuned = khone.tune(function, examples, trials=1, device=device)
    assert tuned.source.count(f'"""{MARK}') == drafts
    for example in examples:
        torch.testing.assert_close(tuned(*example), function(*example), rtol=1e-2, atol=1e-2)


TABLE = torch.arange(3.0)


def with_a_global(x):
    return x * TABLE.to(x.device)


def with_a_branch(x):
    return x.tanh() if x.sum() > 0 else -x


@pytest.mark.slow
@pytest.mark.internals
@pytest.mark.parametrize(
    ("function", "cause"), [(with_a_global, "no input, parameter or buffer"), (with_a_branch, "depends on the data")]
)
def test_the_obstacle_is_named_in_plain_words(function, cause):
    with pytest.raises(khone.SeedFailed, match=cause):
        khone.tune(function, (torch.randn(5, 3),), trials=1, device="cpu")


PROBLEM = """
import types
import numpy as np
import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def __init__(self, shift, act, width):
        super().__init__()
        self.config, self.act, self.scale = types.SimpleNamespace(shift=shift), getattr(F, act), 1 / np.sqrt(width)

    def forward(self, x):
        return self.act(x * self.scale + self.config.shift)


def get_inputs():
    return [torch.randn(21, 40)]


def get_init_inputs():
    return [0.5, "relu", 4]
"""
CALLS = """
import runpy, sys, torch
names, x = runpy.run_path(sys.argv[1]), torch.randn(21, 40, device=sys.argv[2])
for given in [(0.5, "relu", 4), (1.5, "relu", 4), (0.5, "silu", 4), (0.5, "relu", 9)]:
    ours = names["ModelNew"](*given)
    torch.testing.assert_close(ours(x), names["Model"](*given)(x))
    print(names["is_drafted_call"](ours, x))
print(names["is_drafted_call"](type("Derived", (names["ModelNew"],), {})(0.5, "relu", 4), x))
"""


@pytest.mark.parametrize("device", DEVICES)
def test_a_module_that_was_built_with_other_arguments_is_left_to_torch(tmp_path, device):
    (tmp_path / "problem.py").write_text(PROBLEM)
    support.khone(
        "run", tmp_path / "problem.py", "--device", device, "--out", tmp_path / "run", "--trials", 1, drafts=True
    )
    environment = os.environ | {"TRITON_INTERPRET": str(int(device == "cpu"))}
    called = subprocess.run(
        [sys.executable, "-c", CALLS, tmp_path / "run/best.py", device], env=environment, capture_output=True, text=True
    )
    assert called.stdout.split() == ["True", "False", "False", "False", "False"], called.stderr
