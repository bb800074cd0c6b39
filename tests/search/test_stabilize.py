import ast
import json
import os
import subprocess
import sys
import textwrap

import pytest

from search.moves import MOVES
from search.moves.stabilize import NAME, stabilized
from tests.support import ROOT, SAVED

HEAD = """import torch
import triton
import triton.language as tl
from triton.language import exp as natural
from triton.language.extra.cuda import libdevice as cuda_math

TWO = tl.constexpr(2.0)
TWO_LOG2E: tl.constexpr = tl.constexpr(2 * 1.44269504)
"""
TANH, SOFTPLUS, SIGMOID = "x.tanh()", "x.logaddexp(0 * x)", "x.sigmoid()"
# Statements that make y of x, each on a line of its own where there is a `|`, and what torch makes of x.
UNSTABLE = {
    "e = tl.exp(2 * x) | y = (e - 1) / (e + 1)": TANH,
    "y = (tl.exp(x) - tl.exp(-x)) / (tl.exp(x) + tl.exp(-x))": TANH,
    "y = 1 - 2 / (tl.math.exp(x * TWO) + 1)": TANH,
    "y = 2 * tl.sigmoid(2 * x) - 1": TANH,
    "e = tl.exp(-2 * tl.abs(x)) | m = (1 - e) / (1 + e) | y = tl.where(x < 0, -m, m)": TANH,
    "e = tl.exp(-2 * tl.abs(x)) | y = tl.where(x < 0, -1.0, 1.0) * (1 - e) / (1 + e)": TANH,
    "e = tl.exp2(x * TWO_LOG2E) | y = tl.fdiv(e - 1, e + 1)": TANH,
    "e = cuda_math.exp(x) | y = (e * e - 1) / (e * e + 1)": TANH,
    "x = tl.exp(x + x) | y = (x - 1) / (x + 1)": TANH,
    "x *= 2 | y = tl.exp(x) | below = y + 1 | y -= 1 | y /= below": TANH,
    "e = tl.exp(2 * tl.clamp(x, -3.0, 4.0)) | y = (e - 1) / (e + 1)": "x.clamp(-3, 4).tanh()",
    "e = tl.exp(2 * x) | x = x * 3 | y = x * (e - 1) / (e + 1)": "3 * x * x.tanh()",
    "e = tl.exp(x / 4) | above, below = 1 - e, 1 + e | y = -above / below / 5": "(x / 8).tanh() / 5",
    "e = tl.exp(2 * x) | y = 0.5 * x * (3 + (e - 1) / (e + 1))": "0.5 * x * (3 + x.tanh())",
    "y = x | for _ in range(2): |     e = tl.exp(2 * y) |     y = (e - 1) / (e + 1)": "x.tanh().tanh()",
    "y = tl.log(1 + tl.exp(x))": SOFTPLUS,
    "y = tl.where(x > 20, x, tl.log(1 + tl.exp(tl.minimum(x, 20.0))))": SOFTPLUS,
    "y = tl.maximum(x, 0.0) + tl.log(1 + tl.exp(-tl.abs(x)))": SOFTPLUS,
    "y = cuda_math.log1p(tl.exp(3 * x)) / 3": "(3 * x).logaddexp(0 * x) / 3",
    "y = tl.log(1 + tl.exp(-tl.abs(x)))": "(-x.abs()).exp().log1p()",
    "y = tl.log(tl.sigmoid(x))": "-(-x).logaddexp(0 * x)",
    "e = tl.exp(x) | y = e / (1 + e)": SIGMOID,
    "e = tl.exp(x) | above = x * e | y = above / (1 + e)": f"x * {SIGMOID}",
    "y = tl.where(x > 0, x, 1.5 * (tl.exp(x) - 1))": "x.where(x > 0, 1.5 * x.expm1())",
    "y = 1 - tl.exp(-x * x)": "-(-x * x).expm1()",
    "e = tl.exp(x) | n = e * (e + 2) | y = x * n / (n + 2)": f"x * {SOFTPLUS}.tanh()",
    "s = tl.log(1 + tl.exp(x)) | e = tl.exp(2 * s) | y = x * (e - 1) / (e + 1)": f"x * {SOFTPLUS}.tanh()",
}
# Each gives float32 for 16-bit floats, which the exponential itself does not take.
WIDENING = [
    "two = 2.0 | e = tl.exp(two * x) | y = (e - 1) / (e + 1)",
    "y = tl.where(x > 20, x, tl.log(1 + tl.exp(x / 1.0)))",
    "e = tl.exp(x / 0.5) | y = x * (e - 1) / (e + 1)",
    "e = tl.exp(2.0 * tl.arange(0, 256)) | y = x * (e - 1) / (e + 1)",
]
LEFT_ALONE = [
    "y = 1 / (1 + tl.exp(-x))",
    "y = x / (1 + tl.exp(-1.702 * x))",
    "y = 1 - tl.sigmoid(x)",
    "e = tl.exp(x) | low = e / (1 + e) | y = tl.where(x < 0, low, 1 / (1 + tl.exp(-x)))",
    "y = tl.where(x > 20, x, cuda_math.log1p(tl.exp(x)))",
    "e = tl.exp(x) | y = e / tl.sum(e, 0)",
    "y = tl.log(tl.sum(tl.exp(x), 0))",
    "y = tl.log(tl.exp(x) + tl.exp(x * x))",
    "y = x * (27 + x * x) / (27 + 9 * x * x)",
    "e = tl.exp(x) | y = e / (1.001 + e)",
    "e = tl.exp(x) | x += 1 | y = e / (1 + tl.exp(x))",
    "e = tl.exp(x) | d = 1 + e | if FLAG: |     d += 1 | y = e / d",
    "for _ in range(2): |     e = tl.exp(x) |     if FLAG: |         x += 1 |     y = e / (1 + tl.exp(x))",
    "e = tl.exp(tl.load(x)) | tl.store(x, 0.0) | y = e / (1 + tl.exp(tl.load(x)))",
    "y = tl.exp(x[:, None]) / (1 + tl.exp(x[None, :]))",
    "y = tl.exp(x[1:]) / (1 + tl.exp(x[:1]))",
    "y = tl.exp(x * 1e-300 * 1e-300 * x) + tl.exp() + tl.exp(*x) + tl.exp(1 / 0) + tl.log(1 + tl.exp(0 * x) * 1e999)",
]
INTERPRET = """
import json, runpy, sys, torch
from harness.hooks.internals import preload
preload()
noise = torch.randn(256, generator=torch.Generator().manual_seed(0))
inputs = [noise, noise * 100, -20 - 10 * noise.abs(), noise * 0.001]
references, wrong = json.loads(sys.argv[1]), []
for path in sys.argv[2:]:
    kernel, found = runpy.run_path(path)["kernel"], set()
    for x in inputs:
        kernel[(1,)](x, got := torch.empty(len(references), 256))
        wanted = torch.stack([eval(text, {"x": x.double()}) for text in references])
        found.update((~got.double().isclose(wanted, rtol=2e-5, atol=1e-30)).nonzero()[:, 0].tolist())
    wrong.append(sorted(found))
print(json.dumps(wrong))
"""
COMPILE = """
import runpy, sys, triton
from triton.backends.compiler import GPUTarget
for path, given, wanted in zip(*[iter(sys.argv[1:])] * 3):
    source = triton.compiler.ASTSource(runpy.run_path(path)["kernel"], {"source": "*" + given, "out": "*" + wanted})
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]
"""


