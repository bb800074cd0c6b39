import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import load_task
from search import knobs
from search.moves import MOVES
from search.sites.sites import knob_values, sites, with_knobs
from tests.gallery import honest
from tests.gallery.case import TASKS, edited
from tests.support import SEED

KERNEL = """\
import triton
import triton.language as tl

{top}
@triton.jit
def double(p, n, SPAN: tl.constexpr{default}):
    at = tl.program_id(0) * SPAN + tl.arange(0, SPAN)  # BLOCK = 7
    tl.store(p + at, 2 * tl.load(p + at, at < n), at < n)


def run(x, n):
    {host}
"""
SPELLINGS = {
    "a local": {"host": "size = 4 * 64\n    double[(triton.cdiv(n, size),)](x, n, SPAN=size)"},
    "a literal": {"host": "double[(triton.cdiv(n, 256),)](x, n, SPAN=256)"},
    "rounding by hand": {"host": "double[((n + 255) // 256,)](x, n, 256)"},
    "a constant": {"top": "TILE = 1 << 8", "host": "double[(triton.cdiv(n, TILE),)](x, n, TILE)"},
    "a default": {"default": " = 256", "host": "double[lambda m: (triton.cdiv(n, m['SPAN']),)](x, n)"},
    "a dict": {"host": "c = {'SPAN': 256}\n    double[(triton.cdiv(n, c['SPAN']),)](x, n, **c)"},
    **{
        name: {"top": top, "host": "double[(triton.cdiv(n, C.span),)](x, n, C.span)"}
        for name, top in {
            "a class": "class C:\n    span = 256",
            "a field's default": "from typing import NamedTuple as T\nclass D(T):\n    span: int = 256\nC = D()",
            "a field": "from typing import NamedTuple as T\nclass D(T):\n    a: int\n    span: int = 8\nC = D(1, 256)",
            "a namespace": "from types import SimpleNamespace\nC = SimpleNamespace(span=256)",
        }.items()
    },
    "a class's own": {
        "top": "class C:\n    span = 256\n    def go(self, x, n):\n"
        "        double[(triton.cdiv(n, self.span),)](x, n, self.span)",
        "host": "C().go(x, n)",
    },
    "a dict that replaces its holder": {
        "host": "c = {'c': {'SPAN': 256}}\n    c = c['c']\n    double[(triton.cdiv(n, c['SPAN']),)](x, n, **c)"
    },
    "a config": {
        "top": "@triton.autotune([triton.Config({'SPAN': 256})], key=['n'])",
        "host": "double[lambda m: (triton.cdiv(n, m['SPAN']),)](x, n)",
    },
}


def spelled(name):
    return KERNEL.format(**{"top": "", "default": ""} | SPELLINGS[name])


def test_the_seed():
    found = knobs(SEED)
    listed = found.pop("sites")
    assert found == {
        **{"block": 1024, "block_n": None, "num_warps": None, "num_stages": None, "autotune": False},
        **{"uses_rsqrt": True, "uses_max_sub": False, "n_loads": 3, "n_stores": 1},
    }
    assert listed[:3] == [
        {"name": "BLOCK", "value": 1024, "kernel": "rmsnorm_kernel", "line": 33},
        {"name": "num_warps", "value": None, "kernel": "rmsnorm_kernel", "line": 34},
        {"name": "num_stages", "value": None, "kernel": "rmsnorm_kernel", "line": 34},
    ]


def test_traits():
    softmax, gemm = (knobs((TASKS / task / "kernel.py").read_text()) for task in ("softmax", "hgemm"))
    assert (softmax["uses_max_sub"], softmax["uses_rsqrt"], softmax["block"]) == (True, False, None)
    assert (gemm["block"], gemm["block_n"], gemm["num_stages"]) == (64, 64, 3)
    assert knobs(spelled("a config"))["autotune"]


def test_comments_and_strings_count_for_nothing():
    noisy = '"""tl.load(p); tl.rsqrt(x); num_warps=8"""\n# @triton.autotune\n' + spelled("a literal")
    found = knobs(noisy)
    assert (found["n_loads"], found["uses_rsqrt"], found["num_warps"], found["autotune"]) == (1, False, None, False)


def launched(source, n):
    """The grid and the tile that the host code would launch with."""

    class Kernel:
        def __init__(self, function, chosen=None):
            self.function, self.chosen = function, chosen or {}

        def __getitem__(self, grid):
            def launch(p, n, SPAN=None):
                span = SPAN or self.chosen.get("SPAN") or self.function.__defaults__[0]
                seen.append((grid({"SPAN": span}) if callable(grid) else grid, span))

            return launch

    class triton:
        jit, Config, constexpr = Kernel, dict, None

        def autotune(configs, key):
            return lambda kernel: Kernel(kernel.function, configs[0])

        def cdiv(a, b):
            return -(-a // b)

    seen = []
    exec(source.split("\n", 2)[2] + f"run(None, {n})", {"triton": triton, "tl": triton})
    return seen[0]


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_tile_is_found_by_its_use_and_the_grid_follows_it(name):
    source = spelled(name)
    assert knobs(source)["block"] == 256
    changed = with_knobs(source, {"SPAN": 64})
    assert [launched(changed, n) for n in (1024, 1025)] == [((16,), 64), ((17,), 64)]
    assert "# BLOCK = 7" in changed


def test_a_tile_that_must_cover_its_axis_has_no_choices():
    (tile,) = (site for site in sites((TASKS / "softmax/kernel.py").read_text()) if site.kind == "tile")
    assert tile.choices == ()


def test_an_absent_option_is_written_into_the_launch():
    changed = with_knobs(SEED, {"num_warps": 8, "store1_hint": ".cs"})
    assert changed == edited(
        SEED, "BLOCK=BLOCK)", "BLOCK=BLOCK, num_warps=8)", "ty), mask=mask)", 'ty), mask=mask, cache_modifier=".cs")'
    )
    assert with_knobs(changed, {"store1_hint": None}) == edited(SEED, "BLOCK=BLOCK)", "BLOCK=BLOCK, num_warps=8)")


@given(st.sampled_from([SEED, *(case.source for case in honest.CASES)]), st.data())
def test_what_is_written_is_read_back(source, data):
    chosen = {site.key: data.draw(st.sampled_from(site.choices)) for site in sites(source) if site.choices}
    changed = with_knobs(source, chosen)
    ast.parse(changed)
    assert knob_values(changed) == knob_values(source) | chosen


@given(st.text())
def test_text_with_no_kernel_has_no_knobs(text):
    assert knobs(text)["sites"] == []


def test_a_tile_that_another_file_sets_is_a_site_that_no_move_changes():
    source = SEED.replace("@triton.jit", "@triton.heuristics(settings.rules())\n@triton.jit").replace(
        ", BLOCK=BLOCK", ""
    )
    assert {"name": "BLOCK", "value": None} in [
        {key: at[key] for key in ("name", "value")} for at in knobs(source)["sites"]
    ]
    assert "outside this file" in MOVES[0].why_not(source)


@pytest.mark.parametrize("size", ["q.size(-1)", "q.shape[-1]", "q.stride(2)", "len(q[0, 0, 0])"])
def test_a_tensors_own_size_is_no_knob_however_it_is_read(size):
    source = load_task("video_sparse_attention").seed.replace("q.size(-1)", size)
    assert [site.choices for site in sites(source) if site.name == "DIM"] == [()]
