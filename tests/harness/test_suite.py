"""`khone tasks`, on suites that the tests write."""

import ast
import json
import os
import re
import runpy
import shutil
import threading
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
import yaml

from harness import Status, evaluate, load_task
from harness.check.cases import HardCases
from harness.check.problem import Problem
from harness.suite.audit import AUDITS, audit, validate
from harness.suite.build import build
from harness.suite.families import FAMILIES, family_of
from harness.suite.inspection import inspection
from harness.suite.roofline import Peak
from harness.suite.static import NotStatic, Static
from harness.suite.suite import read_suite
from harness.suite.traced import traced_work
from harness.workers.requests import ProbeTask
from tests.gallery.case import edited
from tests.harness.test_kernelbench import PROBLEM
from tests.support import RELU, ROOT, khone

TOML = 'name = "{}"\ndescription = "d"\nkeywords = ["k"]\nmetric = "GB/s"\ndtype = "float32"\n'
CODE = edited((RELU / "task.py").read_text(), "1 << 24", "1 << 28", "torch.rand(", "torch.randn(")
SEED = (RELU / "kernel.py").read_text()


def add(root, name, toml=None, code=CODE, seed=SEED):
    (root / name).mkdir(parents=True)
    for file, text in (("task.toml", toml or TOML.format(name)), ("task.py", code), ("kernel.py", seed)):
        (root / name / file).write_bytes(text.encode())


def tasks(*arguments, **options):
    return khone("tasks", *arguments, **options)


@pytest.fixture(scope="module")
def inspector():
    with inspection() as made:
        yield made


def problems(findings):
    return {(at.task, at.check): " ".join(at.problems) for at in findings if not at.ok}


@pytest.mark.parametrize(
    ("metric", "line", "roofline_us"),
    [
        ("TFLOP/s", "", 4),
        ("TFLOP/s", 'product_dtype = "torch.float8_e4m3fn"', 2),
        ("TFLOP/s", 'product_dtype = "INT8"', 2),
        ("GB/s", 'product_dtype = "int8"', 4000),
    ],
)
def test_products_of_8_bits_halve_the_roofline(tmp_path, metric, line, roofline_us):
    add(tmp_path, "product", edited(TOML.format("product"), "GB/s", metric) + line)
    assert Peak("card", 1, 1).roofline_us(load_task(tmp_path / "product"), 4e6) == roofline_us


def test_listing_runs_no_task_code_and_a_broken_task_hides_no_other(tmp_path):
    add(tmp_path, "relu", code=f"open({str(tmp_path / 'ran')!r}, 'w')\n{CODE}")
    shared = edited(TOML.format("all_reduce"), "GB/s", "gb/S") + 'gpus = 2\ntier = "t3"\n'
    add(tmp_path, "all_reduce", "\ufeff" + shared.replace("\n", "\r\n"))
    add(tmp_path, "typo", TOML.format("typo") + "teir = 1\n")
    add(tmp_path, "syntax", code="def (")
    done = tasks("list", "--root", tmp_path, "--json", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    rows = [(row["name"], row["tier"], row["roofline_us"], row["l1"]) for row in json.loads(done.stdout)]
    assert rows == [("all_reduce", "T3", 42949.67, "other"), ("relu", None, 447.39, "activation")]
    assert (done.returncode, "did you mean 'tier'" in done.stderr, "syntax is broken" in done.stderr) == (1, True, True)
    assert not ((tmp_path / "ran").exists() or re.search(r"\| +torch$", done.stderr, re.M))
    chosen = tasks("list", "--root", tmp_path, "--family", "distrib", "--tier", "3", "--card", "1,1,100", "--json")
    assert [row["roofline_us"] for row in json.loads(chosen.stdout)] == [21474.84]


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("A, B = 2, 3\nS = [(m, B * 2**A) for m in range(1, 4) if m != 2]", [(1, 12), (3, 12)]),
        ("def f(*s):\n    t = math.prod(s[1:])\n    t *= 2\n    return t\nS = f(9, *(2, 3))", 12),
        ("S = [1]\nS.append(2)", None),
        ("S = __import__('os').getpid()", None),
        ("S = 9 ** 9 ** 9", None),
        ("S = [0] * 10**12", None),
        ("def f(n):\n    return f(n) + f(n)\nS = f(1)", None),
        ("S = [0 for a in range(999) for b in range(999) for c in range(999)]", None),
    ],
)
def test_only_bounded_arithmetic_is_worked_out(code, value):
    try:
        found = Static(ast.parse(code)).value("S")
    except NotStatic:
        found = None
    assert found == value


