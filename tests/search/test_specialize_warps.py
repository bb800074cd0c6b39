"""`specialize_warps`, and Gluon files as seeds."""

import ast
import asyncio
import json
import re
import subprocess
import sys
from dataclasses import replace
from itertools import groupby
from types import SimpleNamespace

import pytest
import torch

from harness import Harness, Status, load_task
from harness.values.verdict import Launch
from search.domains.relax import without_fallbacks
from search.evolve.promise import Promises
from search.export.best import compose
from search.export.dispatch import Platform
from search.export.domain import Route
from search.ir.kernel import kernels
from search.moves import allowed
from search.moves.knob import fits
from search.moves.specialize_warps import SPECIALIZE_WARPS
from search.moves.specialize_warps.even import without_even_arms
from search.record.trial import Trial
from search.sites.sites import knob_values, sites_by_key, with_knobs
from search.tuning.examples import Example
from tests import specialized
from tests.gallery.case import TASKS, edited
from tests.routes import route
from tests.specialized import CASES, CENTRED, MATMUL, MOVE
from tests.support import ROOT

GLUON = (TASKS / "hgemm/gluon.py").read_text()
# Other tiles sum in another order, which moves a bfloat16 result by its last bit.
CLOSE = 2**-7
WIDE_HEADS = "specialized.CASES['causal'] = specialized.Case('gqa_prefill', [(1, 304, 2, 1, 128)])"


def specialised(source, **wanted):
    actions = SPECIALIZE_WARPS.actions(source)
    return SPECIALIZE_WARPS.take(source, next(at for at in actions if dict(at.arguments).items() >= wanted.items()))


def results(*arguments, before=""):
    command = [sys.executable, "-c", f"from tests import specialized\n{before}\nspecialized.main()", *arguments]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.splitlines()
    return {(name, form): found for name, form, found in map(json.loads, lines)}


def faults(found, names):
    assert {name for name, _ in found} == set(names)
    return {key: own for key, own in found.items() if isinstance(own, str) or own > CLOSE}


@pytest.mark.slow
def test_results_hold_in_whatever_order_the_warps_and_the_copies_run():
    assert faults(results("simulated"), CASES) == {}
    assert faults(results("simulated", "attention, windowed", "--every"), ["attention, windowed"]) == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "symptom"),
    [("release(k_ring, k_count)", "pass", "deadlock"), ("    claim(ring, n)\n", "", "race|arrivals|deadlock")],
)
def test_the_simulation_finds_a_missing_barrier(old, new, symptom):
    spoil = f"load = specialized.loaded\nspecialized.loaded = lambda text: load(text.replace({old!r}, {new!r}))"
    (found,) = results("simulated", "attention, windowed", "--repeats", "5", before=spoil).values()
    assert re.search(symptom, str(found))


@pytest.mark.slow
@pytest.mark.internals
def test_every_kind_of_copy_and_operand_compiles():
    names = ["matmul, turned and cast", "matmul, scaled", "matmul, wide", "experts", "fp8", "dequantised"]
    assert faults(results("compiled", *names), names) == {}


@pytest.mark.slow
@pytest.mark.internals
def test_a_tile_that_two_loops_read_has_its_address_set_in_both():
    import triton

    assert faults(results("compiled", "causal", before=WIDE_HEADS), ["causal"]) == {}
    if triton.__version__.startswith("3.6."):
        spoil = "load = specialized.loaded\nspecialized.loaded = lambda text: load(text.replace('] == 1:', '] > 0:'))"
        (found,) = results("compiled", "causal", before=f"{WIDE_HEADS}\n{spoil}").values()
        assert "only in a branch that may be skipped" in found


@pytest.mark.slow
@pytest.mark.internals
def test_a_loop_that_is_empty_for_the_only_tile_compiles():
    name = "attention, windowed"
    one_token = f"specialized.CASES[{name!r}] = specialized.Case('attention', [(1, 1, 1, 16)], specialized.WINDOWED)"
    assert faults(results("compiled", name, before=one_token), [name]) == {}


