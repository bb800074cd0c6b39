import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from harness import Harness, Status, load_task
from harness.hooks import internals
from harness.timing.contestants import Eager, Entrant, copy_source
from harness.values.card import typical_card
from harness.values.verdict import Refusal
from harness.workers.environment import worker_environment

WIDE_PRODUCT = """
import torch
import triton
import triton.language as tl


@triton.jit
def product(a, b, c, M: tl.constexpr, N: tl.constexpr):
    m, n, k = tl.arange(0, M), tl.arange(0, N), tl.arange(0, 16)
    x, y, z = tl.zeros((M, N), tl.float32), tl.zeros((M, N), tl.float32), tl.zeros((M, N), tl.float32)
    for step in range(64):
        left, right = tl.load(a + m[:, None] * 16 + k + step), b + k[:, None] * N + n
        x = tl.dot(left, tl.load(right), x)
        y = tl.dot(left, tl.load(right + 1), y)
        z = tl.dot(left, tl.load(right + 2), z)
    tl.store(c + m[:, None] * N + n, (x * y * z).to(c.dtype.element_ty))


def run(a, b):
    c = a.new_empty(a.shape[0], b.shape[1])
    product[(1,)](a, b, c, 128, 256, num_warps=8)
    return c
"""


def require_possible(card, metric, work, seconds):
    problem = SimpleNamespace(adapter=None, task=SimpleNamespace(metric=metric, published={}))
    fixture = SimpleNamespace(cases=[SimpleNamespace(where="a shape")])
    Entrant.require_possible(SimpleNamespace(problem=problem, work=work, fixture=fixture, _lone_us=1e6 * seconds), card)


def reported_card(monkeypatch, capability, clock_khz, bus_bits, is_integrated):
    sizes = {"multi_processor_count": 16, "max_threads_per_multi_processor": 1536, "total_memory": 1 << 35}
    version = {"major": capability // 10, "minor": capability % 10}
    ours = SimpleNamespace(name="a card", L2_cache_size=4 << 20, is_integrated=is_integrated, **sizes, **version)
    theirs = {"max_shared_mem": 1 << 17, "sm_clock_rate": 1_300_000}
    theirs |= {"mem_clock_rate": clock_khz, "mem_bus_width": bus_bits}
    utils = SimpleNamespace(get_device_properties=lambda index: theirs)
    monkeypatch.setattr(internals, "driver", SimpleNamespace(active=SimpleNamespace(utils=utils)))
    monkeypatch.setattr("torch.cuda.current_device", lambda: 0)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda index: ours)
    return internals.device_card()


@pytest.mark.parametrize(("capability", "most"), [(75, 16), (80, 32), (86, 16), (89, 24), (90, 32), (120, 24)])
def test_an_sm_holds_only_so_many_programs(capability, most):
    assert replace(typical_card("sm_90"), capability=capability).resident_programs(1, 16, 0) == most


def test_programs_share_an_sms_tensor_memory():
    assert typical_card("sm_100").resident_programs(4, 32, 1024, tensor_columns=256) == 2


@pytest.mark.parametrize(("target", "peak"), [("sm_90", 1979e12), ("sm_100", 9000e12), ("sm_120", 1676e12)])
def test_the_physical_limit_is_the_rate_of_the_narrowest_type(target, peak):
    require_possible(typical_card(target), "TFLOP/s", peak, seconds=1)
    with pytest.raises(Refusal, match="physically"):
        require_possible(typical_card(target), "TFLOP/s", 1.2 * peak, seconds=1)


@pytest.mark.parametrize(("capability", "clock_khz", "real"), [(87, 1_300_000, 204e9), (87, 0, 204e9), (110, 0, 270e9)])
def test_a_jetson_may_move_what_its_data_sheet_says(monkeypatch, capability, clock_khz, real):
    card = reported_card(monkeypatch, capability, clock_khz, 256, is_integrated=True)
    require_possible(card, "GB/s", real, seconds=1)
    with pytest.raises(Refusal, match="physically"):
        require_possible(card, "GB/s", 2 * real, seconds=1)


def test_any_other_card_is_believed_unless_it_reports_nothing(monkeypatch):
    assert reported_card(monkeypatch, 90, 2_619_000, 5120, False).bytes_per_s == pytest.approx(3352e9, rel=1e-3)
    assert reported_card(monkeypatch, 90, 0, 5120, False).bytes_per_s > 3352e9


@pytest.mark.internals
def test_products_too_wide_for_tensor_memory_are_out_of_resources():
    async def build():
        with Harness(load_task("matmul"), "cpu", "sm_100") as harness:
            await harness.start()
            return await harness.build(WIDE_PRODUCT, harness.survey.timed_shapes[0])

    verdict = asyncio.run(build())
    assert (verdict.status, "tensor memory" in verdict.reason) == (Status.OUT_OF_RESOURCES, True)


@pytest.mark.internals
def test_workers_get_the_variables_that_triton_compiles_by(monkeypatch):
    from triton import knobs

    wanted = {knobs.nvidia: ("ptxas", "ptxas_blackwell", "libdevice_path"), knobs.language: ("fp32_default",)}
    names = [vars(type(group))[knob].key for group, listed in wanted.items() for knob in listed]
    for name in (*names, "TRITON_REDIS_HOST"):
        monkeypatch.setenv(name, "set")
    assert {name for name, value in worker_environment(False).items() if value == "set"} == set(names)


@pytest.mark.parametrize("moved", [1, 100, 2 * (2 * 32768 * 4096 + 4096), 2 * (2 * 24576 * 5120 + 5120), 10**9 + 7])
def test_the_ceiling_copies_a_round_size_near_the_tasks(moved):
    size = copy_source(moved, "meta").nbytes
    assert 2 * size == pytest.approx(moved, rel=1e-3, abs=8)
    assert size < 1e8 or size % 65536 == 0


def test_a_graph_is_sized_by_a_warm_call(monkeypatch):
    readings, sized_by = iter([90_000.0, 5.0]), []
    monkeypatch.setattr("harness.timing.contestants.is_replayed", lambda *_: True)
    monkeypatch.setattr(Eager, "_time", lambda *_: next(readings))
    monkeypatch.setattr(Eager, "_record", lambda _, alone_us: sized_by.append(alone_us))
    case = SimpleNamespace(problem=SimpleNamespace(work={(): 1}), shape=(), inputs=())
    Eager(SimpleNamespace(cases=[case, case]), SimpleNamespace(card=None)).sample()
    assert sized_by == [5.0]
