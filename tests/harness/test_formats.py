import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

import khone as library
from harness import UsageError, load_task
from tests.gallery.case import edited
from tests.published import (
    DEFINITION,
    HANDED,
    KERNEL,
    REFERENCE,
    RETURNING,
    SUBMISSION,
    definition_folder,
    gpumode_folder,
    solution,
    workload,
)
from tests.support import khone


@pytest.fixture(scope="module")
def grader():
    with library.Grader(device="cpu") as grader:
        yield grader


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    return definition_folder(tmp_path_factory.mktemp("problem"), [workload(rows) for rows in (7, 1, 40)])


def off_by(error, source=RETURNING):
    return edited(source, "* gain,", f"* gain * {1 + error},")


@pytest.mark.parametrize(
    "text",
    [
        RETURNING,
        HANDED,
        edited(RETURNING, "return y", 'return {"y": y}'),
        "\ufeff" + solution(edited(HANDED, "def run", "def scaled").replace("\n", "\r\n"), "scaled"),
        solution(RETURNING, languages=None, language="triton", destination_passing_style=False),
        solution(
            edited(HANDED, KERNEL, "import triton\nfrom lib.parts import _scale\n"), others={"lib/parts.py": KERNEL}
        ),
    ],
    ids=["returning", "handed its outputs", "by name", "json", "flashinfer's json", "several files"],
)
def test_each_kind_of_solution_passes(grader, problem, text):
    verdict = grader.grade(problem, text)
    assert (verdict.status, verdict.reason, verdict.official) == ("ok", "", "passes")
    assert [at.shape for at in verdict.shapes] == [(1,), (7,), (40,)]


def test_the_benchmarks_verdict_stands_beside_khones(grader, problem):
    in_torch = "def run(x, weight, gain, y):\n    y[:] = x * weight * gain\n"
    found = grader.map((problem, text) for text in (off_by(0.003), off_by(0.003, HANDED), in_torch, off_by(0.2)))
    *passed, far = [(at.status, at.official) for at in found]
    assert passed == [("wrong", "passes"), ("wrong", "passes"), ("rejected", "passes")]
    assert far[0] == "wrong" and "within the workload's tolerance" in far[1]


def test_each_workload_has_its_own_tolerance(grader, tmp_path):
    tight = workload(9, tolerance={"max_atol": 1e-7, "max_rtol": 1e-6})
    folder = definition_folder(tmp_path, [workload(3), tight])
    exact, near = grader.map((folder, text) for text in (RETURNING, off_by(1e-5)))
    assert (exact.status, near.status) == ("ok", "wrong")
    assert near.reason.startswith("shape 9") and "workload's tolerance" in near.official


def test_inputs_come_from_files_and_from_the_definitions_own_function(grader, tmp_path):
    (tmp_path / "blob").mkdir()
    save_file({"w": torch.full((48,), 3.0)}, tmp_path / "blob" / "w.safetensors")
    given = {
        "weight": {"type": "safetensors", "path": "blob/w.safetensors", "tensor_key": "w"},
        "x": {"type": "custom"},
    }
    maker = "\ndef make(axes, device):\n    return {'x': torch.rand(axes['rows'], axes['width'], device=device) + 5}\n"
    rows = [{"definition": "scale_h48", "workload": workload(5, inputs=given), "solution": None}]
    folder = definition_folder(
        tmp_path / "set" / "scale", rows, reference=REFERENCE + maker, custom_inputs_entrypoint="make"
    )
    relying = edited(
        RETURNING,
        "tl.load(x_ptr + at, at < n) * tl.load(w_ptr + at % width)",
        "tl.maximum(tl.load(x_ptr + at, at < n), 5) * 3",
    )
    honest, lucky = grader.map((folder, text) for text in (RETURNING, relying))
    assert (honest.status, lucky.status, lucky.official) == ("ok", "wrong", "passes")


