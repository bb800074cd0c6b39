"""The edits that make an exported winner cheap to launch."""

import pytest
import torch

from search.export.best import compose
from search.export.dispatch import Platform
from search.export.domain import Route
from search.tuning.examples import Example
from tests.calling import moved
from tests.routes import route
from tests.support import SEED

pytestmark = pytest.mark.internals
X = torch.ones(4, 8)


def test_importing_a_persistent_winner_asks_no_card_and_its_guard_counts_the_sms():
    call = route("def run(x, w): ...", "", Example(X, X)).domain
    source = compose(SEED, [Route(moved(SEED, "persistent"), call, 1)], "run", Platform(90, 114, False))
    assert ("SMS_1 = 114\n" in source, "multi_processor_count == 114" in source) == (True, True)


def test_a_winner_passes_its_names_by_position_and_its_options_last():
    call = route("def run(x, w): ...", "", Example(X, X)).domain
    winner = moved(SEED.replace("BLOCK=BLOCK", "BLOCK=BLOCK, num_warps=8"), "rows")
    source = compose(SEED, [Route(winner, call, 1)], "run", None)
    assert ("1e-6, BLOCK, M, ROWS, num_warps=8)" in source, "1e-6, BLOCK=BLOCK)" in source) == (True, True)


def with_one_winner(seed, winner):
    """`run` is the winner, and `seed` the seed's own `run`."""
    call = route("def run(n): ...", "", Example(X)).domain
    source = compose(seed, [Route(winner, call, 1)], "run", None)
    exec(source.replace("@triton.jit", ""), names := {})
    exec(seed.replace("@triton.jit", ""), seeds := {})
    return source, names | {"seed": seeds["run"]}


def test_a_winner_s_host_code_divides_by_itself_and_the_seed_s_is_left_alone():
    calls = "triton.cdiv(n - 1, 1 + 2) * 2, -triton.cdiv(triton.cdiv(n, 2), 2 * 2), triton.cdiv(n, len('ab'))"
    kernel = "@triton.jit\ndef kernel(n):\n    return triton.cdiv(n, 0)\n"
    seed = f"import triton\n{kernel}def run(n):\n    return {calls}, kernel\n"
    source, names = with_one_winner(seed, seed.replace("n, 0", "n, 1"))
    assert (source.count("triton.cdiv"), source.count(calls)) == (5 + 2, 1)
    assert names["run"](21)[:3] == names["seed"](21)[:3] == (14, -3, 11)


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
    source, names = with_one_winner(WITH_CONSTANT, WITH_CONSTANT.replace("0.5", "0.25"))
    assert '"Halve."\n    HALF_1: tl.constexpr = 0.25\n    return n * HALF_1' in source
    assert (names["run"](8), names["kernel"](6), "HALF_1" in names, "HALF" in names) == (2, 3, False, True)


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
    _, names = with_one_winner(WITH_CONSTANT, WITH_CONSTANT.replace("0.5", "0.25").replace(old, new))
    assert (names["run"](8), names["HALF_1"]) == (2, 0.25)


@pytest.mark.parametrize(("size", "power"), [(1, 1), (2, 2), (3, 4), (4096, 4096), (4097, 8192)])
def test_a_winner_rounds_up_to_a_power_of_two_by_itself(size, power):
    seed = "import triton\ndef run(n):\n    return 3 * triton.next_power_of_2(n or 9) + 0\n"
    source, names = with_one_winner(seed, seed.replace("+ 0", "+ 1"))
    assert (source.count("next_power_of_2"), names["run"](size)) == (1, 3 * power + 1)
