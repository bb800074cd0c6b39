"""Names resolve by what they are, whichever module hands them over."""

import pytest

from harness import load_task
from search import khash
from search.moves import MOVES
from search.moves.pin_config import PIN_CONFIG
from search.sites.sites import knob_values
from search.source.program import program_of
from tests.gallery.case import edited
from tests.support import RELU

PLAIN = "import triton\nimport triton.language as tl\n"
IMPORTS = {
    "a package's module": "from shop.gpu import tl, triton\n",
    "a relative one": "from .compat import tl, triton\n",
    "only the language": "import triton\nfrom shop.gpu import language as tl\n",
    "optional": "try:\n    import triton, triton.language as tl\nexcept ImportError:\n    triton = tl = None\n",
}


def _without_imports(source, imports):
    """A move may put its own among them."""
    return [line for line in source.split("\n") if line not in imports.split("\n")]


@pytest.mark.parametrize("imports", IMPORTS.values(), ids=IMPORTS)
@pytest.mark.parametrize("task", ["softmax", "matmul"])
def test_a_file_has_the_same_knobs_and_moves_however_it_imports_triton(task, imports):
    seed = load_task(task).seed
    other = edited(seed, PLAIN, imports)
    assert knob_values(other) == knob_values(seed)
    assert khash(other) != khash(seed)
    files = (other, imports), (seed, PLAIN)
    for move in MOVES:
        ours, theirs = ([_without_imports(at, own) for at in move.variants(source)] for source, own in files)
        assert sorted(ours) == sorted(theirs)


@pytest.mark.parametrize(
    ("imports", "body"),
    [
        ("import numba as triton, numpy as tl", "tl.arange(0, n)"),
        ("from shop.gpu import gluon as triton, gl as tl", "tl.program_id(0)"),
    ],
)
def test_another_compilers_function_is_no_kernel(imports, body):
    assert not program_of(f"{imports}\n@triton.jit\ndef f(n):\n    return {body}\n").kernels


def test_libdevice_is_told_from_the_language():
    source = "from shop import a, b, c\n@a.jit\ndef f(x: b.constexpr):\n    return c.tanh(b.exp(x))\n"
    program = program_of(source)
    called = ["triton.language.extra.libdevice.tanh", "triton.language.exp"]
    assert list(map(program.called, program.calls)) == called


def test_a_packages_own_autotuner_is_pinned_like_tritons():
    tuner = "from shop import tuner\n@tuner(configs=[triton.Config({'BLOCK': 1024})], key=['n'])\n@triton.jit"
    seed = load_task(RELU).seed
    (pinned,) = PIN_CONFIG.variants(edited(seed, "@triton.jit", tuner, ", BLOCK=1024", ""))
    assert pinned.replace("from shop import tuner\n", "") == seed
