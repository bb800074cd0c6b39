import asyncio
import re
from functools import cache
from random import Random

import pytest

from harness import Harness, Status, load_task
from search import khash, knobs
from search.moves import MOVES, allowed
from search.sites.sites import knob_values, with_knobs
from tests.gallery.case import edited
from tests.mutants import KERNELS, SHORT, STRUCTURAL, chain, judge, singles
from tests.programs import PROGRAMS
from tests.search.test_host_moves import SOURCES as WITH_HOST_WORK
from tests.search.test_plain_pointers import SOURCES as BLOCK_POINTERS
from tests.specialized import SLIDING, TURNED, WINDOWED

MOVE = {move.name: move for move in MOVES}
SOURCE = {case.name.removeprefix("seed/"): case.source for case in KERNELS}
TASK = {case.name.removeprefix("seed/"): case.task for case in KERNELS}
SOURCE["conv2d/unrolled"] = edited(SOURCE["conv2d/three_loops"], "s in range(3)", "s in tl.static_range(3)")
TASK["conv2d/unrolled"] = TASK["conv2d"]
# The chains that win on an H100, and others in which a move opens the way for the next.
CHAINS = [
    ("rmsnorm", "whole_row rows constexpr drop_masks"),
    ("rmsnorm/early_return", "vector_accumulator whole_row rows persistent reciprocal"),
    ("softmax", "rows reciprocal constexpr drop_masks exp2"),
    ("softmax", "tile_row exp2 pipeline unroll"),
    ("sum/pointer_walk", "pin_config while_to_for vector_accumulator whole_row"),
    ("cross_entropy", "exp2 realign constexpr pipeline"),
    ("rmsnorm", "drop_masks realign realign unroll"),
    ("topk", "rows shortlist constexpr"),
    ("topk", "persistent shortlist"),
    ("topk", "shortlist drop_masks tile_run"),
    ("matmul", "drop_masks descriptors tile_run constexpr flatten"),
    ("matmul/strided", "align descriptors persistent grouped flatten dot_accumulate"),
    ("conv2d", "collapse drop_masks descriptors constexpr persistent"),
    ("conv2d/three_loops", "descriptors collapse collapse drop_masks"),
    ("conv2d/unrolled", "constexpr roll collapse"),
    ("matmul/strided", "transpose transpose constexpr"),
    ("fp8_block_gemm", "pin_config group_load descriptors grouped"),
    ("w4a16_decode", "group_load drop_masks pipeline"),
    ("paged_decode", "group_load exp2 pipeline"),
    ("attention", "descriptors late_scale exp2 tile_run"),
    ("attention", "constexpr drop_masks exp2 late_scale reciprocal"),
    ("attention/transposed_keys", "descriptors exp2 reciprocal persistent"),
]


def moved(name, moves):
    source = SOURCE.get(name, name)
    for move in moves.split():
        source = MOVE[move].variants(source)[0]
    return source


def tuned_part(source):
    return re.split(r"def \w+_fallback|def run", source)[0]


