"""A notebook as the kernel file, and as where the winner goes."""

import ast
import json
import subprocess

import pytest

from harness import UsageError, load_task
from harness.source.text import read_source
from harness.values.leniency import Leniency
from search.cli.jobs import jobs
from search.export.notebook import into_notebook
from search.export.patch import patch
from search.record.folder import RunFolder
from tests.support import RELU, khone

SEED = load_task(RELU).seed
KERNELS, HOST = SEED[: SEED.index("def run")], SEED[SEED.index("def run") :]
LAYOUTS = {
    "Jupyter": lambda document: json.dumps(document, indent=1, ensure_ascii=False) + "\n",
    "escaped, on Windows": lambda document: "\ufeff" + json.dumps(document, indent=2).replace("\n", "\r\n"),
    "one line": lambda document: json.dumps(document, separators=(",", ":"), ensure_ascii=False),
}


def notebook(*sources, output="µs"):
    shown = [{"output_type": "stream", "name": "stdout", "text": [output]}]
    code = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": shown}
    cells = [code | {"source": source.rstrip().splitlines(keepends=True)} for source in sources]
    prose = {"cell_type": "markdown", "metadata": {}, "source": "```python\ndef run(): ...\n```"}
    return {"cells": [prose, *cells], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}


WHOLE = notebook("!pip install triton", "%%bash\necho 'hi", f"%env A=1\n{KERNELS}", f"%%time\n{HOST}", "%timeit run(x)")


def saved(folder, document, name="mine.ipynb", layout="Jupyter"):
    (folder / name).write_bytes(LAYOUTS[layout](document).encode())
    return folder / name


def statements(source):
    return ast.unparse(ast.parse(source))


@pytest.mark.parametrize(
    ("cell", "python"),
    [
        ("!pip install a \\\n    b\nx = 1", "x = 1"),
        ("%matplotlib inline\n!echo don't (\nx = 1", "x = 1"),
        ("files = !ls\ntorch.relu?\npip install triton\nx = 1", "x = 1"),
        ("if x:\n    !nvidia-smi", "if x: pass"),
        ("!ls\nx = (1\n     % 2\n     != 3)\n%time f()", "x = 1 % 2 != 3"),
        ("x = '''\n!ls\n'''\n!ls", "x = '\\n!ls\\n'"),
        ("%%writefile kernel.py\nx = 1", "x = 1"),
        ("%%writefile kernel.cu\nint x;", ""),
        ("%%timeit\nx = 1", ""),
    ],
)
def test_a_notebook_gives_the_python_in_its_code_cells(tmp_path, cell, python):
    path = saved(tmp_path, notebook("first = 0", cell, "last = 0"))
    assert statements(read_source(path)) == statements(f"first = 0\n{python}\nlast = 0")


def test_outputs_do_not_count_towards_the_size_limit(tmp_path):
    assert read_source(saved(tmp_path, notebook(SEED, output="x" * 2_000_000))) == SEED


@pytest.mark.parametrize(("text", "cause"), [(json.dumps(notebook()), "no Python"), ('{"cells": [', "damaged")])
def test_a_notebook_without_code_says_so(tmp_path, text, cause):
    (tmp_path / "mine.ipynb").write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_source(tmp_path / "mine.ipynb")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_patch_changes_the_code_and_nothing_else(tmp_path, layout):
    path = saved(tmp_path, WHOLE, layout=layout)
    before, seed = path.read_bytes(), read_source(path)
    assert patch(before, seed, path.name) == b""
    diff = patch(before, seed.replace("1024", "4096"), path.name)
    subprocess.run(["git", "apply", "-"], input=diff, cwd=tmp_path, check=True, capture_output=True)
    assert path.read_bytes() == before.replace(b"1024", b"4096")


def test_no_statement_is_split_between_cells(tmp_path):
    path = saved(tmp_path, notebook("def a():\n    return 1", "def b():\n    return 2"))
    tuned = "def a():\n    return 1\n\n\n    pass\ndef b():\n    return 2\n"
    _, first, second = json.loads(into_notebook(path.read_text(), tuned))["cells"]
    assert ("".join(first["source"]).endswith("pass"), second["source"][0]) == (True, "def b():\n")


@pytest.mark.slow
def test_a_notebook_is_tuned_and_gets_its_winner_back(tmp_path):
    path, run = saved(tmp_path, WHOLE), tmp_path / "run"
    done = khone("run", RELU, "--kernel", path, "--device", "cpu", "--trials", 1, "--out", run)
    assert done.returncode == 0, done.stderr
    RunFolder(run).write_best(best := (run / "best.py").read_text().replace("1024", "2048"))
    for out in (path, path, tmp_path / "copy.IPYNB", tmp_path / "plain.py"):
        assert khone("export", run, "-o", out).returncode == 0
        assert statements(read_source(out)) == statements(best)
    # The header joins the first cell of Python.
    after = json.loads(path.read_text().replace("2048", "1024"))
    assert after["cells"].pop(1)["source"][-1] == "!pip install triton"
    assert after["cells"] == [WHOLE["cells"][0], *WHOLE["cells"][2:]]


def test_a_plain_seed_can_be_exported_as_a_new_notebook(tmp_path):
    (tmp_path / "new.ipynb").write_text(into_notebook(SEED, SEED))
    assert read_source(tmp_path / "new.ipynb") == SEED


@pytest.mark.parametrize("suffix", [".PY", ".ipynb"])
def test_problems_and_solutions_are_found_by_any_suffix(tmp_path, suffix):
    (tmp_path / "solutions").mkdir()
    for name, code in (("19_ReLU", "class Model: ...\n"), ("solutions/19_mine", SEED)):
        (tmp_path / f"{name}{suffix}").write_text(code if suffix == ".PY" else json.dumps(notebook(code)))
    (job,) = jobs([str(tmp_path / f"19_ReLU{suffix}")], [tmp_path / "solutions"], "run", [], Leniency())
    assert (job.task.name, job.task.is_model, job.source) == ("19_ReLU", True, SEED)