def helper(spelling, name="curve"):
    body = textwrap.indent(spelling.replace(" | ", "\n"), "    ")
    return f"\n\n@triton.jit\ndef {name}(x):\n{body}\n    return y\n"


def file_of(spellings):
    """Row i of the output is spelling i of the input, which must have the output's type already."""
    rows = "".join(
        f"    y = curve{row}(x)\n"
        "    tl.static_assert(y.dtype == out.dtype.element_ty)\n"
        f"    tl.store(out + {row} * 256 + at, y)\n"
        for row in range(len(spellings))
    )
    kernel = "\n\n@triton.jit\ndef kernel(source, out):\n    at = tl.arange(0, 256)\n    x = tl.load(source + at)\n"
    return HEAD + "".join(helper(text, f"curve{row}") for row, text in enumerate(spellings)) + kernel + rows


def body_after(spelling):
    lines = stabilized(HEAD + helper(spelling)).partition("def curve(x):\n")[2].splitlines()[:-1]
    return " | ".join(line.removeprefix("    ") for line in lines)


def python(script, *arguments, interpret):
    command, environment = [sys.executable, "-c", script, *map(str, arguments)], {"TRITON_INTERPRET": str(interpret)}
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("stabilize"), file_of(UNSTABLE)
    sources = {"before": before, "after": stabilized(before), "widening": stabilized(file_of(WIDENING))}
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    return {name: folder / f"{name}.py" for name in sources}


@pytest.mark.slow
def test_every_spelling_is_wrong_on_some_input_and_right_on_all_once_repaired(files):
    output = python(INTERPRET, json.dumps([*UNSTABLE.values()]), files["before"], files["after"], interpret=1)
    before, after = ({[*UNSTABLE][row] for row in rows} for rows in json.loads(output))
    assert before == set(UNSTABLE)
    assert after == set()