def assert_right(task, mutants, device):
    verdicts = asyncio.run(judge(task, list(mutants.values()), device))
    # A tile that grew past shared memory is the knob's doing, and the compiler says so.
    assert {
        n: v.reason
        for n, v in zip(mutants, verdicts, strict=True)
        if v.status not in (Status.OK, Status.OUT_OF_RESOURCES)
    } == {}
    too_large = [name for name, verdict in zip(mutants, verdicts, strict=True) if not verdict.ok]
    assert mutants and len(too_large) <= len(mutants) // 5, too_large


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in KERNELS if case not in SHORT], ids=lambda case: case.name)
def test_a_random_chain_keeps_the_result_of_a_longer_program(case):
    assert_right(case.task, dict([chain(case.source, Random(case.name))]), "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("case", SHORT, ids=lambda case: case.name)
def test_each_move_alone_and_in_random_chains_keeps_the_result(case):
    random = Random(case.name)
    assert_right(case.task, singles(case.source) | dict(chain(case.source, random) for _ in range(2)), "cpu")


@pytest.mark.slow
@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.internals), pytest.param("cuda", marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize(("name", "moves"), CHAINS)
def test_moves_compose(name, moves, device):
    assert_right(TASK[name], {moves: moved(name, moves)}, device)


@pytest.mark.internals
@pytest.mark.parametrize("moves", ["descriptors tile_run", "persistent descriptors"])
def test_descriptors_in_a_tile_loop_compile_where_the_inner_loop_runs_once(moves):
    async def build():
        with Harness(TASK["attention"], "cpu") as harness:
            await harness.start()
            return await harness.build(moved("attention", moves), (1, 1, 1, 16))

    assert asyncio.run(build()).binary_hash


def bases():
    return [
        *SOURCE.values(),
        *BLOCK_POINTERS.values(),
        *WITH_HOST_WORK,
        *(program.source for program in PROGRAMS.values()),
        WINDOWED,
        SLIDING,
        TURNED,
        *(moved(name, " ".join(moves.split()[:at])) for name, moves in CHAINS for at in (1, 2, 3)),
    ]


@cache
def every_variant():
    """A file at a time, so that each is analysed once."""
    return [(move, base, at) for base in dict.fromkeys(bases()) for move in STRUCTURAL for at in move.variants(base)]


@pytest.mark.slow
@pytest.mark.parametrize("move", STRUCTURAL, ids=lambda move: move.name)
def test_a_move_is_tested_on_several_kernels_and_keeps_their_comments(move):
    pairs = [(base, variant) for made_by, base, variant in every_variant() if made_by is move]
    assert len({base for base, _ in pairs}) >= (1 if move.name == "reuse_loads" else 2)
    for base, variant in pairs:
        assert set(re.findall(r"(?m)^ *(# .*)", base)) <= set(re.findall(r"# .*", variant))


@pytest.mark.parametrize("layout", [("    ", "\t"), ("\n", "\r\n"), ("import torch", "\ufeff# é\nimport torch")])
def test_layout_does_not_change_what_a_move_does(layout):
    for name, moves in CHAINS[:1] + CHAINS[-2:]:
        assert khash(moved(SOURCE[name].replace(*layout), moves)) == khash(moved(name, moves))


def test_a_whole_row_is_loaded_once_behind_its_guard():
    source = moved("layernorm", "whole_row")
    assert ("for " in tuned_part(source), tuned_part(source).count("tl.load(x_ptr")) == (False, 1)
    assert "if 0 < N <= 32768:" in source
    assert {site["kernel"] for site in knobs(source)["sites"]} == {"layernorm_kernel"}


def test_tuning_never_reaches_the_fallback():
    source = moved("matmul", "descriptors")
    fallback = source[source.index("    else:") :]
    assert with_knobs(source, {"BLOCK_M": 256, "num_warps": 8}).endswith(fallback)
    assert "BLOCK_M=64" in fallback


def test_guards_share_one_fallback():
    source = moved(MOVE["descriptors"].variants(SOURCE["matmul"])[1], "tile_run descriptors")
    assert [source.count(text) for text in ("def matmul_kernel_fallback", "ALLOCATOR.set", "c.data_ptr()")] == [1, 1, 1]
    for moves in ("late_scale descriptors", "descriptors late_scale"):
        source = moved("attention", moves)
        assert [source.count(text) for text in ("def attention_kernel_f", " > 0", "q.data_ptr()")] == [1, 1, 1]
        assert max(map(len, source.split("\n"))) <= 120


def test_a_guard_on_what_changes_after_the_first_gets_its_own_fallback():
    source = edited(moved("attention", "late_scale"), " > 0:\n", " > 0:\n        q = q.clone()\n")
    source = moved(source, "descriptors")
    assert source.index("q.clone()") < source.index("q.data_ptr()")


def test_the_author_s_own_fallback_gets_no_more_inputs_than_it_had():
    source = moved(edited(moved("attention", "late_scale"), "if D**-0.5 > 0:", "if N > 64:"), "descriptors")
    assert "if N > 64:" in source
    assert source.count("def attention_kernel_fallback") == 2


@pytest.mark.slow
def test_a_late_scale_keeps_the_result_however_it_is_spelt_and_whatever_its_sign():
    keys, seed = SOURCE["attention/transposed_keys"], SOURCE["attention"]
    spellings = {
        "added mask": edited(keys, "-1e30", 'float("-inf")'),
        "in place": edited(seed, "k)) * scale", "k))\n        scores *= scale"),
        "divided": edited(seed, "k)) * scale", "k)) / (1.0 / scale)"),
        "shifted in place": edited(
            seed, "p = tl.exp(scores - new_max[:, None])", "scores -= new_max[:, None]\n        p = tl.exp(scores)"
        ),
        "masked in a branch": edited(
            seed, "scores = tl.where(", "if N % BLOCK_N != 0:\n            scores = tl.where("
        ),
        "computed": edited(seed, "k)) * scale", "k)) * (1.0 / tl.sqrt(float(D)))"),
        "negative": edited(seed, "(q, k, v, out, N, D**-0.5", "(q, k, v, out, N, -(D**-0.5)", "dot(q,", "dot(-q,"),
    }
    assert_right(TASK["attention"], {name: moved(source, "late_scale") for name, source in spellings.items()}, "cpu")


def test_a_transposed_access_turns_its_mask_and_its_value_too():
    source = edited(
        SOURCE["matmul/strided"],
        *("om * m[:, None]", "om * (m % M)[:, None]"),
        *("mask=depth[None, :] < K - step * TK", "mask=depth < K - step * TK"),
    )
    variants = MOVE["transpose"].variants(source)
    assert [variant.count("tl.trans") for variant in variants] == [2, 3, 3]
    assert_right(TASK["matmul"], dict(enumerate(variants)), "cpu")


def test_a_width_that_rows_needs_is_computed_once():
    assert moved("rope", "rows").count("next_power_of_2") == 1


def test_moves_open_new_knobs():
    opened = knob_values(moved("matmul", "persistent grouped unroll pipeline"))
    assert opened.items() >= {"programs_per_sm": 1, "group": 8, "loop1_unroll": 2, "loop1_stages": 3}.items()
    assert knob_values(moved("rmsnorm", "whole_row rows tile_run")).items() >= {"ROWS": 1024, "RUN": 4}.items()


@pytest.mark.internals
@pytest.mark.parametrize(
    ("name", "moves", "flag", "before", "after"),
    [("rmsnorm", "drop_masks", "masked", True, False), ("matmul", "descriptors", "tma", False, True)],
)
def test_the_compiled_code_shows_the_move(name, moves, flag, before, after):
    async def flags():
        with Harness(load_task(name), "cpu") as harness:
            await harness.start()
            return [(await harness.build(moved(name, m), harness.survey.timed_shapes[0])).flags for m in ("", moves)]

    assert [flag in found for found in asyncio.run(flags())] == [before, after]


@pytest.mark.parametrize(
    ("name", "move", "change", "says"),
    [
        ("cumsum", "vector_accumulator", (), "does not otherwise read"),
        ("cumsum", "rows", ("range(0, N,", "range(0, N - tl.program_id(0),"), "control flow"),
        ("sum", "while_to_for", ("offset += BLOCK", "offset += BLOCK\n        total += offset"), "not a plain count"),
        ("sum", "while_to_for", ("row, total)", "row, total + offset)"), "not a plain count"),
        (
            "relu/kernel",
            "drop_masks",
            ("triton.cdiv(x.numel(), 1024),", "triton.cdiv(x.numel(), 1024) + 1,"),
            "no mask",
        ),
        ("relu/kernel", "constexpr", ("    tl.store(", "    n += 1\n    tl.store("), "no integer"),
        ("rmsnorm/aliases", "reuse_loads", (", n > j, 0))", ", n > j + 1, 0))", "n > j, 1.0", "j < 3, 1.0"), "nothing"),
        ("kv_gather", "hoist", ("values = ", "tl.load(out_ptr)\n        values = "), "no loop"),
        ("softmax", "tile_row", ("tl.sum(numerator", "tl.cumsum(numerator"), "a tile at a time"),
        ("softmax", "tile_row", ("cols < n_cols", "cols < BLOCK_SIZE"), "more than the vector's length"),
        ("rmsnorm", "whole_row", ("    row = ", "    N = BLOCK\n    row = "), "sets the row's length"),
        ("cumsum", "realign", (), "order of the elements"),
        ("cross_entropy", "realign", ("mask=cols < n_classes", "mask=(cols < n_classes) & (cols <= row)"), "place"),
        ("cross_entropy", "realign", ("tl.max(x))", "tl.max(x) + block)"), "place"),
        ("cross_entropy", "realign", ("tl.max(x))", "tl.max(x + tl.arange(0, BLOCK)))"), "place"),
        ("cross_entropy", "realign", ("logits_row + cols", "logits_row + 2 * cols"), "not neighbours"),
        ("kv_gather", "realign", ("values, mask", "values / tl.max(values), mask"), "the tiles so far"),
        ("softmax/persistent", "persistent", (), "already"),
        ("relu/autotuned", "rows", (), "pin_config"),
        ("row_max/kernel", "rows", (), "two axes"),
        ("conv2d", "collapse", ("range(0, C,", "range(0, C - tap,"), "changes a bound"),
        ("conv2d", "collapse", ("range(9)", "range(1, 9)"), "from 0"),
        ("conv2d/unrolled", "roll", ("x + s - 1", "x - 1 if s == 0 else x + s - 1"), "at compile time"),
        ("conv2d/unrolled", "roll", ("(m[:, None] < total) &", "(ix[:, None] < total) &"), "read after"),
        ("conv2d/three_loops", "transpose", (), "no 2-D"),
        ("attention/transposed_keys", "late_scale", (), "infinities alone"),
        ("attention", "late_scale", ("k)) * scale", "k)) * -scale"), "above zero"),
        ("attention", "late_scale", ("k)) * scale", "k)) * (scale - 1)"), "above zero"),
        (
            "attention",
            "late_scale",
            ("new_max = ", "if N > 9:\n            scores = k\n        new_max = "),
            "not always",
        ),
        ("conv2d", "collapse", ("dh = tap // 3 - 1", "acc *= 2\n        dh = tap // 3 - 1"), "acc carries over"),
        ("conv2d", "collapse", ("dh = tap // 3 - 1", "dh = tl.load(x_ptr).to(tl.int32)"), "more often"),
        ("conv2d", "collapse", ("dh = tap // 3 - 1", "h = h * 2\n        dh = tap // 3 - 1"), "h carries over"),
        (
            "conv2d",
            "collapse",
            ("acc += tl.dot(x, weights)", "acc += tl.dot(x, weights)\n            dw *= 2"),
            "dw carries",
        ),
        (
            "matmul",
            "descriptors",
            ("K), other=0.0", "K), other=1.0", "N), other=0.0", "N), other=1.0", "< M) & (cols", "> 0) & (cols"),
            "no 2-D",
        ),
    ],
)
def test_a_move_refuses_where_it_would_be_wrong(name, move, change, says):
    assert says in MOVE[move].why_not(edited(SOURCE[name], *change))


@pytest.mark.parametrize(
    ("update", "orders"),
    [
        ("acc += tl.dot(x, weights)", 2),
        ("acc = tl.dot(x, weights, acc)", 2),
        ("acc = tl.dot(x, weights, acc * 0.5)", 1),
        ("acc += tl.dot(x, weights) * acc", 1),
        ("acc += tl.dot(x, weights)\n            tl.store(y_ptr, 0.0)", 1),
    ],
)
def test_collapsed_loops_swap_only_around_a_plain_sum(update, orders):
    assert len(MOVE["collapse"].variants(edited(SOURCE["conv2d"], "acc += tl.dot(x, weights)", update))) == orders


def test_a_loop_s_count_becomes_an_axis_of_a_descriptor_only_if_it_is_never_negative():
    assert "w_desc.load([tap, " in moved("conv2d", "descriptors")
    for change in (("range(9)", "range(-4, 5)"), ("+ tap * C", "- tap * C")):
        assert "w_desc" not in moved(edited(SOURCE["conv2d"], *change), "descriptors")


def test_only_a_real_guard_is_seen_through():
    def descriptors(source):
        return moved(source, "descriptors").count("make_tensor_descriptor")

    guarded = moved("matmul", "drop_masks")
    assert (descriptors(guarded), descriptors(guarded.replace("M % BLOCK_M == 0", "M % 7 == 3"))) == (3, 1)
    assert "no mask" in MOVE["drop_masks"].why_not(guarded)


def test_a_file_with_no_top_level_import_gets_one():
    imports = "import triton\nimport triton.language as tl\n"
    source = edited(SOURCE["axpy/kernel"], imports, "if True:\n    import triton\n    import triton.language as tl\n")
    assert moved(source, "persistent").index("\nimport torch\n") < moved(source, "persistent").index("SMS = torch.")


@pytest.mark.slow
def test_loops_that_advance_their_indices_are_collapsed_too():
    source = edited(
        SOURCE["conv2d"],
        *("        for start in", "        channels = tl.arange(0, BLOCK_C)\n        for start in"),
        *("            channels = start + tl.arange(0, BLOCK_C)\n", ""),
        *("acc += tl.dot(x, weights)", "acc += tl.dot(x, weights)\n            channels += BLOCK_C"),
    )
    variants = MOVE["collapse"].variants(source)
    assert [variant.count("for ") - source.count("for ") for variant in variants] == [-1, -1]
    assert_right(TASK["conv2d"], dict(enumerate(variants)), "cpu")


@pytest.mark.parametrize("use", ["n.to(tl.float32)", "tl.broadcast_to(2 * n, [BLOCK])", "tl.zeros_like(n)"])
def test_a_size_that_is_used_as_a_tensor_can_still_be_a_constant(use):
    source = moved(edited(SOURCE["relu/kernel"], "x, 0.0)", f"x, {use} * 0)"), "constexpr")
    assert "n: tl.constexpr" in source
    assert_right(TASK["relu/kernel"], {"constexpr": source}, "cpu")


def test_an_invariant_load_leaves_its_loop():
    source = moved(edited(SOURCE["kv_gather"], "values = ", "values = tl.load(table_ptr) * 0 + "), "hoist")
    assert source.index("tl.load(table_ptr)") < source.index("for start")
    assert_right(TASK["kv_gather"], {"hoist": source}, "cpu")


def test_lossy_moves_are_off_and_still_face_the_tolerance():
    assert {move.name for move in allowed(lossy=True)} - {move.name for move in allowed()} == {"tf32", "approximate"}
    assert not any(move.structural for move in allowed(structural=False))
    verdicts = asyncio.run(judge(TASK["sgemm/kernel"], MOVE["tf32"].variants(SOURCE["sgemm/kernel"]), "cpu"))
    assert [verdict.status for verdict in verdicts] == [Status.OK, Status.WRONG]
    assert_right(TASK["layernorm/two_kernels"], {"": moved("layernorm/two_kernels", "approximate")}, "cpu")
