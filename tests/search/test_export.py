import inspect
import subprocess
from types import SimpleNamespace

import pytest

from harness.source import read_source
from search.export.best import Winner, compose
from search.export.patch import patch
from tests.support import SAVED, SEED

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


def composed(parameters, signatures):
    winners = [Winner(SOURCE.format(n + 1, parameters), signature, "a note") for n, signature in enumerate(signatures)]
    source = compose(SOURCE.format(0, parameters), winners, "run", ["a header\nwith a line break"])
    exec(source, namespace := {"__name__": "best"})
    return source, namespace["run"]


def tensor(*shape):
    return SimpleNamespace(shape=shape)


def test_each_shape_gets_its_winner_and_any_other_the_seed():
    source, run = composed("x, k", [((2, 3), 5), ((2, 3), 6)])
    results = [run(tensor(2, 3), 5), run(tensor(2, 3), k=6), run(tensor(2, 4), 5), run(tensor(2, 3), 5)]
    assert [result[:2] for result in results] == [(1, 1), (2, 1), (0, 1), (1, 2)]
    assert (source.count("# kept"), source.count("import math"), source.count("__main__")) == (3, 1, 1)


def test_an_entry_with_defaults_keeps_them():
    _, run = composed("x, eps=1e-6", [((2, 3),)])
    assert [run(tensor(2, 3))[0], run(tensor(2, 3), eps=1)[0], run(tensor(9))[0]] == [1, 1, 0]


def test_with_no_winner_the_seed_comes_back():
    seed = SOURCE.format(0, "x")
    assert compose(seed, [Winner(seed, ((1,),), "")], "run", ["a header"]) == f"# a header\n\n{seed}"


def test_the_seeds_other_names_and_its_signature_stay():
    seed = SOURCE.format(0, "x: int, /, k=2, *, mode='a'").replace(
        ":\n    return helper", ':\n    "Doc."\n    return helper'
    )
    exec(
        compose(seed, [Winner(seed.replace("return 0", "return 1"), ((2,),), "")], "run", []),
        names := {"__name__": "m"},
    )
    assert (str(inspect.signature(names["run"])), names["run"].__doc__) == ("(x: int, /, k=2, *, mode='a')", "Doc.")
    assert (names["helper"](0), names["run"](tensor(2), mode="b")[0]) == (0, 1)


def test_a_tuned_default_reaches_its_winner():
    seed = "def run(x, block=256):\n    return block\n"
    exec(compose(seed, [Winner(seed.replace("256", "64"), ((2,),), "")], "run", []), names := {})
    assert [names["run"](tensor(2)), names["run"](tensor(3)), names["run"](tensor(2), 8)] == [64, 256, 8]
    assert str(inspect.signature(names["run"])) == "(x, block=256)"


def test_an_entry_that_takes_one_tuple_is_dispatched_on_its_parts():
    seed = "def custom_kernel(data):\n    a, b = data\n    return 0\n"
    exec(compose(seed, [Winner(seed.replace("0", "1"), ((2,), (3,)), "")], "custom_kernel", []), names := {})
    assert [names["custom_kernel"]((tensor(2), tensor(size))) for size in (3, 4)] == [1, 0]


def test_winners_share_what_they_did_not_change():
    winners = [Winner(SEED.replace("1024", size), ((int(size), 1), (1,)), "") for size in ("2048", "4096")]
    assert compose(SEED, winners, "run", []).count("@triton.jit") == 1


def test_a_winner_s_host_code_divides_by_itself_and_the_seed_s_is_left_alone():
    calls = "triton.cdiv(n - 1, 1 + 2) * 2, -triton.cdiv(triton.cdiv(n, 2), 2 * 2), triton.cdiv(n, len('ab'))"
    kernel = "@triton.jit\ndef kernel(n):\n    return triton.cdiv(n, 0)\n"
    seed = f"import triton\n{kernel}def run(n):\n    return {calls}, kernel\n"
    source = compose(seed, [Winner(seed.replace("n, 0", "n, 1"), (21,), "")], "run", [])
    assert (source.count("triton.cdiv"), source.count(calls)) == (5 + 2, 1)
    exec(source.replace("@triton.jit", ""), names := {})
    assert names["run"](21)[:3] == names["run_general"](21)[:3] == (14, -3, 11)


WITH_CONSTANT = """import triton
import triton.language as tl
HALF = tl.constexpr(0.5)
@triton.jit
def kernel(n):
    "Halve."
    return n * HALF
def run(n):
    return kernel(n)
"""


def test_a_winner_s_kernel_holds_its_own_constants():
    source = compose(WITH_CONSTANT, [Winner(WITH_CONSTANT.replace("0.5", "0.25"), (8,), "")], "run", [])
    assert '"Halve."\n    HALF_1: tl.constexpr = 0.25\n    return n * HALF_1' in source
    exec(source.replace("@triton.jit", ""), names := {})
    assert (names["run"](8), names["run"](6), "HALF_1" in names, "HALF" in names) == (2, 3, False, True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("kernel(n)\n", "kernel(n) * HALF / HALF\n"),
        ("n * HALF", "n * HALF.value"),
        ("def kernel(n)", "def kernel(n, unused=HALF * 2)"),
        (':\n    "Halve."\n    return n', ": return n"),
    ],
)
def test_a_constant_stays_global_where_a_local_one_would_not_do(old, new):
    winner = WITH_CONSTANT.replace("0.5", "0.25").replace(old, new)
    source = compose(WITH_CONSTANT, [Winner(winner, (8,), "")], "run", [])
    exec(source.replace("@triton.jit", ""), names := {})
    assert (names["run"](8), names["HALF_1"]) == (2, 0.25)


@pytest.mark.parametrize(("size", "power"), [(1, 1), (2, 2), (3, 4), (4096, 4096), (4097, 8192)])
def test_a_winner_rounds_up_to_a_power_of_two_by_itself(size, power):
    seed = "import triton\ndef run(n):\n    return 3 * triton.next_power_of_2(n or 9) + 0\n"
    source = compose(seed, [Winner(seed.replace("+ 0", "+ 1"), (size,), "")], "run", [])
    exec(source, names := {})
    assert (source.count("next_power_of_2"), names["run"](size)) == (1, 3 * power + 1)


@pytest.mark.parametrize("style", SAVED)
def test_git_applies_the_patch_to_the_file_as_it_was_saved(tmp_path, style):
    path = tmp_path / "my kernels" / "k ü.py"
    path.parent.mkdir()
    path.write_bytes(saved := SAVED[style](SEED))
    seed = read_source(path)
    assert patch(saved, seed, "k.py") == b""
    tuned = "import math\n" * (style != "coding line") + seed.replace("1024", "4096").rstrip("\n") + "\nEND = 1\n"
    diff = patch(saved, tuned, "my kernels/k ü.py")
    subprocess.run(["git", "apply", "-"], input=diff, cwd=tmp_path, check=True, capture_output=True)
    assert read_source(path) == tuned
    assert sum(line[:1] in b"+-" for line in diff.split(b"\n")[2:-1]) <= 6