def test_repairs_compile_for_a_gpu_and_keep_the_type(files):
    assert "exp(two" not in files["widening"].read_text()
    cases = [(files["after"], kind, kind) for kind in ("fp32", "fp64")]
    cases += [(files["widening"], kind, "fp32") for kind in ("fp16", "bf16")]
    python(COMPILE, *(part for case in cases for part in case), interpret=0)


def test_a_second_repair_changes_nothing(files):
    for name in ("after", "widening"):
        source = files[name].read_text()
        assert stabilized(source) is source


@pytest.mark.parametrize("spelling", LEFT_ALONE)
def test_what_is_stable_or_another_function_is_left_alone(spelling):
    source = HEAD + helper(spelling)
    ast.parse(source)
    assert stabilized(source) is source


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "spare = x + 1 | twice = 2 * x  # doubled | e = tl.exp(twice) | t = (e - 1) / (e + 1)  # tanh | y = x * t",
            "spare = x + 1 | # doubled | t = libdevice.tanh(x)  # tanh | y = x * t",
        ),
        (
            "e = tl.exp(x) | y = e / (1 + e) + tl.sum(e, 0)",
            "e = tl.exp(x) | y = tl.sigmoid(x) + tl.sum(e, 0)",
        ),
        (
            "e = natural(x) | unread = e / (1 + e) | y = x",
            "e = natural(x) | unread = e / (1 + e) | y = x",
        ),
        (
            "e = tl.exp(tl.load(x)) | tl.store(x, 0.0) | y = e / (1 + e)",
            "loaded = tl.load(x) | tl.store(x, 0.0) | y = tl.sigmoid(loaded)",
        ),
        (
            "e = tl.exp(x) | y = tl.where(x > 5000, 0.0, e / (1 + e))",
            "y = tl.where(x > 5000, 0.0, tl.sigmoid(x))",
        ),
        (
            "e = tl.exp(x) | y = tl.where(x == 3.3, 0.0, e / (1 + e))",
            "y = tl.where(x == 3.3, 0.0, tl.sigmoid(x))",
        ),
        (
            "e = x.exp(); y = e / (1 + e)",
            "e = x.exp(); y = tl.sigmoid(x)",
        ),
        (
            "libdevice = tl.exp(x) | y = libdevice - 1",
            "y = libdevice2.expm1(x)",
        ),
    ],
)
def test_only_the_spelling_and_its_own_temporaries_go(before, after):
    assert body_after(before) == after


def test_long_lines_are_kept_within_the_width():
    name = "a_value_with_a_name_that_goes_on"
    spelling = f"{name} = x + 1 | e = tl.exp({name} * x + {name}) | n = e * (e + 2) | y = {name} * n / (n + 2) + {name}"
    repaired = stabilized(HEAD + helper(spelling))
    assert "tanh" in repaired and max(map(len, repaired.splitlines())) <= 120


def test_the_import_is_added_once_and_host_code_is_not_touched():
    host = "\n\ndef on_host(x):\n    return torch.log(1 + torch.exp(x))\n"
    repaired = stabilized(HEAD + helper("y = tl.exp(x) - 1") + helper("y = 1 - tl.exp(x)", "other") + host)
    assert repaired.count("from triton.language.extra import libdevice\n") == 1
    assert repaired.count("libdevice.expm1(x)") == 2 and repaired.endswith(host)


def test_a_kernel_whose_imports_are_not_at_the_top_level_gets_its_own():
    guarded = "try:\n    import triton\n    from triton.language import exp, log\nexcept ImportError:\n    pass\n"
    repaired = stabilized(guarded + "@triton.jit\ndef curve(x): return log(1 + exp(x))\n")
    assert "from triton import language as tl\n" in repaired and "import libdevice\n" in repaired
    assert repaired.endswith("@triton.jit\ndef curve(x): return " + body_after("y = tl.log(1 + tl.exp(x))")[4:] + "\n")


@pytest.mark.parametrize("way", ["BOM", "CRLF", "tabs", "no last newline", "non-ASCII"])
def test_a_file_is_repaired_however_it_was_saved(way):
    repaired = stabilized(SAVED[way](HEAD + helper("e = tl.exp(x) | y = e / (1 + e)")).decode())
    assert "y = tl.sigmoid(x)" in ast.unparse(ast.parse(repaired)) and "tl.exp" not in repaired


def test_files_that_it_cannot_read_come_back_as_they_are():
    for source in ("", "def (", HEAD + helper("y = tl.exp(x)" + " + x" * 900)):
        assert stabilized(source) is source


def test_the_search_does_not_draw_it():
    assert NAME not in {move.name for move in MOVES}