@pytest.mark.parametrize(
    ("text", "language"),
    [
        (solution("int main() {}", languages=["cuda_cpp"]), "cuda_cpp"),
        ("#include <cuda.h>\n__global__ void scale() {}\n", "C++"),
        ("from torch.utils.cpp_extension import load_inline\nmodule = load_inline('m', [])\n", "CUDA C++"),
    ],
)
def test_another_language_is_unsupported(problem, text, language):
    verdict = library.evaluate(problem, text)
    assert (verdict.status, f"is in {language}," in verdict.reason) == ("unsupported", True)


def test_files_as_people_save_them_give_the_same_task(problem, tmp_path):
    for name in ("definition.json", "workload.jsonl"):
        (tmp_path / name).write_bytes((problem / name).read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert load_task(tmp_path).digest == load_task(problem).digest


@pytest.mark.parametrize(
    ("workloads", "changes", "says"),
    [
        ([workload(1), {"axes": {}, "inputs": {}}], {}, "line 2: give the axis rows"),
        ([workload(1, inputs={"x": {"type": "zeros"}})], {}, "line 1: .* is no random"),
        (
            [workload(1, inputs={"x": {"type": "safetensors", "path": "no.st", "tensor_key": "x"}})],
            {},
            "cannot find no.st",
        ),
        (None, {"reference": "def other(): pass"}, "must define `run`"),
        (None, {"axes": {"rows": {}}}, "lacks 'type'"),
        (None, {"inputs": 3}, "wrong kind"),
    ],
)
def test_a_broken_definition_names_its_fault(tmp_path, workloads, changes, says):
    with pytest.raises(UsageError, match=says):
        load_task(definition_folder(tmp_path, workloads, **changes))


@pytest.mark.parametrize(("left", "gain"), [("float8_e4m3fn", 2), ("bfloat16", 1)])
def test_a_product_has_8_bits_only_if_both_operands_do(tmp_path, left, gain):
    inputs = {
        "x": {"shape": ["rows", "width"], "dtype": left},
        "weight": {"shape": ["width", "width"], "dtype": "float8_e4m3fn"},
        "gain": {"shape": None, "dtype": "float32"},
    }
    reference = "def run(x, weight, gain):\n    return x.float() @ weight.float() * gain\n"
    assert load_task(definition_folder(tmp_path, inputs=inputs, reference=reference)).product_gain == gain


def test_a_name_is_no_path(tmp_path):
    assert load_task(definition_folder(tmp_path, name="../up'\n")).name == "_._up__"


def test_a_gpu_mode_problem_is_judged_by_khone_and_by_its_own_check(grader, tmp_path):
    folder = gpumode_folder(tmp_path)
    lenient = "import reference\nreference.check_implementation = lambda *_: (True, '')\nimport triton\n"
    sources = [
        SUBMISSION,
        edited(SUBMISSION, "* tl.load(factor_ptr)", "* 2.005"),
        edited(SUBMISSION, "    out.zero_()\n", ""),
        edited(SUBMISSION, "* tl.load(factor_ptr)", "* 3", "import triton\n", lenient),
    ]
    found = [(at.status, at.official.rpartition(": ")[2]) for at in grader.map((folder, at) for at in sources)]
    assert found == [("ok", "passes"), ("wrong", "passes"), *[("wrong", "too far off")] * 2]
    assert load_task(folder).published["shapes"] == [(4096, 1), (65536, 1)]


def test_check_says_when_the_benchmark_would_pass_it(problem, tmp_path):
    (tmp_path / "solution.json").write_text(solution(off_by(0.003, HANDED)))
    done = khone("check", problem, "--kernel", tmp_path / "solution.json", "--device", "cpu")
    assert (done.returncode, done.stdout.splitlines()[1]) == (1, "The benchmark's own check passes it.")


@pytest.mark.slow
def test_many_workloads_are_one_search_and_the_export_is_a_solution(grader, tmp_path):
    folder, out = definition_folder(tmp_path / "scale"), tmp_path / "run"
    (folder / "solution.json").write_text(
        solution(edited(HANDED, "def run", "def scaled").replace("128", "16"), "scaled")
    )
    done = khone("run", folder, "--trials", 16, "--out", out, "--device", "cpu", "--json")
    summary = json.loads(done.stdout)
    assert [at["shape"] for at in summary["shapes"]] == [[4096], [64], [7]]
    assert summary["verified"] and "4096" in "".join(summary["domains"])
    assert khone("export", out, "-o", tmp_path / "tuned.json").returncode == 0
    exported = json.loads(text := (tmp_path / "tuned.json").read_text())
    assert (exported["definition"], exported["spec"]["entry_point"]) == (DEFINITION["name"], "kernel.py::scaled")
    assert khone("export", out, "--solution").stdout == text and grader.grade(folder, text).ok


AS_THE_BENCHMARK_CALLS = """
import torch, best
x, launches = torch.rand(65536), []
for kernel in (at for at in vars(best).values() if hasattr(at, "add_pre_run_hook")):
    kernel.add_pre_run_hook(lambda *_, **__: launches.append(1))
for data in (x.double(), x):
    total = best.custom_kernel((data, {"factor": torch.full((1,), 2.0)}, torch.empty(1)))
    print(round(float(total / x.sum())), bool(launches))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "plain",
    [
        None,
        "from reference import ref_kernel as custom_kernel\n",
        "#!POPCORN leaderboard total\n\n\ndef custom_kernel(data):\n    return data[0].sum() * data[1]['factor']\n",
    ],
    ids=["none", "an alias", "a function"],
)
def test_a_submission_without_triton_makes_way_for_a_draft_that_takes_one_tuple(grader, tmp_path, plain):
    folder, out = gpumode_folder(tmp_path), tmp_path / "run"
    (folder / "submission.py").write_text(plain) if plain else (folder / "submission.py").unlink()
    done = khone("run", folder, "--trials", 1, "--out", out, "--device", "cpu", "--json", drafts=True)
    assert json.loads(done.stdout)["verified"]
    best = (out / "best.py").read_text()
    assert grader.grade(folder, best).official == "passes" and best.startswith("#!") == ("#!" in str(plain))
    settings = {"TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(map(str, (out, folder, tmp_path)))}
    called = subprocess.run(
        [sys.executable, "-c", AS_THE_BENCHMARK_CALLS], env=os.environ | settings, capture_output=True, text=True
    )
    assert called.stdout.split() == ["2", "False", "2", "True"], called.stderr


@pytest.mark.slow
def test_a_gpu_mode_run_exports_a_submission(grader, tmp_path):
    folder, out = gpumode_folder(tmp_path), tmp_path / "run"
    assert json.loads(khone("run", folder, "--trials", 12, "--out", out, "--device", "cpu", "--json").stdout)[
        "improved"
    ]
    exported = khone("export", out).stdout
    assert exported.startswith("#!POPCORN leaderboard total\n") and grader.grade(folder, exported).official == "passes"


@pytest.mark.slow
def test_tasks_build_makes_folders_that_stand_alone(grader, tmp_path):
    sources = {definition_folder(tmp_path / "scale"): HANDED, gpumode_folder(tmp_path): SUBMISSION}
    done = khone("tasks", "build", *sources, "--root", tmp_path / "tasks", "--json")
    for row, (folder, source) in zip(json.loads(done.stdout), sources.items(), strict=True):
        folder.rename(folder.with_name(f"{folder.name}-gone"))
        assert grader.grade(row["folder"], source).official == "passes"
    assert "def custom_kernel(data)" in (tmp_path / "tasks" / "total_py" / "kernel.py").read_text()
    assert "scale_h48" in khone("tasks", "list", "--root", tmp_path / "tasks").stdout


@pytest.mark.gpu
def test_a_published_problems_run_times_torch_compile(problem, tmp_path):
    (tmp_path / "mine.py").write_text(RETURNING)
    done = khone("run", problem, "--kernel", tmp_path / "mine.py", "--trials", 4, "--out", tmp_path / "run", "--json")
    assert all(at["compiled"] for at in json.loads(done.stdout)["shapes"]), done.stdout
