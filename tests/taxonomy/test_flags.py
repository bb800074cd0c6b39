"""Each flag both set and unset, from the real compiler."""

import asyncio

import pytest

import taxonomy
from harness import Harness, load_task
from search.sites.sites import with_knobs
from tests.gallery.case import TASKS, edited

pytestmark = pytest.mark.internals
RELU, HGEMM, SOFTMAX, TOTAL = (load_task(TASKS / name) for name in ("relu", "hgemm", "softmax", "total"))
UNMASKED = RELU.seed.replace(", mask=at < n", "")
CAUSAL = edited(RELU.seed, "    tl.store(", "    for _ in range(tl.program_id(0)):\n        x *= x\n    tl.store(")
KERNELS = {
    "plain": (RELU, RELU.seed),
    "unmasked": (RELU, UNMASKED),
    "narrow": (RELU, RELU.seed.replace("1024", "128")),
    "scalar store": (RELU, edited(UNMASKED, "y_ptr + at, tl.maximum(x, 0.0)", "y_ptr, tl.max(x)")),
    "causal": (RELU, CAUSAL),
    "product": (HGEMM, HGEMM.seed),
    "cluster": (HGEMM, with_knobs(HGEMM.seed, {"num_stages": 2}).replace("num_stages=", "num_ctas=")),
    "descriptors": (HGEMM, (TASKS / "hgemm/descriptors.py").read_text()),
    "atomic": (TOTAL, TOTAL.seed),
    "persistent": (SOFTMAX, (TASKS / "softmax/persistent.py").read_text()),
}


@pytest.fixture(scope="module")
def builds():
    async def build(task, source):
        with Harness(task, "cpu") as harness:
            await harness.start()
            return await harness.build(source, harness.survey.timed_shapes[0])

    return {name: asyncio.run(build(*pair)) for name, pair in KERNELS.items()}


@pytest.mark.parametrize(
    ("flag", "set_in", "unset_in"),
    [
        ("masked", "plain", "unmasked"),
        ("masked", "product", "scalar store"),
        ("vectorized_store", "plain", "narrow"),
        ("ldgsts", "product", "plain"),
        ("tma", "descriptors", "product"),
        ("cluster", "cluster", "product"),
        ("atomic_accum", "atomic", "plain"),
        ("persistent", "persistent", "product"),
    ],
)
def test_a_flag(builds, flag, set_in, unset_in):
    assert (flag in builds[set_in].flags, flag in builds[unset_in].flags) == (True, False)


def test_sparse_is_told_from_dense(builds):
    # Triton has no way to ask for a sparse product but inline assembly.
    assert "sparse" in taxonomy.flags_from_ptx("mma.sp.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32 {%f1};")
    assert "sparse" not in builds["product"].flags


def test_the_spatial_state_is_null_where_programs_do_unequal_work(builds):
    assert (builds["narrow"].spatial_state, builds["causal"].spatial_state) == ("uniform", None)