def test_a_name_outranks_keywords_and_the_first_rule_wins():
    assert len(FAMILIES) == 19
    cases = [("wan_vae_decode", []), ("rmsnorm", ["flux"]), ("mine", ["attention", "wan"]), ("swan", ["stadium"])]
    assert [FAMILIES.index(family_of(*case)) for case in cases] == [2, 16, 6, 18]


def test_the_catalog_has_working_anchors_and_knows_when_it_is_stale(tmp_path):
    add(tmp_path, "wan_vae", TOML.format("wan_vae").replace('"d"', '"a | <b> *c*"'))
    assert [tasks("catalog", "--root", tmp_path, *flag).returncode for flag in (["--check"], [], ["--check"])] == [
        1,
        0,
        0,
    ]
    page = (tmp_path / "README.md").read_text()
    assert "(#video--3d-causal-vae--tokenizer)" in page
    assert "\n## Video — 3D causal VAE / tokenizer\n" in page
    assert r"| a \| &lt;b> \*c\* |" in page
    add(tmp_path, "second")
    assert tasks("catalog", "--root", tmp_path, "--check").returncode == 1
    (tmp_path / "README.md").write_text("mine")
    assert (tasks("catalog", "--root", tmp_path).returncode, (tmp_path / "README.md").read_text()) == (2, "mine")


@pytest.mark.slow
def test_the_built_in_tasks_pass_every_audit(inspector):
    findings = list(audit(read_suite(), AUDITS, Peak(), inspector))
    assert (len(findings), problems(findings)) == (36 * 5, {})
    assert not any(finding.skipped for finding in findings)


BAD = {
    "small": ("sizes", "under 250", ("1 << 28", "1 << 20")),
    "overcounted": ("quality", "canonical_work gives", ("8 * size", "16 * size")),
    "constant": ("quality", "is constant", ("torch.relu(x)", "x * 0 + 1")),
    "sparse": ("quality", "zeros", ("torch.relu(x)", "torch.relu(x - 2.7)")),
    "identity": ("gates", "returns its input", ("torch.relu(x)", "x * (1 + 1e-6)")),
    "loose": ("gates", "scales its result", ()),
    "positive": ("span", "one sign", ("randn", "rand")),
    "narrow": ("span", "magnitudes", ("device=device),)", "device=device).sign(),)")),
    "unused": (
        "span",
        "argument 1 does not",
        ("device),)", "device), torch.randn(3))", "reference(x)", "reference(x, w)"),
    ),
    "incomplete": ("schema", "define CHECK_SHAPES", ("CHECK_SHAPES", "OTHER")),
    "mistyped": ("schema", "tuples of sizes", ("(1000,)", "(1e3,)")),
    "dies": ("quality", "exited", ("return torch.relu(x)", "__import__('os')._exit(3)")),
}


@pytest.mark.parametrize("name", BAD)
def test_each_audit_fails_a_bad_task_and_passes_a_good_one(tmp_path, inspector, name):
    check, says, changes = BAD[name]
    add(tmp_path, name, TOML.format(name) + "tolerance = 0.1\n" * (name == "loose"), edited(CODE, *changes))
    add(tmp_path, "zz_good")
    found = problems(audit(read_suite(tmp_path), [check], Peak(), inspector))
    assert list(found) == [(name, check)]
    assert says in found[name, check]


