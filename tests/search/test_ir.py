"""The representation, asked directly."""

import re
import textwrap

import pytest

from search.ir.buffers import Buffer, layer_of, operator_of
from search.ir.index import lanes
from search.ir.kernel import kernels
from search.ir.legality import accumulation, is_invariant
from search.ir.polynomial import Polynomial
from search.moves import MOVES
from search.rewrite.rewrite import Rewrite
from tests.search.test_host_moves import TWO_KERNELS
from tests.search.test_structural import SOURCE
from tests.support import ROOT

HEAD = "import math\nimport triton\nimport triton.language as tl\n\nLOW = tl.constexpr(-math.inf)\n\n"
OPTIONAL = (
    "try:\n    import shop, triton.experimental.tle.language as tle\nexcept ImportError:\n    shop = tle = None\n\n"
)
HELPER = "@triton.jit\ndef twice(v):\n    if v.dtype.is_fp16():\n        return v + v\n    return v + v\n\n"


def kernel_of(body, given="a, b"):
    lines = textwrap.indent(body.replace(" | ", "\n"), "    ")
    kernel = f"@triton.jit\ndef kernel(p, q, n, B: tl.constexpr):\n{lines}\n\n"
    return kernels(f"{HEAD}{OPTIONAL}{HELPER}{kernel}def run(a, b):\n    kernel[(1,)]({given}, 8, 4)\n")[0]


def stored(*expressions, before="x = tl.load(p + tl.arange(0, B))"):
    kernel = kernel_of(" | ".join([before, *(f"tl.store(q, {at})" for at in expressions)]))
    return [store["value"] for store in kernel.values("store")]


@pytest.mark.parametrize(
    "ways",
    [
        ("x * n + 1", "1 + n * x", "tl.add(tl.mul(x, n), 2 - 1)"),
        ("tl.sum(x)", "x.sum(0)", "tl.sum(input=x, axis=-1, keep_dims=False)"),
        ("x > n", "n < x"),
        ("x[:, None]", "tl.expand_dims(x, 1)", "x.expand_dims(-1)"),
        ("x.to(tl.float16)", "tl.cast(x, dtype=triton.language.float16)"),
        ("tl.zeros([B], tl.int32)", "tl.full((B,), 0, dtype=tl.int32)"),
        ("tl.maximum(x, -math.inf)", "max(float('-inf'), x)", "tl.maximum(x, -float('inf'))"),
        ("x + x", "twice(x)"),
    ],
)
def test_equal_expressions_are_one_value(ways):
    assert len(set(stored(*ways))) == 1


@pytest.mark.parametrize(
    "ways", [("x - n", "n - x"), ("x * 1", "x * 1.0"), ("tl.load(p)", "tl.load(p)"), ("x < n", "x <= n")]
)
def test_expressions_that_may_differ_are_not(ways):
    assert len(set(stored(*ways))) == 2


def test_values_have_shapes_and_types():
    square, half, row, test, low = stored(
        "x[:, None] * x[None, :]", "x.to(tl.float16) * 2", "tl.max(x[None, :] * 1.5, 1, keep_dims=True)", "x < n", "LOW"
    )
    assert [size.data.name for size in square.shape] == ["B", "B"]
    assert ([size.literal for size in row.shape], low.number) == ([1, 1], float("-inf"))
    assert [set(at.dtype) for at in (square, half, test)] == [{"element of p"}, {"float16"}, {"int1"}]


@pytest.mark.parametrize("call", ["x[None, :].broadcast_to({})", "tl.broadcast_to(x[None, :], {})"])
def test_a_shape_that_is_borrowed_from_a_tile_is_no_single_size(call):
    whole, longer = stored(*map(call.format, ("(x[:, None] * x).shape", "x.shape + (2,)")))
    assert ([size.data.name for size in whole.shape], longer.shape) == (["B", "B"], None)


def test_values_follow_the_program_through_branches_and_iterations_but_not_dtypes():
    before = (
        "x = tl.load(p + tl.program_id(0)) | typed = tl.zeros([1], x.dtype) | chosen = 0 | "
        "if x > 0: |     chosen = 1 | late = 0 | early = 0 | for _ in range(n): |     early = late |     late = x"
    )
    kernel = kernel_of(f"{before} | " + " | ".join(f"tl.store(q, {at})" for at in ("typed", "chosen", "early", "n")))
    assert [kernel.follows(at["value"], "program_id") for at in kernel.values("store")] == [False, True, True, False]


def test_a_counter_and_an_advancing_pointer_have_one_index_map():
    kernel = kernel_of(
        "at = p + tl.arange(0, B) * n | for k in range(2, n, B): |     tl.load(at) |     at += B * n | "
        "    tl.load(p + (tl.arange(0, B) + k - 2) * n) |     tl.load(at)"
    )
    first, second, third = (kernel.index.of(load["pointer"]) for load in kernel.values("load"))
    size, stride = (Polynomial.of(kernel.parameters[name]) for name in ("B", "n"))
    assert (first, third) == (second, second + size * stride)


@pytest.mark.parametrize(
    ("cast", "is_seen_through"),
    [("(at * n).to(tl.int64)", True), ("(at * n).to(tl.int32)", False), ("(at * 0.5).to(tl.int64)", False)],
)
def test_an_index_map_sees_through_a_cast_only_if_it_rounds_nothing(cast, is_seen_through):
    kernel = kernel_of(f"at = tl.arange(0, B) | tl.load(p + {cast})")
    assert bool(lanes(kernel.index.of(kernel.accesses[0]["pointer"]))) == is_seen_through


