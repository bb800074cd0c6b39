import ast

import pytest

from harness.source.outline import Outline, free_names
from harness.source.text import read_source
from search import khash
from search.sites.sites import knob_values
from tests.support import SAVED, SEED

KERNEL = "import torch, triton\n@triton.jit\ndef kernel(x): pass\n"
LAUNCH = "def {}(x):\n    kernel[1](x)\n"


@pytest.mark.parametrize(
    ("rest", "entry"),
    [
        (LAUNCH.format("fast") + LAUNCH.format("kernel_function"), "kernel_function"),
        (LAUNCH.format("custom_kernel") + LAUNCH.format("run"), "run"),
        (LAUNCH.format("relu") + "    return x\ndef reference(x): return x\ndef compare(x): return relu(x)\n", "relu"),
        (LAUNCH.format("launch") + "def relu(x):\n    launch(x)\n    return x\n", "relu"),
        (LAUNCH.format("_launch") + "def relu(x): return _launch(x)\n", "relu"),
        (LAUNCH.format("relu") + LAUNCH.format("test_relu") + LAUNCH.format("benchmark"), "relu"),
        (LAUNCH.format("a") + LAUNCH.format("b") + "def both(x): return a(b(x))\n", "both"),
        ("class F:\n    def forward(c, x): kernel[1](x)\nrelu = F.apply\n", "relu"),
        (LAUNCH.format("a") + LAUNCH.format("b"), "run"),
    ],
)
def test_the_entry_point_is_found(rest, entry):
    assert Outline(ast.parse(KERNEL + rest)).entry() == entry


@pytest.mark.parametrize(
    ("tail", "kept"),
    [
        ("x = torch.randn(9)\nref = x.relu()\ny = run(x)\nassert torch.equal(y, ref)\nprint(y)", ""),
        ("def check():\n    run(1)\nresults = check()\nprint(results)", "def check():\n    run(1)"),
        ("for n in (1, 2):\n    print(triton.testing.do_bench(lambda: run(n)))", ""),
        ("kernel[1](torch.ones(1))", ""),
        ("torch.sum = print\ntorch.manual_seed(0)", None),
        ("run = torch.no_grad()(run)", None),
        ("TABLE['f'] = run(1)", None),
        ("def fill():\n    kernel[1](TABLE)\nfill()", None),
        ("op = register(run)\nrun.fake(op)", None),
    ],
)
def test_only_the_files_test_of_itself_is_left_out(tail, kept):
    head = KERNEL + "TABLE = {}\ndef run(x):\n    kernel[1](x, TABLE)\n"
    left = Outline(ast.parse(head + tail)).without_self_tests("run")
    assert ast.unparse(left) == ast.unparse(ast.parse(head + (tail if kept is None else kept)))


@pytest.mark.parametrize("style", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, style):
    (tmp_path / "k.py").write_bytes(SAVED[style](SEED))
    source = read_source(tmp_path / "k.py")
    assert (khash(source), knob_values(source)) == (khash(SEED), knob_values(SEED))


def test_a_fence_in_a_docstring_is_no_reply(tmp_path):
    (tmp_path / "k.py").write_text(source := f'"""Use:\n```python\nrun(x)\n```\n"""\n{SEED}')
    assert read_source(tmp_path / "k.py") == source


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("all(a == b for a, b in pairs)", {"all", "pairs"}),
        ("[x for x in x]", {"x"}),
        ("{key: at for key in keys for at in table[key] if at > least}", {"keys", "table", "least"}),
        ("def f(rows):\n    return {row for row in rows}, row", {"row"}),
    ],
)
def test_a_comprehension_s_variables_are_its_own(code, names):
    assert free_names(ast.parse(code)) == names