def comparing(test):
    return f"\n\ndef compare(got, expected, inputs):\n    return {test}\n"


def test_the_gates_audit_asks_the_tasks_own_comparison(tmp_path, inspector):
    loose, nested = "tolerance = 0.1\n", edited(CODE, "torch.relu(x)", "{'y': (torch.relu(x), 1)}")
    add(tmp_path, "lax", code=CODE + comparing("torch.allclose(got, expected, rtol=0.1)"))
    add(tmp_path, "strict", TOML.format("strict") + loose, nested + comparing("got['y'][0].equal(expected['y'][0])"))
    # What is changed in place stays under the tolerance.
    in_place = edited(CODE, "return torch.relu(x)", "x.relu_()") + comparing("True")
    add(tmp_path, "in_place", TOML.format("in_place") + "inplace = [0]\n", in_place)
    found = problems(audit(read_suite(tmp_path), ["gates"], Peak(), inspector))
    assert list(found) == [("lax", "gates")]
    assert "scales its result by 1.001 would pass; tighten the task's compare" in found["lax", "gates"]


def test_validate_asks_the_tasks_own_comparison(tmp_path, inspector):
    add(tmp_path, "coarse", code=edited(CODE, "torch.relu(x)", "(x.relu() + 1e5) - 1e5") + comparing("True"))
    add(tmp_path, "impossible", code=CODE + comparing("bool((got < 0).all())"))
    found = [inspector.ask(ProbeTask("precision", entry.task)) for entry in read_suite(tmp_path).entries]
    assert (found[0], "the task's compare refuses" in "".join(found[1])) == ([], True)


def test_validate(tmp_path, inspector):
    add(tmp_path, "good")
    add(tmp_path, "bad_seed", seed=edited(SEED, "x, 0.0", "x, 0.5"))
    add(tmp_path, "imprecise", code=edited(CODE, "torch.relu(x)", "(x + 1e5) - 1e5"))
    assert list(problems(validate(read_suite(tmp_path), "cpu", inspector))) == [
        ("bad_seed", "seed"),
        ("imprecise", "reference"),
    ]


@pytest.mark.gpu
def test_validate_on_a_gpu_and_a_measured_card():
    assert tasks("validate", "rope", "--gpu", 0).stdout.count(": ok") == 3
    assert json.loads(tasks("show", "rope", "--card", "measured", "--json").stdout)["roofline_us"] > 0


@pytest.mark.slow
def test_the_walk_through_reaches_a_search_and_building_again_loses_nothing(tmp_path):
    spec = re.search(r"```python\n(.*?)```", (ROOT / "docs/suite.md").read_text(), re.S)[1]
    (tmp_path / "relu.py").write_text(spec)
    folder = tmp_path / "tasks/relu"
    assert tasks("build", tmp_path / "relu.py", "--root", folder.parent).returncode == 0
    assert (
        evaluate(folder, load_task(folder).seed, device="cpu").reward,
        "run(x)" in (folder / "INSTRUCTIONS.md").read_text(),
    ) == (0, True)
    assert tasks("audit", "--root", folder.parent).returncode == 0
    (folder / "kernel.py").write_text(SEED)
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    (folder.parent / "specs").mkdir()
    shutil.copy(tmp_path / "relu.py", folder.parent / "specs")
    (folder.parent / "specs/bad.py").write_text("GRADER_SHAPES = [(1,)]")
    again = tasks("build", "--all", "--root", folder.parent)
    assert (again.returncode, "bad.py must define" in again.stderr, "unchanged" in again.stdout) == (2, True, True)
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == before
    assert khone("run", folder, "--device", "cpu", "--trials", 2, "--out", tmp_path / "run").returncode == 0