@pytest.mark.slow
@pytest.mark.internals
def test_the_exponentials_run_between_the_waits_for_the_two_products():
    script = """
import triton
specialized._stand_in("compiled")
from harness.hooks.internals import TAP
from harness.candidate.no_gpu import pretending
TAP.on_compiled, case = lambda launch: print(triton.tools.disasm.get_sass(launch.cubin)), specialized.CASES["attention"]
(source,) = specialized.forms(case, every=False).values()
with pretending("meta"):
    specialized.loaded(source)(*specialized.inputs(case, (1, 1, 256, 64), "meta"))
"""
    command = [sys.executable, "-c", f"from tests import specialized\nimport triton.tools.disasm{script}"]
    sass = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    order = " ".join(key for key, _ in groupby(re.findall(r"HGMMA|gsb0, 0x\d|MUFU.EX2", sass)))
    assert order.count("HGMMA gsb0, 0x1 MUFU.EX2 gsb0, 0x0") == 2


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_on_a_gpu_every_form_agrees_with_its_kernel_and_with_itself(name):
    import torch

    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper card")
    assert faults(results("cuda", name, "--every", "--repeats", "30"), [name]) == {}


def test_only_a_run_on_hopper_tries_it():
    assert [SPECIALIZE_WARPS in allowed(capability=at) for at in (None, 80, 90, 100)] == [False, False, True, False]


def test_it_waits_until_the_plain_kernel_is_tuned_and_then_starts_from_the_leader():
    promises, launches = Promises([SPECIALIZE_WARPS]), (Launch("matmul_kernel", latency_us=100),)
    seed = Trial(0, (), 0, "seed", (1,), MATMUL, "", Status.OK, leader=True, launches=launches)
    tuned = replace(seed, trial=1, source=with_knobs(MATMUL, {"BLOCK_N": 256}))
    promises.follow(seed, ())
    for trial in [seed, tuned, *[replace(seed, leader=False)] * (SPECIALIZE_WARPS.promise.after - 2)]:
        assert (promises.next((1,)), promises.is_due(SPECIALIZE_WARPS, (1,))) == (None, False)
        promises.observe(trial)
    assert promises.next((1,)).parents == (1,)


def test_the_partitions_keep_the_authors_names_and_comments():
    source = specialised(load_task("gqa_prefill").seed)
    computing, loading = (re.search(rf"(?s)def \w+_{name}\(.*?\n\n\n", source)[0] for name in ("compute", "load"))
    assert "alpha = tl.exp2(m_i - m_new)" in computing
    assert "# Keys past the last query of this block are all masked." in computing
    assert ("kv_head = head // group_size" in loading, "m_i" in loading, "kv_head" in computing) == (True, False, False)


def test_the_author_may_have_a_group_of_their_own():
    source = specialised(MATMUL.replace("BLOCK_K", "GROUP"), groups=2)
    (names,) = re.findall(r"def matmul_compute\(([^)]*)\)", source)
    assert re.findall(r"GROUP2?\b", names)[:2] == ["GROUP2", "GROUP"]


def test_tiles_stages_registers_persistence_and_order_are_knobs():
    source = specialised(MATMUL)
    wanted = {"BLOCK_M": 128, "BLOCK_N": 64, "BLOCK_K": 32, "num_stages": 4, "LOADER_REGISTERS": 40, "TILE_GROUP": 8}
    assert knob_values(source).items() >= (wanted | {"programs_per_sm": 1}).items()
    assert all(sites_by_key(source)[name].choices for name in wanted)
    assert with_knobs(source, {"BLOCK_M": 256, "BLOCK_K": 128}).endswith(source[source.rindex("    else:") :])


def test_a_setting_that_cannot_fit_is_not_proposed():
    source = specialised(MATMUL, groups=2)
    changes = [{"BLOCK_M": 256}, {"BLOCK_M": 64}, {"num_warps": 8}, {"num_stages": 1}]
    assert [fits(source, change) for change in changes] == [True, False, False, False]