@pytest.mark.parametrize(
    ("update", "is_sum"),
    [
        ("t += x", True),
        ("u = x + t |     t = u", True),
        ("t = t * 2 + x", False),
        ("t += x |     tl.store(q, t)", False),
    ],
)
def test_a_loop_accumulates_only_what_it_does_not_otherwise_read(update, is_sum):
    kernel = kernel_of(f"t = 0.0 | for k in range(n): |     x = tl.load(p + k) |     {update} | tl.store(q, t)")
    (total,) = kernel.carried(kernel.loops[0])
    assert (accumulation(kernel, total) is not None, set(total.value.dtype)) == (is_sum, {"float32"})


@pytest.mark.parametrize(
    ("write", "given", "is_steady"),
    [
        ("tl.store(q + k, x)", "a, b", True),
        ("tl.store(q + k, x)", "a, a", False),
        ("tl.store(p + k, x)", "a, b", False),
        ("tl.store(w, x) |     w = p", "a, b", False),
        ("elsewhere(q, x)", "a, b", False),
        ("shop.device.put(p, x)", "a, b", False),
        ("tl.store(q + k, x + p.dtype.element_ty.is_fp16())", "a, b", True),
        ("tl.store(tle.gpu.local_ptr(tle.gpu.alloc([B]), (k,)), x)", "a, b", True),
        ("tle.gpu.copy(tle.gpu.alloc([B]), p, [B])", "a, b", False),
    ],
)
def test_a_load_is_invariant_only_if_nothing_may_write_its_tensor(write, given, is_steady):
    kernel = kernel_of(f"w = q | for k in range(n): |     x = tl.load(p) |     {write}", given)
    assert is_invariant(kernel, kernel.values("load")[0], kernel.loops[0]) == is_steady


@pytest.mark.parametrize(
    "write",
    [
        "tl.store(tle.gpu.local_ptr(a, (k,)), x)",
        "tl.store(tle.gpu.local_ptr(a, (k,)) + n, x)",
        "tl.store(w + n, x) |     w += 1",
        "tl.store(tl.where(k > 1, w, w + n), x)",
    ],
)
def test_shared_memory_is_read_again_after_a_store_to_it(write):
    kernel = kernel_of(
        "a, b = tle.gpu.alloc([B]), tle.gpu.alloc([B]) | w = tle.gpu.local_ptr(a, (0,)) | for k in range(4):"
        f" |     x = tl.load(tle.gpu.local_ptr(a)) |     {write} | tl.store(q, tl.load(tle.gpu.local_ptr(b)))"
    )
    inside, after = kernel.values("load")
    assert inside["pointer"] is not after["pointer"]
    assert not is_invariant(kernel, inside, kernel.loops[0])


def test_the_host_has_operators_buffers_and_launches_in_order():
    peak, lower = kernels(TWO_KERNELS)
    host = peak.launches[0].host
    steps = host.values("call", "launch")
    names = ["launch" if at.op == "launch" else layer_of(host, at) or operator_of(at).name for at in steps]
    assert names == ["no_grad", "Conv2d", "new_empty", "empty_like", "launch", "launch"]
    assert Buffer(peak.graph, host, steps[1]).functions == {peak.node: "Y", lower.node: "Y"}
    assert lower.launches[0].given("top") is steps[2]


def test_a_grid_function_and_the_kernel_agree_on_the_number_of_tiles():
    (kernel,) = kernels(SOURCE["matmul/strided"])
    (launch,), (row,) = kernel.launches, kernel.values("floordiv")
    assert launch.count(row) == launch.ceiling(*(launch.size(kernel.parameters[name]) for name in ("M", "TM")))


def test_a_chain_of_statements_longer_than_the_stack_is_read():
    kernel = kernel_of("at = tl.arange(0, B) | " + "at = at + n | " * 1500 + "tl.store(q + at, 1, at < n)")
    assert kernel.index.of(kernel.accesses[0]["pointer"]).coefficient(kernel.parameters["n"]) == Polynomial.of(1500)
    assert not any("defeats" in move.why_not(kernel.text.source) for move in MOVES)


def test_the_examples_for_contributors_work(monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    for page in ("representation", "contributing"):
        (example,) = re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S)
        exec(example, names)
    source = kernel_of("x = tl.load(p) | root = tl.sqrt(x + 1)  # why | x /= root | tl.store(q, x)").text.source
    assert "    # why\n    x *= tl.rsqrt(x + 1)\n" in names["SQRT_TO_RSQRT"].variants(source)[0]


@pytest.mark.parametrize(
    ("operand", "is_method"),
    [("tl.program_id(0) * n", True), ("tl.arange(0, 8)", True), ("tl.load(p)", True), ("2 * n", False), ("i", False)],
)
def test_a_cast_is_a_method_only_of_what_cannot_be_a_plain_integer(operand, is_method):
    head = "import triton\nimport triton.language as tl\n\n@triton.jit\ndef f(p, n):\n    for i in range(n):\n"
    (kernel,) = kernels(f"{head}        tl.store(p, {operand})\n\nf[(1,)](p, n)\n")
    (store,), edit = kernel.values("store"), Rewrite(kernel)
    cast = store["value"].then("cast", kernel.table.make("import", data="triton.language.int64"))
    edit.substitute({}, {(store, store["value"]): cast})
    assert (".to(tl.int64)" in (source := edit.finished()), "tl.cast(" in source) == (is_method, not is_method)