def test_a_kernelbench_problem_becomes_a_function_of_its_inputs_and_weights(tmp_path, inspector):
    (tmp_path / "7_Gemm_ReLU.py").write_text(edited(PROBLEM, "nn.Dropout(0.5)", "nn.BatchNorm1d(width)"))
    folder, _ = build(tmp_path / "7_Gemm_ReLU.py", tmp_path / "tasks", inspector, {})
    assert "def run(x, labels, table_weight, linear_weight, linear_bias, dropout_weight," in load_task(folder).seed
    suite = read_suite(folder.parent)
    assert list(suite.entries[0].work) == [(8192, 48)]
    assert problems([*validate(suite, "cpu", inspector), *audit(suite, ["schema", "quality"], Peak(), inspector)]) == {}
    assert evaluate(folder, "def run(*inputs):\n    return inputs[0]", device="cpu").status is Status.WRONG


@pytest.mark.parametrize(
    "layer",
    [
        "nn.functional.dropout({}, 0.5, training=self.training)",
        "nn.functional.dropout({}, 0.0, training=self.training)",
        "nn.functional.rrelu(-{}, training=self.training).neg()",
        "nn.functional.scaled_dot_product_attention(*[{}[None, :, None]] * 3, dropout_p=0.5 * self.training)[0, :, 0]",
        "nn.functional.scaled_dot_product_attention(*[{}[None, :, None]] * 3)[0, :, 0]",
        "self.dropout({})",
    ],
)
@torch.no_grad()
def test_a_built_task_runs_in_the_mode_of_its_problem(tmp_path, inspector, layer):
    """The batch norm shows the mode even where nothing is dropped."""
    norm = "nn.BatchNorm1d(width)\n        self.norm.running_mean += 0.5"
    layers = f"self.norm = {norm}" + "\n        self.dropout = nn.Dropout(0.5)" * ("self.dropout" in layer)
    body = "self.dropout(self.linear(x + self.table(labels)))", layer.format("self.norm(x + self.table(labels))")
    (tmp_path / "p.py").write_text(edited(PROBLEM, "self.dropout = nn.Dropout(0.5)", layers, *body, "8192", "16"))
    built = runpy.run_path(build(tmp_path / "p.py", tmp_path / "tasks", inspector, {})[0] / "task.py")
    problem = Problem(load_task(tmp_path / "p.py"), "cpu")
    inputs = problem.inputs(problem.check_shapes[0], seed=0)
    got = built["reference"](*inputs, *(problem.recipe.weights[name] for name in built["_WEIGHTS"]))
    torch.testing.assert_close(got, problem.solve(inputs)[0])


def test_a_built_task_gets_signed_data_though_its_variances_must_stay_positive(tmp_path, inspector):
    layers = "nn.Sequential(nn.BatchNorm1d(width), nn.Dropout(0.5))"
    (tmp_path / "p.py").write_text(edited(PROBLEM, "nn.Dropout(0.5)", layers))
    problem = Problem(load_task(build(tmp_path / "p.py", tmp_path / "tasks", inspector, {})[0]), "cpu")
    signed = next(HardCases(problem).of(problem.check_shapes[0]))
    assert (signed.kind, bool(signed.inputs[0].min() < 0)) == ("signed", True)


