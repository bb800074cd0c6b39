import json

import pytest

from harness import Status, UsageError, evaluate, load_task
from tests.gallery.exhibit import edited
from tests.support import RELU, khone

PROBLEM = """\
import torch
import torch.nn as nn


class Model(nn.Module):
    def __init__(self, width, classes):
        super().__init__()
        self.table = nn.Embedding(classes, width)
        self.linear = nn.Linear(width, width)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x, labels):
        return torch.relu(self.dropout(self.linear(x + self.table(labels))))


batch_size = 8192
width = 48


def get_inputs():
    return [torch.rand(batch_size, width), torch.randint(0, 10, (batch_size,))]


def get_init_inputs():
    return [width, 10]
"""
KERNEL = (RELU / "kernel.py").read_text().replace("def run(", "def relu(")
SOLUTION = KERNEL + edited(
    PROBLEM[: PROBLEM.index("batch_size")], "class Model", "class ModelNew", "torch.relu(", "relu("
)
_TABLE = "        self.table = nn.Embedding(classes, width)\n"
_LINEAR = "        self.linear = nn.Linear(width, width)\n"


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    path = tmp_path_factory.mktemp("level 2") / "7_Gemm_ReLU.py"
    path.write_text(PROBLEM)
    return path


@pytest.mark.internals
@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ((), "the same seed"),
        (("class ModelNew", "class Model"), "the same seed"),
        ((_TABLE + _LINEAR, _LINEAR + _TABLE), "copied from the problem's model: linear.weight"),
        (
            (_TABLE + _LINEAR, _LINEAR.replace("linear", "fc") + _TABLE, "self.linear(", "self.fc("),
            "from linear.weight",
        ),
    ],
)
def test_a_solution_gets_its_problems_weights_and_may_mix_in_torch(problem, changes, says):
    verdict = evaluate(problem, edited(SOLUTION, *changes), device="cpu")
    assert (verdict.status, verdict.reason) == (Status.OK, "")
    assert says in verdict.weights
    assert (verdict.metric, verdict.shapes[0].shape) == ("TFLOP/s", (8192, 48))
    assert verdict.shapes[0].registers


@pytest.mark.parametrize(
    ("changes", "status", "says"),
    [
        (
            (
                "nn.Embedding(classes,",
                "nn.Embedding(classes + 1,",
                _LINEAR,
                "",
                "        self.table =",
                _LINEAR + "        self.table =",
            ),
            "wrong",
            "no match for table.weight [11, 48]",
        ),
        (("tl.maximum(x, 0.0)", "x"), "wrong", "expected 0"),
        (("return relu(", "return torch.relu("), "rejected", "no Triton kernel"),
        (("class ModelNew", "class Other"), "compile_error", "no class called 'ModelNew'"),
        (("width, classes):", "width):"), "crash", "building ModelNew"),
    ],
)
def test_a_bad_solution_is_told_why(problem, changes, status, says):
    verdict = evaluate(problem, edited(SOLUTION, *changes), device="cpu")
    assert (verdict.status, says in verdict.reason) == (status, True), verdict.reason


def test_a_problem_too_large_to_interpret_is_unsupported(tmp_path):
    (tmp_path / "p.py").write_text(edited(PROBLEM, "width = 48", "width = 4096"))
    assert evaluate(tmp_path / "p.py", SOLUTION, device="cpu").status is Status.UNSUPPORTED


def test_a_kernel_file_is_not_taken_for_a_problem():
    with pytest.raises(UsageError, match="--kernel"):
        load_task(RELU / "kernel.py")


def test_a_run_hands_back_a_solution(problem, tmp_path):
    (tmp_path / "s.py").write_text(SOLUTION.replace("1024", "128"))
    run = khone(
        "run",
        problem,
        "--kernel",
        tmp_path / "s.py",
        "--device",
        "cpu",
        "--trials",
        12,
        "--out",
        tmp_path / "r",
        "--json",
    )
    assert json.loads(run.stdout)["verified"], run.stderr
    assert (tmp_path / "r/best.py").read_text().count("class ModelNew(") == 1


@pytest.mark.gpu
def test_tritons_share_of_the_time_is_reported(problem):
    verdict = evaluate(problem, SOLUTION, device="cuda")
    assert 0 < verdict.shapes[0].triton_share < 1
    assert verdict.reward == pytest.approx(2 * 8192 * 48 * 48 / verdict.shapes[0].latency_us / 1e6)