def test_the_fallback_is_the_parent_with_all_its_rewrites():
    source = specialised(with_knobs(MOVE["descriptors"].variants(MATMUL)[0], {"BLOCK_N": 256}))
    assert "a_desc.load(" in re.search(r"(?s)def matmul_kernel_fallback2.*?\n\n\n", source)[0]
    assert re.search(r"(?s)matmul_kernel_fallback2\[[^\]]*\]\([^)]*BLOCK_N=256", source)


def test_an_operand_that_was_made_k_major_is_copied_along_k():
    source = specialised(MOVE["relayout"].variants(CASES["matmul, strided"].source)[0])
    assert "_laid.stride(0) == 1" in source


@pytest.mark.parametrize("name", ["matmul, respelt", "matmul, even"])
def test_operands_go_through_the_tma_unit_however_their_masks_and_addresses_are_spelt(name):
    assert re.findall(r"copy_tile\((\w+)_ring", specialised(CASES[name].source)) == ["a", "b"]


@pytest.mark.parametrize(
    "edits",
    [
        ('own["K"] % own["BLOCK_K"] == 0', 'own["K"] > 64'),
        ("tl.load(b_ptrs, mask=cols", "tl.load(b_ptrs + 8, mask=cols"),
        ("mask=cols[None, :] < N, other=0.0", "mask=cols[None, :] < N, other=1.0"),
        ("mask=cols[None, :] < N, other=0.0", "mask=cols[None, :] < N - 8, other=0.0"),
        ("inside = ks < K", "inside = ks < K\n            acc = -acc"),
        ("inside[:, None] & (cols", "(ks[:, None] < cols[None, :]) & (cols"),
        ('own["K"] % own["BLOCK_K"]', 'own["N"] % own["BLOCK_K"]'),
        ('own["BLOCK_K"] == 0', 'own["BLOCK_K"] != 0'),
        ("inside = ks < K", "inside = ks < K - 1"),
    ],
    ids=["test", "address", "padding", "mask", "variable", "triangle", "size", "arm", "end"],
)
def test_a_branch_stays_if_it_does_more_than_spare_a_mask(edits):
    (kernel,) = kernels(edited(CASES["matmul, even"].source, *edits))
    source = without_even_arms(kernel).text.source
    assert ("if EVEN_K:" in source, "if EVEN_M:" in source) == (True, False)


@pytest.mark.parametrize("test", ["not EVEN_M", "M % BLOCK_M != 0"])
def test_the_masked_arm_is_kept_also_where_it_comes_first(test):
    plain, masked = "a = tl.load(a_ptrs)", "a = tl.load(a_ptrs, mask=rows[:, None] < M, other=0.0)"
    between = "\n            else:\n                "
    edits = "if EVEN_M:", f"if {test}:", plain + between + masked, masked + between + plain
    (kernel,) = kernels(edited(CASES["matmul, even"].source, *edits))
    assert [load.names.count("mask") for load in without_even_arms(kernel).values("load")] == [1, 1]


def test_a_result_that_is_no_box_is_stored_in_chunks_if_its_rows_are_contiguous():
    turned = edited(MATMUL, "c_ptr + rows[:, None] * N + cols[None, :]", "c_ptr + rows[:, None] + cols[None, :] * M")
    sources = specialised(CASES["experts"].plain), specialised(turned, stores=False)
    assert ["C_PTR_CHUNKS" in source for source in sources] == [True, False]


def test_consecutive_loops_share_their_rings():
    source = specialised(load_task("gqa_prefill").seed)
    assert re.findall(r"(\w+) = new_ring", source) == ["q_ring", "k_ring", "v_ring"]


