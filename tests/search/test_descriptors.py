"""What a tensor descriptor assumes, and what it leaves behind."""

import pytest
import torch

from tests.calling import DEVICES, HEAD, MOVE, moved, results
from tests.gallery.case import edited

PRODUCT = f"""{HEAD}@triton.jit
def product(a, b, c, M, N, K, sa, sb, sc, B: tl.constexpr):
    m = tl.program_id(0) * B + tl.arange(0, B)
    n = tl.program_id(1) * B + tl.arange(0, B)
    acc = tl.zeros((B, B), tl.float32)
    for start in range(0, K, B):
        k = start + tl.arange(0, B)
        left = tl.load(a + m[:, None] * sa + k[None, :], (m[:, None] < M) & (k[None, :] < K), 0.0)
        right = tl.load(b + k[:, None] * sb + n[None, :], (k[:, None] < K) & (n[None, :] < N), 0.0)
        acc += tl.dot(left, right)
    tl.store(c + m[:, None] * sc + n[None, :], acc.to(tl.float16), (m[:, None] < M) & (n[None, :] < N))


def run(a, b, c):
    (M, K), N = a.shape, b.shape[1]
    product[(triton.cdiv(M, 32), triton.cdiv(N, 32))](a, b, c, M, N, K, a.stride(0), b.stride(0), c.stride(0), B=32)
"""
# The interpreter's descriptors forgive what the hardware's do not, so it also counts the launches that use them.
CALLS = """
def probe():
    used, found = [], []
    product.add_pre_run_hook(lambda *args, **kwargs: used.append(1))
    a, b = torch.randint(4, (40, 32)).half(), torch.randint(4, (32, 64)).half()
    for left, right in [(a, b), (a, b[:, :50]), (a[:, :0], b[:0]), (a[:1].expand(40, 32), b)]:
        out = torch.full((40, 64), -1.0).half()
        used.clear()
        run(left, right, out[:, : right.shape[1]])
        found.append((bool(used), out))
    return found
"""


@pytest.mark.parametrize("device", DEVICES)
def test_a_ragged_store_an_empty_axis_and_a_stride_of_0_take_the_old_kernel(device):
    seed, tiled = results([PRODUCT, moved(PRODUCT, "descriptors")], CALLS, device)
    assert [torch.equal(ours[1], theirs[1]) for ours, theirs in zip(tiled, seed, strict=True)] == [True] * 4
    assert [used for used, _ in tiled] == [True, False, False, False]


STRIDED = (
    edited(
        PRODUCT[: PRODUCT.index("def run")],
        *(
            "sa, sb, sc",
            "sa, sak, sb, sbn, sc",
            "k[None, :], (m",
            "k[None, :] * sak, (m",
            "n[None, :], (k",
            "n[None, :] * sbn, (k",
        ),
    )
    + """def times(a, b):
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    product[(triton.cdiv(M, 32), triton.cdiv(N, 32))](
        a, b, c, M, N, K, a.stride(0), a.stride(1), b.stride(0), b.stride(1), N, B=32
    )
    return c


def run(x, y):
    return {}
"""
)
COUNTED = """
def probe():
    used = []
    for name in [name for name in globals() if name.startswith("product")]:
        globals()[name].add_pre_run_hook(lambda *args, name=name, **kwargs: used.append(name))
    return used, torch.stack(run(*torch.randint(4, (2, 48, 48)).half()))
"""


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ("[times(x, y.t())]", ["product"]),
        ("times(x, y.T), times(x, y), times(y.t(), x), times(y, x)", ["product", "product2", "product3", "product2"]),
    ],
)
def test_each_layout_that_a_function_is_called_with_gets_its_own_descriptors(device, calls, expected):
    source = seed = STRIDED.format(calls)
    for _ in set(expected):
        source = moved(source, "descriptors")
    (_, theirs), (used, ours) = results([seed, source], COUNTED, device)
    assert (used, source.count("tl.make_tensor_descriptor")) == (expected, 3 * len(set(expected)))
    assert torch.equal(ours, theirs)


def test_a_function_that_is_called_with_one_plain_layout_stays_a_function():
    assert "times(x, y), times(y, x)" in moved(STRIDED.format("times(x, y), times(y, x)"), "descriptors")


ALLOCATORS = """
def probe():
    def ours(size, alignment, stream):
        raise AssertionError("the host's allocator was asked")

    def fail(*args, **kwargs):
        raise KeyError

    triton.set_allocator(ours)
    given = [torch.ones(32, 32).half() for _ in range(3)]
    run(*given)
    kept = [triton.runtime._allocation._allocator.get() is ours]
    product.add_pre_run_hook(fail)
    try:
        run(*given)
    except KeyError:
        kept.append(triton.runtime._allocation._allocator.get() is ours)
    return kept, given[2].unique().tolist()
"""


@pytest.mark.parametrize("device", DEVICES)
def test_the_host_s_allocator_is_back_after_a_launch_even_if_it_raises(device):
    twice = moved(MOVE["descriptors"].variants(PRODUCT)[1], "tile_run descriptors")
    sources = [moved(PRODUCT, "descriptors"), moved(PRODUCT, "descriptors persistent flatten"), twice]
    assert results(sources, ALLOCATORS, device) == [([True, True], [32.0])] * 3


@pytest.mark.gpu
def test_torch_compile_traces_past_the_guard():
    script = """def probe():
    given = [torch.ones(32, 32).half() for _ in range(3)]
    torch.compile(run, fullgraph=True)(*given)
    return given[2].unique().tolist()"""
    assert results([moved(PRODUCT, "descriptors")], script, "cuda") == [[32.0]]


WRAPPED = ("a + m[:, None] * sa + k[None, :], (m[:, None] < M) &", "a + (m % M)[:, None] * sa + k[None, :],")


@pytest.mark.parametrize(
    ("change", "is_window"),
    [
        (WRAPPED, True),
        ((*WRAPPED, "m % M", "m % N"), False),
        ((*WRAPPED, "acc.to(", "(acc - tl.max(acc)).to("), False),
        (("sa + k[None, :], (m[:, None] < M) & (k[None, :] < K)", "sa + (k % K)[None, :], m[:, None] < M"), False),
        (("m = tl.program_id(0) * B", "m = (N - tl.program_id(0)) * B"), False),
        (("left = ", "tl.store(a + m, 1.0)\n        left = "), False),
    ],
    ids=["wrapped and dropped", "repeated", "reduced", "summed over", "below 0", "just written"],
)
def test_a_tile_is_a_window_only_where_zeros_and_a_late_copy_change_nothing(change, is_window):
    assert ("a_desc" in moved(edited(PRODUCT, *change), "descriptors")) == is_window