class Hub(BaseHTTPRequestHandler):
    """As much of the Hugging Face Hub as one commit of small files needs."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append((self.path, body))
        home = f"http://127.0.0.1:{self.server.server_port}/datasets/me/suite"
        answer = {"url": home, "commitUrl": f"{home}/commit/1", "commitOid": "1"}
        if "preupload" in self.path:
            paths = [file["path"] for file in json.loads(body)["files"]]
            answer = {"files": [{"path": path, "uploadMode": "regular", "shouldIgnore": False} for path in paths]}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


def test_publishing(tmp_path):
    pytest.importorskip("huggingface_hub")
    add(tmp_path / "suite", "relu")
    (tmp_path / "suite/relu/.env").write_text("KEY=1")
    shutil.copytree(ROOT / "tests/data/format-1-relu", tmp_path / "runs/relu")
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.seen = []
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        local = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_TOKEN": "t", "HF_HOME": str(tmp_path / "hf")}
        local |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1", "NO_PROXY": "127.0.0.1"}
        options = ("--root", tmp_path / "suite", "--out", tmp_path / "out", "--runs", tmp_path / "runs", "--traces")
        statuses = [
            tasks("publish", *options, *more, env=os.environ | local).returncode
            for more in ([], ["--dry-run", "--repo", "me/suite"])
        ]
        assert (statuses, hub.seen) == ([2, 0], [])
        done = tasks("publish", *options, "--repo", "me/suite", env=os.environ | local)
        hub.shutdown()
    assert done.returncode == 0, done.stderr
    bodies = dict(hub.seen)
    lines = map(json.loads, bodies["/api/datasets/me/suite/commit/main"].splitlines())
    sent = {line["value"]["path"]: b64decode(line["value"]["content"]) for line in lines if line["key"] == "file"}
    assert sent == {name: (tmp_path / "out" / name).read_bytes() for name in sent}
    assert {"tasks/relu/task.py", "winners/relu/best.py", "traces/relu/part-000000.parquet"} < sent.keys()
    assert (any(".env" in name for name in sent), b"private" in bodies["/api/repos/create"]) == (False, True)
    assert len(yaml.safe_load(sent["README.md"].split(b"---")[1])["configs"]) == 2
    (tmp_path / "out/notes.txt").write_text("mine")
    assert (tasks("publish", *options, "--dry-run").returncode, (tmp_path / "out/notes.txt").exists()) == (2, True)


SCALED = """import torch

GRADER_SHAPES, CHECK_SHAPES = [(1 << 28,)], [(7,), (300,)]

def make_inputs(shape, dtype, device):
    return (torch.randn(shape, dtype=dtype, device=device).exp(),)

def reference(x):
    return 2 * x

def canonical_work(size):
    return 8 * size
"""


def test_inputs_that_a_task_does_not_accept_are_neither_tried_nor_missed(tmp_path, inspector):
    add(tmp_path, "any", code=SCALED)
    add(tmp_path, "positive", code=f"{SCALED}\ndef accepts(x):\n    return x.min() >= 0\n")
    add(tmp_path, "asserted", code=f"{SCALED}\ndef accepts(x):\n    assert x.min() >= 0\n")
    found = {at.task: " ".join(at.problems) for at in audit(read_suite(tmp_path), ["span"], Peak(), inspector)}
    assert ("one sign" in found["any"], found["positive"], found["asserted"]) == (True, "", "")
    kernel = edited(SEED, "tl.maximum(x, 0.0)", "2 * tl.abs(x)")
    verdicts = [evaluate(tmp_path / name, kernel, device="cpu") for name in ("any", "positive")]
    assert ("signed inputs" in verdicts[0].reason, verdicts[1].reason) == (True, "")


@pytest.mark.parametrize(
    ("reference", "moved"),
    [
        (lambda x, at: x >> 1, 2 * 400),
        (lambda x, at: x[at], 8 * 5 + 4 * 2 + 4 * 5),
        (lambda x, at: x.sum() + x[at], 400 + 8 * 5 + 4 * 5),
    ],
)
def test_a_trace_counts_each_byte_that_is_read_once(reference, moved):
    inputs = torch.arange(100, dtype=torch.int32), torch.tensor([3, 3, 3, 9, 3])
    assert traced_work(lambda given: reference(*given), inputs)[0] == moved


def test_a_gather_does_not_excuse_work_that_is_overstated_on_the_timed_shape_alone(tmp_path, inspector):
    code = load_task("kv_gather").code + "\nhonest = canonical_work\n"
    code += "canonical_work = lambda pages, *rest: honest(pages, *rest) * (2 if pages > 100 else 1)\n"
    add(tmp_path, "overstated", edited(TOML.format("overstated"), "float32", "bfloat16"), code)
    (finding,) = audit(read_suite(tmp_path), ["quality"], Peak(), inspector)
    assert [said[:20] for said in finding.problems] == ["canonical_work gives"] * 3