def test_a_reduction_over_the_rows_leaves_one_group():
    assert {dict(action.arguments)["groups"] for action in SPECIALIZE_WARPS.actions(CENTRED)} == {1}


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        (
            ("tl.store(c_ptr +", "tl.store(a_ptr +", "b = tl.load(b_ptr", "b = tl.load(a_ptr"),
            "reads memory that another group may write",
        ),
        (("        acc += ", "        tl.debug_barrier()\n        acc += "), "orders its warps"),
        (("ks = k + ", "ks = k + tl.max(acc).to(tl.int32) * 8 * BLOCK_K + "), "more than one group|decides what"),
        (("tl.dot(a, b)", "tl.sum(a[:, :, None] * b[None, :, :], 1)"), "no loop feeds a tl.dot"),
        (("    mask = (rows", "    acc = tl.sort(acc)\n    mask = (rows"), "`sort`, whose layout"),
        (
            ("    mask = (rows", "    for _ in range(K):\n        acc = tl.dot(acc, acc)\n" * 16 + "    mask = (rows"),
            "17 loops",
        ),
    ],
)
def test_it_says_why_not(edits, reason):
    assert re.search(reason, SPECIALIZE_WARPS.why_not(edited(MATMUL, *edits)))


def test_on_another_release_or_without_gluon_an_export_loads_and_takes_the_plain_kernel():
    import triton

    x = torch.ones(4, 8)
    call = route("def run(a, b): ...", "", Example(x, x)).domain

    def guard(version, package="triton.experimental"):
        source = compose(MATMUL, [Route(specialised(MATMUL), call, 1)], "run", Platform(90, 132, False, version))
        assert "if (\n        HAS_GLUON_1\n" in source and "matmul_kernel_fallback_1[" in source
        return specialized.loaded(source.replace("triton.experimental", package)).__globals__["HAS_GLUON_1"]

    assert [guard(triton.__version__), guard("2.1.0"), guard("2.1.0", "triton.missing")] == [True, False, False]


def exported(source, *launched):
    trace = SimpleNamespace(launches=[SimpleNamespace(kernel=name) for name in launched])
    return without_fallbacks(source, {(1,): trace})


def test_its_guard_keeps_only_what_no_domain_implies():
    source = exported(specialised(MATMUL), "matmul_kernel")
    assert "if HAS_GLUON and not torch.compiler.is_compiling():" in source
    assert "matmul_kernel_fallback[" in source
    assert exported(specialised(MATMUL), "matmul_kernel", "matmul_kernel_fallback") == specialised(MATMUL)


def test_an_earlier_guard_around_its_own_goes_too():
    source = specialised(MOVE["descriptors"].variants(MATMUL)[0])
    host = exported(source, "matmul_kernel").partition("def run(")[2]
    assert re.findall(r"\bif .*", host) == ["if HAS_GLUON and not torch.compiler.is_compiling():"]
    assert re.findall(r"(\w+)\[.*\]\(", host) == ["matmul_kernel", "matmul_kernel_fallback2"]
    assert "data_ptr()" in exported(source, "matmul_kernel", "matmul_kernel_fallback").partition("ALLOCATOR.set")[0]


def test_its_counts_join_the_list_of_arguments_that_are_not_specialised():
    def listed(source):
        return ast.literal_eval(re.search(r"@gluon.jit\(do_not_specialize=(.*)\)", specialised(source))[1])

    assert listed(edited(MATMUL, "@triton.jit", '@triton.jit(do_not_specialize=("M",))')) == ["M", *listed(MATMUL)]


def test_a_gluon_seed_has_knobs_and_no_rewrites():
    assert knob_values(GLUON).items() >= {"ROWS": 64, "COLUMNS": 64, "DEPTH": 32, "BUFFERS": 2}.items()
    assert "ROWS, COLUMNS, DEPTH = 128, 64, 32" in with_knobs(GLUON, {"ROWS": 128})
    assert [move.name for move in allowed(capability=90) if move.structural and move.actions(GLUON)] == []


@pytest.mark.internals
def test_without_a_gpu_a_gluon_seed_is_unsupported_unless_it_does_not_compile():
    async def judge():
        with Harness(load_task(TASKS / "hgemm"), "cpu") as harness:
            await harness.start()
            return [await harness.gate(source) for source in (GLUON, GLUON.replace("step & 1", "stop & 1"))]

    right, wrong = asyncio.run(judge())
    assert (right.status, wrong.status) == (Status.UNSUPPORTED, Status.COMPILE_ERROR)
    assert "does not run Gluon" in right.reason
